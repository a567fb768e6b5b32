"""An instance on a worker node: a copy of the code, and sockets that lead to the first machine."""

import json
import logging
import math
import os
import socket
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from ZEO.Exceptions import ClientDisconnected

from . import coordinator, drivers, files, probe
from .instance import Instance, Manifest
from .reports import RETRY_EVERY, Outbox, Purge, Report

# How long to wait for a coordinator that is restarting.
RESTART_TIMEOUT = 3
# The coordinator itself waits for a lock, for the disk and for Forecourt.
COMMIT_TIMEOUT = 60
# The blob cache is small, since it may be on a RAM disk.
BLOB_CACHE = 256 << 20

log = logging.getLogger(__name__)


class _Channel:
    """A connection to the coordinator. Every failure is raised as a database outage."""

    def __init__(self, folder: str, timeout: float) -> None:
        self._address = f"{folder}/{coordinator.SOCKET}"
        self._timeout = timeout
        self._socket: socket.socket | None = None
        self._process = os.getpid()

    def ask_with_retries(self, timeout: float, do: str, **fields: object) -> Any:
        """Asks, and reconnects until `timeout`. Reconnecting loses any lock or report."""
        deadline = time.monotonic() + timeout
        while True:
            try:
                return self.ask(do, **fields)
            except ClientDisconnected:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(0.1)

    def ask(self, do: str, **fields: object) -> Any:
        try:
            channel = self._connected()
            channel.sendall(
                json.dumps({"version": coordinator.VERSION, "do": do, **fields}).encode() + b"\n"
            )
            with channel.makefile("rb") as answers:
                reply = json.loads(answers.readline() or '{"error": "it has hung up"}')
        except (OSError, ValueError) as error:
            reply = {"error": str(error)}
        if "error" in reply:
            self.close()
            raise ClientDisconnected(f"the first machine cannot be asked: {reply['error']}")
        return reply["answer"]

    def _connected(self) -> socket.socket:
        if self._process != os.getpid():
            # The socket was inherited from the preloader, so every other worker has it too.
            self.close()
            self._process = os.getpid()
        if self._socket is None:
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.settimeout(self._timeout)
            self._socket.connect(self._address)
        return self._socket

    def close(self) -> None:
        channel, self._socket = self._socket, None
        if channel:
            channel.close()


class NodeInstance(Instance):
    """An instance whose manifest and write locks are with the coordinator."""

    is_remote = True

    def __init__(self, root: Path, services: Path) -> None:
        super().__init__(root)
        self.socket = services / "zeo.sock"
        # With this short path, a socket's address fits however long the real path is.
        self.services = f"/proc/self/fd/{os.open(services, os.O_PATH | os.O_DIRECTORY)}"
        self._channel = _Channel(self.services, probe.TIMEOUT)
        self._mutex = threading.Lock()
        self._text: str | None = None

    def point_drivers_at_tunnels(self) -> None:
        """Rewrites the drivers' settings to use this node's sockets and files."""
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

    def refresh(self, timeout: float = RESTART_TIMEOUT) -> None:
        # One thread asks at a time, so that an older answer cannot replace a newer one.
        deadline = time.monotonic() + timeout
        with self._mutex:
            self._text = self._channel.ask_with_retries(deadline - time.monotonic(), "read")

    def manifest_version(self) -> str:
        while self._text is None:
            try:
                self.refresh()
            except ClientDisconnected as error:
                log.warning("Waiting, since %s", error)
        return self._text

    def read(self) -> Manifest:
        return self.parse(self.manifest_version())

    def hold_writable(self, held: ExitStack, storage: str, folder: str) -> str | None:
        channel = held.enter_context(closing(_Channel(self.services, COMMIT_TIMEOUT)))
        refusal: str | None = channel.ask_with_retries(
            RESTART_TIMEOUT, "hold", storage=storage, folder=folder
        )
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


class _RemoteReport(Report):
    """A purge report that the coordinator keeps for as long as the channel is open."""

    def __init__(self, channel: _Channel, purge: Purge) -> None:
        self.channel, self.purge = channel, purge

    def discard(self) -> None:
        with suppress(ClientDisconnected):
            self.channel.ask("discard")

    def close(self) -> None:
        self.channel.close()


class NodeOutbox(Outbox):
    """An outbox that keeps its purge reports with the coordinator."""

    instance: NodeInstance

    def __init__(self, instance: NodeInstance) -> None:
        super().__init__(instance)
        self._lock = threading.Lock()
        self._unconfirmed: set[str] = set()

    def write(self, purge: Purge) -> _RemoteReport:
        channel = _Channel(self.instance.services, COMMIT_TIMEOUT)
        channel.ask_with_retries(RESTART_TIMEOUT, "write", **purge.to_json())
        return _RemoteReport(channel, purge)

    def send(self, report: Report) -> None:
        """Sends the report, and writes it again if the channel was lost.

        A coordinator that has lost the channel may have purged before the commit.
        """
        assert isinstance(report, _RemoteReport)
        with closing(report), suppress(ClientDisconnected):
            report.channel.ask("send")
            return
        self._send_again(report.purge)

    def keep_delivering(self) -> None:
        def retry() -> None:
            while True:
                with self._lock:
                    sites, self._unconfirmed = self._unconfirmed, set()
                if sites:
                    self._send_again(Purge.of_all(sites, "changes on a node that was cut off"))
                time.sleep(RETRY_EVERY)

        threading.Thread(target=retry, name="reports", daemon=True).start()

    def _send_again(self, purge: Purge) -> None:
        try:
            with closing(self.write(purge)) as report:
                report.channel.ask("send")
        except ClientDisconnected:
            with self._lock:
                self._unconfirmed.update(purge.site)
