"""A storage in PostgreSQL, through RelStorage, that behaves as `zeo.Client` does."""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import psycopg2
from relstorage.adapters.postgresql import PostgreSQLAdapter
from relstorage.options import Options
from relstorage.storage import RelStorage
from ZEO.Exceptions import ClientDisconnected
from ZODB.serialize import referencesf
from ZODB.utils import p64
from zope.interface import directlyProvides, providedBy

from . import drivers, postgres
from .console import CommandError
from .storage import pack_time

BLOB_CACHE = 1 << 30


class ConnectionSet:
    """All the connections that one process has to one database."""

    def __init__(self, database: str, *, is_durable: bool = True) -> None:
        self.database = database
        self.is_durable = is_durable
        self.failures = 0
        self.is_aborted = False
        self.committers: set[int] = set()
        self._lock = threading.Lock()
        self._open: weakref.WeakSet[Any] = weakref.WeakSet()

    def storage(self, blobs: Path, *, create: bool = False, **options: Any) -> Any:
        """Opens a RelStorage whose connections belong to this set."""
        settings = Options(
            driver="psycopg2", blob_dir=str(blobs), cache_prefix=self.database, **options
        )
        # RelStorage shows its connection string in logs and errors, so it gets none.
        adapter = PostgreSQLAdapter(options=settings)
        adapter.connmanager._db_connect_with_isolation = self._connect
        return RelStorage(adapter, f"PostgreSQL {self.database}", create, settings)

    def _connect(self, _: str, isolation: Any, read_only: bool, **__: Any) -> Any:
        # A page that is being rendered would try to connect again for each of its parts.
        if self.is_aborted:
            raise psycopg2.OperationalError("PostgreSQL does not answer")
        try:
            connection = postgres.connect(self.database)
        except CommandError as error:
            raise psycopg2.OperationalError(str(error)) from None
        if not self.is_durable:
            connection.cursor().execute("SET synchronous_commit = off")
            connection.commit()
        connection.set_session(isolation_level=isolation, readonly=read_only)
        with self._lock:
            self._open.add(connection)
        return connection

    def abort(self) -> None:
        """Aborts every connection, and refuses new ones until the next request."""
        self.is_aborted = True
        with self._lock:
            for connection in self._open:
                connection.abort()


class Client:
    """Wraps one thread's RelStorage, and turns the driver's errors into ZEO's."""

    def __init__(self, storage: Any, connections: ConnectionSet) -> None:
        self._storage = storage
        self._connections = connections
        directlyProvides(self, providedBy(storage))

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._storage, name)
        return partial(self._call, value) if callable(value) and name[0] != "_" else value

    def __len__(self) -> int:
        return len(self._storage)

    def _call(self, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
        try:
            return method(*args, **options)
        except psycopg2.Error as error:
            if not postgres.is_outage(error):
                raise
            self._connections.failures += 1
            raise ClientDisconnected(postgres.cause(error)) from error

    def new_instance(self) -> "Client":
        return Client(self._storage.new_instance(), self._connections)

    def history(self, oid: bytes, size: int = 1) -> Any:
        """Passes `size` by name, since RelStorage's second argument is a different one."""
        return self._call(self._storage.history, oid, size=size)

    def tpc_begin(self, *args: Any) -> None:
        self._call(self._storage.tpc_begin, *args)
        self._connections.committers.add(id(self))

    def tpc_finish(self, *args: Any) -> Any:
        return self._finish(self._storage.tpc_finish, *args)

    def tpc_abort(self, *args: Any) -> Any:
        return self._finish(self._storage.tpc_abort, *args)

    def _finish(self, method: Callable[..., Any], *args: Any) -> Any:
        try:
            return self._call(method, *args)
        finally:
            self._connections.committers.discard(id(self))

    @property
    def _start(self) -> bytes:
        """As in ZODB's own adapter: this thread sees what came before that transaction."""
        return bytes(p64(self._storage.highest_visible_tid + 1))

    @property
    def generation(self) -> int:
        """A value that changes whenever a call fails because the server is unreachable."""
        return self._connections.failures

    def await_connection(self, _: float) -> None:
        """Allows connections again. RelStorage connects when it needs to."""
        self._connections.is_aborted = False

    def is_committing(self) -> bool:
        return bool(self._connections.committers)

    def abort_calls(self) -> None:
        self._connections.abort()

    def disconnect(self) -> None:
        """Closes the connections and keeps the caches. No thread may be using this client."""
        self._storage._load_connection.drop()
        self._storage._store_connection_pool.drop_all()


class RootClient(Client):
    """The client on which a database is opened. All threads share it, one call at a time."""

    def __init__(self, database: str, folder: Path) -> None:
        connections = ConnectionSet(database)
        storage = connections.storage(
            folder / "blob-cache",
            blob_cache_size=drivers.settings().get("blob_cache", BLOB_CACHE),
            cache_servers=os.environ.get(drivers.MEMCACHED, ""),
            cache_module_name=f"{__package__}.memcached",
        )
        super().__init__(storage, connections)
        self._mutex = threading.RLock()

    def _call(self, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
        with self._mutex:
            try:
                return super()._call(method, *args, **options)
            finally:
                # No request ends this client's snapshot. Left open, it would hide later history and
                # block the vacuum.
                self._storage.afterCompletion()

    def pack(self, *args: Any, **options: Any) -> None:
        """Packs for Plone's control panel, on another client so that no thread waits for it."""
        own = self.new_instance()
        try:
            own.pack(*args, **options)
        finally:
            own.release()


def pack(database: str, folder: Path, days: float) -> tuple[int, int]:
    """Packs a database, and returns the size of all revisions before and after."""
    with postgres.as_command_errors(), postgres.session(database) as cursor:

        def size() -> int:
            cursor.execute("SELECT coalesce(sum(state_size), 0) FROM object_state")
            return int(cursor.fetchone()[0])

        before = size()
        with closing(ConnectionSet(database).storage(folder / "blob-cache")) as storage:
            storage.pack(pack_time(storage, days), referencesf)
        return before, size()
