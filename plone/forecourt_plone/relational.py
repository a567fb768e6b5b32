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


class Link:
    """All the connections that one process has to one database."""

    def __init__(self, database: str, *, is_durable: bool = True) -> None:
        self.database = database
        self.is_durable = is_durable
        self.failures = 0
        self.is_cut = False
        self.committers: set[int] = set()
        self._lock = threading.Lock()
        self._lines: weakref.WeakSet[Any] = weakref.WeakSet()

    def storage(self, blobs: Path, *, create: bool = False, **options: Any) -> Any:
        settings = Options(
            driver="psycopg2", blob_dir=str(blobs), cache_prefix=self.database, **options
        )
        # RelStorage shows its connection string in logs and errors, so it gets none.
        adapter = PostgreSQLAdapter(options=settings)
        adapter.connmanager._db_connect_with_isolation = self._connect
        return RelStorage(adapter, f"PostgreSQL {self.database}", create, settings)

    def _connect(self, _: str, isolation: Any, read_only: bool, **__: Any) -> Any:
        # A page that is under way tries again for each of its parts.
        if self.is_cut:
            raise psycopg2.OperationalError("PostgreSQL does not answer")
        try:
            line = postgres.connect(self.database)
        except CommandError as error:
            raise psycopg2.OperationalError(str(error)) from None
        if not self.is_durable:
            line.cursor().execute("SET synchronous_commit = off")
            line.commit()
        line.set_session(isolation_level=isolation, readonly=read_only)
        with self._lock:
            self._lines.add(line)
        return line

    def cut(self) -> None:
        self.is_cut = True
        with self._lock:
            for line in self._lines:
                line.cut()


class Client:
    """Passes everything on, and turns the driver's errors into ZEO's. ZODB makes one per thread."""

    def __init__(self, storage: Any, link: Link) -> None:
        self._storage = storage
        self._link = link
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
            self._link.failures += 1
            raise ClientDisconnected(postgres.cause(error)) from error

    def new_instance(self) -> "Client":
        return Client(self._storage.new_instance(), self._link)

    def history(self, oid: bytes, size: int = 1) -> Any:
        """RelStorage would take ZODB's second argument for another."""
        return self._call(self._storage.history, oid, size=size)

    def tpc_begin(self, *args: Any) -> None:
        self._call(self._storage.tpc_begin, *args)
        self._link.committers.add(id(self))

    def tpc_finish(self, *args: Any) -> Any:
        return self._conclude(self._storage.tpc_finish, *args)

    def tpc_abort(self, *args: Any) -> Any:
        return self._conclude(self._storage.tpc_abort, *args)

    def _conclude(self, method: Callable[..., Any], *args: Any) -> Any:
        try:
            return self._call(method, *args)
        finally:
            self._link.committers.discard(id(self))

    @property
    def _start(self) -> bytes:
        """As in ZODB's own adapter: this thread sees what came before that transaction."""
        return bytes(p64(self._storage.highest_visible_tid + 1))

    @property
    def generation(self) -> int:
        """Changes whenever a call fails for want of the server."""
        return self._link.failures

    def await_connection(self, _: float) -> None:
        """RelStorage connects when it has to."""
        self._link.is_cut = False

    def is_committing(self) -> bool:
        return bool(self._link.committers)

    def hang_up(self) -> None:
        self._link.cut()

    def rest(self) -> None:
        """Closes connections, and keeps the caches. Nothing may be using this one."""
        self._storage._load_connection.drop()
        self._storage._store_connection_pool.drop_all()


class Root(Client):
    """The one that a database is opened on. All threads may ask it, and none ends its snapshot."""

    def __init__(self, database: str, folder: Path) -> None:
        link = Link(database)
        storage = link.storage(
            folder / "blob-cache",
            blob_cache_size=drivers.settings().get("blob_cache", BLOB_CACHE),
            cache_servers=os.environ.get(drivers.MEMCACHED, ""),
            cache_module_name=f"{__package__}.memcached",
        )
        super().__init__(storage, link)
        self._turn = threading.RLock()

    def _call(self, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
        with self._turn:
            try:
                return super()._call(method, *args, **options)
            finally:
                # An open snapshot would hide later history, and keep the vacuum from its work.
                self._storage.afterCompletion()

    def pack(self, *args: Any, **options: Any) -> None:
        """For Plone's control panel. It takes long, and nobody should wait for their turn."""
        own = self.new_instance()
        try:
            own.pack(*args, **options)
        finally:
            own.release()


def pack(database: str, folder: Path, days: float) -> tuple[int, int]:
    """Gives the bytes of all revisions, before and after."""
    with postgres.explained(), postgres.session(database) as cursor:

        def size() -> int:
            cursor.execute("SELECT coalesce(sum(state_size), 0) FROM object_state")
            return int(cursor.fetchone()[0])

        before = size()
        with closing(Link(database).storage(folder / "blob-cache")) as storage:
            storage.pack(pack_time(storage, days), referencesf)
        return before, size()
