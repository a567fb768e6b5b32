"""Forecourt on a small disk of its own, and the things that are done to it."""

import errno
import json
import os
import random
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import procfs
from bench.checks import require, wait_until
from soak.clients import ADDRESS, HOST, Ports

DISK = "96m"
MEMORY = 48 << 20
SETTINGS = f"""
listen = "{ADDRESS}:0"
listen_tls = "{ADDRESS}:0"
state_dir = "disk/state"
threads = 2
memory = {MEMORY}
disk = "48MB"
timeouts.retire = "20s"

[pool.app]
command = [{json.dumps(sys.executable)}, "-m", "gunicorn", "--threads", "4", "--no-control-socket",
           "--bind", "{ADDRESS}:{{port}}", "soak.application:application"]
env.PYTHONPATH = {json.dumps(str(Path(__file__).parents[1]))}
workers = 2
max_active = 4

[[site]]
hosts = "{HOST}"
tls = "local"
pool = "app"
cache.ignore_cookies = "_ga"

[[site.route]]
path = "/forced/"
cache = {{ ignore_private = true, min_ttl = "1h" }}
"""


@dataclass(frozen=True)
class Usage:
    """Of the keeper and the server together."""

    memory: int
    descriptors: int


class Server:
    def __init__(self, program: Path, folder: Path) -> None:
        self._program, self._folder = program, folder
        wait_until(self._has_workers, "the workers do not start", 120)
        status = self.status()
        plain, tls = (int(status[key][0].rpartition(":")[2]) for key in ("listen", "listen_tls"))
        root = folder / "root.pem"
        root.write_bytes((folder / "disk/state/certificates/local-ca.pem").read_bytes())
        self.ports = Ports(plain, tls, root)

    def command(self, verb: str) -> subprocess.CompletedProcess[str]:
        words = [str(self._program), verb, "--json"]
        return subprocess.run(words, cwd=self._folder, capture_output=True, text=True, timeout=300)

    def status(self) -> Any:
        wait_until(lambda: self.command("status").returncode == 0, "there is no server", 60)
        return json.loads(self.command("status").stdout)

    def _has_workers(self) -> bool:
        states = [worker["state"] for worker in self.status()["crews"][0]["workers"]]
        return states == ["ready"] * 2

    def usage(self) -> Usage:
        status = self.status()
        folders = [Path(f"/proc/{status[key]}") for key in ("pid", "server_pid")]
        return Usage(
            sum(procfs.size(folder / "status", "RssAnon") for folder in folders),
            sum(len(list((folder / "fd").iterdir())) for folder in folders),
        )

    def kill_server(self) -> None:
        os.kill(self.status()["server_pid"], signal.SIGKILL)

    def kill_worker(self) -> None:
        workers = [worker for worker in self.status()["crews"][0]["workers"] if worker["pid"]]
        # A worker leads a process group.
        with suppress(ProcessLookupError, IndexError):
            os.killpg(random.choice(workers)["pid"], signal.SIGKILL)

    @contextmanager
    def full_disk(self) -> Iterator[None]:
        """It takes whatever the cache frees only at the start, as a runaway log would."""
        with (self._folder / "disk/ballast").open("wb", buffering=0) as ballast:
            try:
                while True:
                    ballast.write(bytes(1 << 16))
            except OSError as error:
                require(error.errno == errno.ENOSPC, f"cannot fill the disk: {error}")
        try:
            yield
        finally:
            Path(ballast.name).unlink()


@contextmanager
def running(program: Path, folder: Path) -> Iterator[Server]:
    """This process must have a mount namespace of its own."""
    (folder / "disk").mkdir()
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={DISK}", "soak", folder / "disk"], check=True
    )
    (folder / "forecourt.toml").write_text(SETTINGS)
    command = ["setpriv", "--pdeathsig", "TERM", str(program), "run"]
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, cwd=folder, stderr=log) as keeper,
    ):
        try:
            yield Server(program, folder)
        finally:
            keeper.terminate()
            keeper.wait(120)
            subprocess.run(["umount", "--lazy", folder / "disk"], check=True)
