"""A real PostgreSQL and a real memcached, each on a free port of 127.0.0.1."""

import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from rig import TIMEOUT, until

# Full of what connection strings and URLs take for syntax.
DATABASE_PASSWORD = "s3cret for' the\\ data=base@é"


def free_port():
    """Below the range of outgoing connections, so that none takes it while its server restarts."""
    for port in range(20_000 + os.getpid() % 10_000, 32_000):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


def unprivileged():
    """Options for `subprocess`. Neither server runs as root."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Postgres:
    """It has the role `plone`, which needs a password and may create databases."""

    def __init__(self):
        versions = Path("/usr/lib/postgresql").glob("*/bin/initdb")
        self.programs = max(versions, key=lambda path: float(path.parts[-3])).parent
        self.root = Path(tempfile.mkdtemp(prefix="forecourt-postgres-"))
        self.port = free_port()
        self.password_file = self.root / "password"
        self.password_file.write_text(f"{DATABASE_PASSWORD}\n")
        self.root.chmod(0o755)
        os.chown(self.root, unprivileged().get("user", -1), -1)
        rules = ("--auth-local=trust", "--auth-host=scram-sha-256", "--username=postgres")
        line = [self.programs / "initdb", "--no-sync", "--encoding=UTF8", "--locale=C", *rules]
        subprocess.run(
            [*line, "data"], cwd=self.root, check=True, stdout=subprocess.DEVNULL, **unprivileged()
        )
        self.start()
        quoted = DATABASE_PASSWORD.replace("'", "''")
        self.sql(f"CREATE ROLE plone LOGIN CREATEDB PASSWORD '{quoted}'")

    @property
    def variable(self):
        """What Forecourt gives the launcher in FORECOURT_POSTGRES."""
        place = {"host": "127.0.0.1", "port": self.port, "user": "plone"}
        return json.dumps({**place, "password_file": str(self.password_file)})

    @property
    def toml(self):
        """The value of `plone.postgres`."""
        fields = json.loads(self.variable).items()
        return "{ " + ", ".join(f"{key} = {json.dumps(value)}" for key, value in fields) + " }"

    def start(self):
        line = [self.programs / "postgres", "-D", "data", "-F", "-k", self.root, "-h", "127.0.0.1"]
        self.process = subprocess.Popen(
            [*line, "-p", str(self.port)], cwd=self.root, **unprivileged()
        )

        def is_ready():
            assert self.process.poll() is None, "PostgreSQL has ended"
            return self.client("pg_isready", check=False).returncode == 0

        until(is_ready, "PostgreSQL to start")

    def stop(self, how=signal.SIGINT):
        """SIGINT is an orderly stop, and SIGQUIT as good as a crash."""
        self.process.send_signal(how)
        self.process.wait(TIMEOUT)

    @contextmanager
    def paused(self):
        """It accepts connections, and answers nothing."""
        pid = self.process.pid
        os.kill(pid, signal.SIGSTOP)
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        try:
            for child in children:
                os.kill(int(child), signal.SIGSTOP)
            yield
        finally:
            for one in [*children, pid]:
                os.kill(int(one), signal.SIGCONT)

    def certify(self, name):
        """Turns TLS on, and gives the certificate, which is its own authority."""
        request = [
            "openssl",
            "req",
            "-x509",
            "-nodes",
            "-newkey",
            "rsa:2048",
            "-subj",
            f"/CN={name}",
        ]
        files = ["-keyout", "data/server.key", "-out", "data/server.crt"]
        subprocess.run([*request, *files], cwd=self.root, check=True, **unprivileged())
        self.sql("ALTER SYSTEM SET ssl = on")
        self.sql("SELECT pg_reload_conf()")
        until(lambda: self.sql("SHOW ssl") == ["on"], "TLS")
        return self.root / "data/server.crt"

    def command(self, program):
        place = ["--host", self.root, "--port", str(self.port), "--username", "postgres"]
        return [self.programs / program, *place]

    def client(self, program, *words, check=True):
        line = [*self.command(program), *words]
        return subprocess.run(line, check=check, stdout=subprocess.PIPE, text=True)

    @contextmanager
    def session(self, database):
        """Gives a file for statements. Their locks are held until the block ends."""
        line = [*self.command("psql"), "-Xq", database]
        with subprocess.Popen(line, stdin=subprocess.PIPE, text=True, bufsize=1) as psql:
            yield psql.stdin

    def sql(self, statement, database="postgres"):
        return self.client("psql", "-XAtq", "-d", database, "-c", statement).stdout.splitlines()

    def databases(self):
        return set(
            self.sql("SELECT datname FROM pg_database WHERE datdba::regrole::text = 'plone'")
        )

    def close(self):
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.root)


class Memcached:
    def __init__(self):
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.start()

    def start(self):
        line = ["memcached", "--listen=127.0.0.1", f"--port={self.port}", "--threads=1"]
        self.process = subprocess.Popen(line, **unprivileged())

        def is_ready():
            assert self.process.poll() is None, "memcached has ended"
            with suppress(ConnectionError):
                return self.statistics()

        until(is_ready, "memcached to start")

    def statistics(self):
        found = {}
        with socket.create_connection(("127.0.0.1", self.port), TIMEOUT) as line:
            line.sendall(b"stats\r\nquit\r\n")
            for words in map(str.split, line.makefile()):
                if words[-1].isdecimal():
                    found[words[1]] = int(words[-1])
        return found

    def close(self):
        self.process.kill()
        self.process.wait()
