"""Runs Forecourt on a small disk of its own, and kills it, fills its disk or moves its clock."""

import errno
import json
import os
import random
import resource
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from threading import Event
from typing import Any

from bench import procfs
from bench.checks import require, wait_until
from soak.clients import ADDRESS, HOST, Ports

DISK = "96m"
MEMORY = 48 << 20
ENDS_WITH_US = ("setpriv", "--pdeathsig", "TERM")
PACKAGES = Path(__file__).parents[1]
WALL_CLOCK = PACKAGES / "crates/forecourt/tests/scenarios/harness/wall_clock.c"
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
env.PYTHONPATH = {json.dumps(str(PACKAGES))}
# The workers keep the real time.
env.LD_PRELOAD = ""
workers = 2
max_active = 4

[pool.probe]
servers = "http://{ADDRESS}:PROBE_PORT"

[[site]]
hosts = "{HOST}"
tls = "local"
pool = "app"
cache.ignore_cookies = "_ga"

[[site.route]]
path = "/forced/"
cache = {{ ignore_private = true, min_ttl = "1h" }}

[[site.route]]
path = "/shared/"
cache = {{ logged_in = "shared", bypass_cookies = "user" }}

[[site.route]]
path = "/probe/date"
respond = {{ status = 200 }}

[[site.route]]
path = "/probe/"
pool = "probe"
"""


@dataclass(frozen=True)
class Usage:
    """The memory and the descriptors of the keeper and the server together."""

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

    def set_clock(self, offset: int) -> None:
        """Puts Forecourt's wall clock that many seconds ahead of the machine's."""
        (self._folder / "next-offset").symlink_to(str(offset))
        (self._folder / "next-offset").replace(self._folder / "clock-offset")

    @contextmanager
    def full_disk(self) -> Iterator[None]:
        """Keeps the disk full. Like a runaway log, this takes whatever the cache frees."""
        path, done = self._folder / "disk/ballast", Event()

        def keep_filling(ballast: FileIO) -> None:
            while not done.wait(0.05):
                _fill(ballast)

        with path.open("wb", buffering=0) as ballast, ThreadPoolExecutor(1) as thread:
            # An unlinked file's space is freed when the file is closed.
            path.unlink()
            _fill(ballast)
            filling = thread.submit(keep_filling, ballast)
            try:
                yield
            finally:
                done.set()
            filling.result()


def _fill(ballast: FileIO) -> None:
    try:
        while True:
            ballast.write(bytes(1 << 20))
    except OSError as error:
        require(error.errno == errno.ENOSPC, f"cannot fill the disk: {error}")


def _with_own_clock(folder: Path) -> list[str]:
    """The start of a command whose wall clock follows `Server.set_clock`."""
    library = folder / "wall_clock.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-O2", "-o", library, WALL_CLOCK], check=True)
    return ["env", f"LD_PRELOAD={library}"]


@contextmanager
def _probe_origin() -> Iterator[int]:
    """Runs `soak.probe_origin`, and yields its port."""
    command = [*ENDS_WITH_US, sys.executable, "-B", "-m", "soak.probe_origin"]
    with (
        socket.create_server((ADDRESS, 0)) as listener,
        subprocess.Popen(command, cwd=PACKAGES, stdin=listener.fileno()) as origin,
    ):
        try:
            yield listener.getsockname()[1]
        finally:
            origin.terminate()


@contextmanager
def running(program: Path, folder: Path) -> Iterator[Server]:
    """Runs Forecourt. This mounts a tmpfs, so the process needs a mount namespace of its own."""
    (folder / "disk").mkdir()
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={DISK}", "soak", folder / "disk"], check=True
    )
    # Each quiet stream takes a descriptor here, and one in the origin.
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    command = [*ENDS_WITH_US, *_with_own_clock(folder), str(program), "run"]
    with _probe_origin() as probe_port, (folder / "log").open("wb") as log:
        (folder / "forecourt.toml").write_text(SETTINGS.replace("PROBE_PORT", str(probe_port)))
        keeper = subprocess.Popen(command, cwd=folder, stderr=log)
        try:
            yield Server(program, folder)
        finally:
            keeper.terminate()
            keeper.wait(120)
            subprocess.run(["umount", "--lazy", folder / "disk"], check=True)
