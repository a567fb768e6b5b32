"""The ZEO server, which follows `instance.json` while it runs."""

import logging
import math
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ZEO.ClientStorage import ClientStorage
from ZEO.monitor import StorageStats
from ZEO.StorageServer import LockManager, StorageServer, StorageServerDB, TimeoutThread

from . import environment, files, probe
from .console import CommandError
from .instance import Instance
from .reports import Outbox
from .storage import SiteStorage

# How long one client may keep all others from committing.
COMMIT_TIMEOUT = 300
START_TIMEOUT = 600

log = logging.getLogger(__name__)


class Server(StorageServer):  # type: ignore[misc]
    """A ZEO server that opens new storages on demand, and closes replaced ones."""

    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        # Opened before the socket exists, so that a socket which accepts means a server that works.
        opened = {folder: one for folder in self._current() if (one := self._open(folder))}
        instance.socket.unlink(missing_ok=True)
        address, _ = files.socket_address(instance.socket)
        super().__init__(address, opened, transaction_timeout=COMMIT_TIMEOUT)
        self.storages = _OnDemand(self, opened)
        self.events = self.acceptor.event_loop
        self.events.call_soon(self._close_replaced)

    def add(self, folder: str) -> None:
        """Does for one more storage what ZEO's constructor does for each."""
        if folder not in self._current() or not (storage := self._open(folder)):
            return
        self.storages[folder] = storage
        self._setup_invq(folder, storage)
        storage.registerDB(StorageServerDB(self, folder))
        clients = self.zeo_storages_by_storage_id[folder] = []  # type: ignore[var-annotated]
        self.stats[folder] = StorageStats(clients)
        timeout = TimeoutThread(COMMIT_TIMEOUT)
        timeout.start()
        self.lock_managers[folder] = LockManager(folder, self.stats[folder], timeout)

    def _current(self) -> list[str]:
        manifest = self.instance.read()
        folders = (storage.folder for storage in manifest.storages.values())
        return [folder for folder in folders if folder not in manifest.databases]

    def _open(self, folder: str) -> SiteStorage | None:
        try:
            return SiteStorage(self.instance.storages / folder)
        except Exception as error:
            log.error("The storage %s cannot be opened: %r", folder, error)
            return None

    def _close_replaced(self) -> None:
        self.events.call_later(5, self._close_replaced)
        for folder in set(self.storages) - set(self._current()):
            if not self.zeo_storages_by_storage_id[folder]:
                with suppress(FileNotFoundError):
                    self.storages.pop(folder).close()


class _OnDemand(dict[str, SiteStorage]):
    def __init__(self, server: Server, opened: dict[str, SiteStorage]) -> None:
        super().__init__(opened)
        self.server = server

    def get(self, folder: str, default: Any = None) -> Any:
        if folder not in self:
            self.server.add(folder)
        return super().get(folder, default)


def serve(instance: Instance, *, temporary: bool) -> None:
    """Runs ZEO until SIGTERM, or if it is temporary until no command uses it."""
    if not temporary and not instance.lock("zeo-service").take():
        raise CommandError(f"ZEO already runs for {instance.root}")
    lock = instance.lock("zeo")
    if temporary and not lock.take():
        return
    lock.take(math.inf, on_wait=lambda: log.info("Waiting for a command's own ZEO to end"))
    server = Server(instance)
    # The keeper learns that we are ready by connecting and hanging up.
    logging.getLogger("ZEO.asyncio.server").addFilter(
        lambda record: not str(record.msg).startswith("Disconnected")
    )
    for number in (signal.SIGTERM, signal.SIGINT):
        server.events.add_signal_handler(number, server.events.stop)
    if temporary:
        threading.Thread(target=_stop_when_unused, args=(server,), daemon=True).start()
    else:
        Outbox(instance).keep_delivering()
        log.info("Serving %s", ", ".join(server.storages) or "no storage yet")
    server.events.run_forever()
    instance.socket.unlink(missing_ok=True)
    server.close()
    # A pack may be running in a thread. It works on a copy, and need not be waited for.
    logging.shutdown()
    os._exit(0)


def _stop_when_unused(server: Server) -> None:
    server.instance.lock("zeo-users").take(math.inf)
    server.events.call_soon_threadsafe(server.events.stop)


@contextmanager
def running(instance: Instance) -> Iterator[None]:
    """Starts a ZEO if none runs. It ends with the last command that uses it, however that ends."""
    started = None
    try:
        with instance.lock("zeo-users") as users:
            users.take(math.inf, shared=True)
            deadline = time.monotonic() + START_TIMEOUT
            while (state := probe.ask(instance)) is not probe.State.UP:
                if time.monotonic() > deadline or (started and started.poll()):
                    raise CommandError(f"ZEO {state.value}")
                if (started is None or started.poll() == 0) and _is_free(instance, "zeo"):
                    started = _start_temporary(instance)
                time.sleep(0.05)
            yield
    finally:
        if started:
            with suppress(subprocess.TimeoutExpired):
                started.wait(3)


def _is_free(instance: Instance, name: str) -> bool:
    with instance.lock(name) as lock:
        return lock.take()


def _start_temporary(instance: Instance) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [*environment.command(sys.executable, "zeo", instance), "--temporary"],
        env=environment.variables(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )


class Client(ClientStorage):  # type: ignore[misc]
    """A ZEO client that fails fast during an outage."""

    def __init__(self, instance: Instance, folder: str, timeout: float) -> None:
        address, descriptor = files.socket_address(instance.socket)
        # Every reconnection needs the descriptor.
        self._release = weakref.finalize(self, os.close, descriptor)
        try:
            super().__init__(
                address,
                storage=folder,
                cache_size=128 << 20,
                wait_timeout=timeout,
                # Otherwise a page could be rendered from old data after its purge, and be cached.
                server_sync=True,
                **instance.blob_options(folder),
            )
        except BaseException:
            self._release()
            raise

    @property
    def generation(self) -> tuple[bool, int]:
        """A value that changes whenever the connection is lost or made."""
        # ZEO fails the calls that wait, and only then counts. Their threads may look in between.
        protocol = self._server.client.protocol
        return protocol is None or bool(protocol.closed), self._connection_generation

    def tpc_finish(self, txn: Any, *args: Any) -> Any:
        """Leaves the commit's ID where the connection finds it for the journal."""
        txn.tid = super().tpc_finish(txn, *args)
        return txn.tid

    def notify_disconnected(self) -> None:
        # ZEO's own client keeps the object ids that it has fetched ahead. A server that has been
        # started again gives them out anew, and then our commits of new objects fail.
        self._oids = list[bytes]()
        super().notify_disconnected()

    def await_connection(self, timeout: float) -> None:
        """Waits for the connection. After that, calls fail at once if it is lost."""
        self._server.timeout = 0
        if not self.is_connected():
            self._wait(timeout)

    def is_committing(self) -> bool:
        return bool(self._commit_lock.locked())

    def abort_calls(self) -> None:
        """Fails all calls that wait for an answer. The client then reconnects."""

        def abort() -> None:
            if self.is_connected():
                self._server.client.protocol.sm_protocol.transport.abort()

        self._server.loop.call_soon_threadsafe(abort)

    def close(self) -> None:
        super().close()
        self._release()
