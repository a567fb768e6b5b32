"""An instance on a worker node: a copy of the code, and sockets that lead to the first machine."""

import json
import logging
import math
import os
import socket
import threading
import time
from collections.abc import Collection
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from ZEO.Exceptions import ClientDisconnected

from . import desk, drivers, files, probe
from .instance import Instance, Manifest
from .reports import MAX_TAGS, RETRY_EVERY, Outbox, Report

# For a desk that is being started again.
DESK_PATIENCE = 3
# The desk itself waits for a lock, for the disk and for Forecourt.
COMMIT_PATIENCE = 60
# It may lie on a RAM disk.
BLOB_CACHE = 256 << 20

log = logging.getLogger(__name__)


class _Line:
    """A connection to the desk. Every failure is that of a database which cannot be reached."""

    def __init__(self, folder: str, timeout: float) -> None:
        self._address = f"{folder}/{desk.SOCKET}"
        self._timeout = timeout
        self._socket: socket.socket | None = None
        self._process = os.getpid()

    def ask_anew(self, patience: float, do: str, **fields: object) -> Any:
        """For a question that needs nothing of what the connection held."""
        deadline = time.monotonic() + patience
        while True:
            try:
                return self.ask(do, **fields)
            except ClientDisconnected:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(0.1)

    def ask(self, do: str, **fields: object) -> Any:
        try:
            line = self._connected()
            line.sendall(json.dumps({"version": desk.VERSION, "do": do, **fields}).encode() + b"\n")
            with line.makefile("rb") as answers:
                reply = json.loads(answers.readline() or '{"error": "it has hung up"}')
        except (OSError, ValueError) as error:
            reply = {"error": str(error)}
        if "error" in reply:
            self.close()
            raise ClientDisconnected(f"the first machine cannot be asked: {reply['error']}")
        return reply["answer"]

    def _connected(self) -> socket.socket:
        if self._process != os.getpid():
            # It is the preloader's, and every other worker has it too.
            self.close()
            self._process = os.getpid()
        if self._socket is None:
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.settimeout(self._timeout)
            self._socket.connect(self._address)
        return self._socket

    def close(self) -> None:
        line, self._socket = self._socket, None
        if line:
            line.close()


class NodeInstance(Instance):
    is_remote = True

    def __init__(self, root: Path, services: Path) -> None:
        super().__init__(root)
        self.socket = services / "zeo.sock"
        # However long its path is, a socket's address then fits.
        self.services = f"/proc/self/fd/{os.open(services, os.O_PATH | os.O_DIRECTORY)}"
        self._line = _Line(self.services, probe.PATIENCE)
        self._turn = threading.Lock()
        self._text: str | None = None

    def point_drivers_at_tunnels(self) -> None:
        if drivers.SETTINGS in os.environ:
            settings = {"blob_cache": BLOB_CACHE, **json.loads(os.environ[drivers.SETTINGS])}
            host = settings["host"]
            is_on_first = host.startswith(("/", "127.")) or host in ("localhost", "::1")
            if is_on_first or settings.get("sslmode") not in (
                "require",
                "verify-ca",
                "verify-full",
            ):
                settings["host"] = self.services
            for key, name in (("password_file", "password"), ("ca", "ca.pem")):
                if settings.get(key):
                    settings[key] = str(self.root / "postgres" / name)
            os.environ[drivers.SETTINGS] = json.dumps(settings)
        if count := len(os.environ.get(drivers.MEMCACHED, "").split()):
            servers = (f"unix:{self.services}/memcached-{place}.sock" for place in range(count))
            os.environ[drivers.MEMCACHED] = " ".join(servers)

    def python(self) -> Path:
        return self.root / str(json.loads(self.file.read_bytes())["python"])

    def catch_up(self, patience: float = DESK_PATIENCE) -> None:
        # In turn, so that an older answer cannot replace a newer one.
        deadline = time.monotonic() + patience
        with self._turn:
            self._text = self._line.ask_anew(deadline - time.monotonic(), "read")

    def edition(self) -> str:
        while self._text is None:
            try:
                self.catch_up()
            except ClientDisconnected as error:
                log.warning("Waiting, since %s", error)
        return self._text

    def read(self) -> Manifest:
        return self.parse(self.edition())

    def hold_writable(self, held: ExitStack, storage: str, folder: str) -> str | None:
        line = held.enter_context(closing(_Line(self.services, COMMIT_PATIENCE)))
        refusal: str | None = line.ask_anew(DESK_PATIENCE, "hold", storage=storage, folder=folder)
        return refusal

    def blob_options(self, folder: str) -> dict[str, Any]:
        cache = self.storages / folder / "blob-cache"
        # ZEO would make these itself, but not safely beside another worker that does the same.
        with self.lock("blob-cache") as lock:
            lock.take(math.inf)
            (cache / "tmp").mkdir(parents=True, exist_ok=True)
            if not (cache / ".layout").exists():
                files.write(cache / ".layout", "zeocache")
        return {"blob_dir": str(cache), "blob_cache_size": BLOB_CACHE}


class _LodgedReport(Report):
    """One that the desk keeps, for as long as the line to it is open."""

    def __init__(self, line: _Line, site: Collection[str], hard: Collection[str]) -> None:
        self.line, self.site, self.hard = line, site, hard

    def discard(self) -> None:
        with suppress(ClientDisconnected):
            self.line.ask("discard")

    def close(self) -> None:
        self.line.close()


class NodeOutbox(Outbox):
    instance: NodeInstance

    def __init__(self, instance: NodeInstance) -> None:
        super().__init__(instance)
        self._lock = threading.Lock()
        self._doubtful: set[str] = set()

    def write(self, site: Collection[str], hard: Collection[str]) -> _LodgedReport:
        hard = site if len(hard) > MAX_TAGS else hard
        line = _Line(self.instance.services, COMMIT_PATIENCE)
        line.ask_anew(DESK_PATIENCE, "write", site=list(site), hard=list(hard))
        return _LodgedReport(line, site, hard)

    def send(self, report: Report) -> None:
        """A desk that has lost its line may have purged before the commit, so it is told again."""
        assert isinstance(report, _LodgedReport)
        with closing(report), suppress(ClientDisconnected):
            report.line.ask("send")
            return
        self._send_again(report.site, report.hard)

    def keep_delivering(self) -> None:
        def retry() -> None:
            while True:
                with self._lock:
                    sites, self._doubtful = self._doubtful, set()
                if sites:
                    self._send_again(sites, sites)
                time.sleep(RETRY_EVERY)

        threading.Thread(target=retry, name="reports", daemon=True).start()

    def _send_again(self, site: Collection[str], hard: Collection[str]) -> None:
        try:
            with closing(self.write(site, hard)) as report:
                report.line.ask("send")
        except ClientDisconnected:
            with self._lock:
                self._doubtful.update(site)
