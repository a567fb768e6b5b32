"""The cores, ports, directories and processes of a measurement.

Everything that is started inside `Rig.scope` is stopped and removed when that block ends.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from bench import procfs
from bench.checks import require, wait_until

HOST = "127.0.0.1"
# Zope takes long to start on a busy machine.
START_SECONDS = 300


@dataclass(frozen=True)
class Server:
    """Something that answers on a port: one program, or several in a row."""

    name: str
    port: int
    roots: tuple[int, ...]

    def pids(self) -> list[int]:
        return [pid for root in self.roots for pid in procfs.family(root)]

    def pss(self) -> int:
        return self._total("smaps_rollup", "Pss")

    def anonymous_pss(self) -> int:
        return self._total("smaps_rollup", "Pss_Anon")

    def peak_rss(self) -> int:
        return self._total("status", "VmHWM")

    def _total(self, file: str, name: str) -> int:
        return sum(procfs.size(Path(f"/proc/{pid}/{file}"), name) for pid in self.pids())


@dataclass
class Rig:
    """The test rig, which starts servers on loopback, each pinned to its cores."""

    scratch: Path
    binary: Path
    server_core: int
    load_core: int
    # How many threads each new server gets. With two, it shares the load generator's core.
    threads: int = 1
    _cleanups: list[ExitStack] = field(default_factory=list)
    _ports: set[int] = field(default_factory=set)

    @property
    def cores(self) -> list[int]:
        return [self.server_core, self.load_core]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Stops the processes and removes the folders that were made inside the block."""
        with ExitStack() as cleanup:
            self._cleanups.append(cleanup)
            cleanup.callback(self._cleanups.pop)
            yield

    @contextmanager
    def with_threads(self, threads: int) -> Iterator[None]:
        before, self.threads = self.threads, threads
        try:
            yield
        finally:
            self.threads = before

    def folder(self, name: str) -> Path:
        self.scratch.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.scratch))
        self._cleanups[-1].callback(shutil.rmtree, folder)
        return folder

    def enter(self, context: AbstractContextManager[object]) -> None:
        """Enters a context manager, and exits it at the end of the current scope."""
        self._cleanups[-1].enter_context(context)

    def free_port(self) -> int:
        with socket.create_server((HOST, 0)) as listener:
            port: int = listener.getsockname()[1]
            if port in self._ports:
                return self.free_port()
        self._ports.add(port)
        return port

    def spawn(
        self,
        name: str,
        command: list[str],
        folder: Path,
        cores: Iterable[int] = (),
        stdin: int = subprocess.DEVNULL,
    ) -> subprocess.Popen[bytes]:
        """Runs a program until the current scope ends, on the server core by default."""
        pinned = ["taskset", "-c", ",".join(map(str, cores or self.cores[: self.threads]))]
        return self._cleanups[-1].enter_context(_running(name, [*pinned, *command], folder, stdin))

    def start(
        self,
        name: str,
        command: list[str],
        folder: Path,
        port: int,
        cores: Iterable[int] = (),
        stdin: int = subprocess.DEVNULL,
    ) -> Server:
        """Runs a server, on the server core by default, and waits until it listens."""
        process = self.spawn(name, command, folder, cores, stdin)

        def listening() -> bool:
            require(process.poll() is None, f"{name} exited with status {process.returncode}")
            with socket.socket() as probe:
                probe.settimeout(1)
                return probe.connect_ex((HOST, port)) == 0

        wait_until(listening, f"{name} does not listen", START_SECONDS)
        return Server(name, port, (process.pid,))


@contextmanager
def _running(
    name: str, command: list[str], folder: Path, stdin: int
) -> Iterator[subprocess.Popen[bytes]]:
    log = folder / "output.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            # The kernel stops the server if we are killed before we can.
            ["setpriv", "--pdeathsig", "TERM", *command],
            cwd=folder,
            stdin=stdin,
            stdout=output,
            stderr=output,
            process_group=0,
        )
    try:
        yield process
    except Exception:
        for line in log.read_text(errors="replace").splitlines()[-10:]:
            print(f"{name}: {line}", file=sys.stderr)
        raise
    finally:
        _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
    finally:
        if process.poll() is None:
            for pid in procfs.family(process.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            process.wait()
