"""The sites' databases in one process. They open on first use, and follow `instance.json`."""

import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import Zope2
from App.config import getConfiguration
from App.ZApplication import ZApplicationWrapper
from OFS.Application import Application
from ZEO.Exceptions import ClientDisconnected

from . import application, changes, dependencies, drivers, probe
from .commits import Database
from .console import CommandError
from .instance import Instance, Manifest
from .reports import Outbox
from .tags import Tags
from .zeo import Client

REFUSED_FOR = 10
# PostgreSQL allows few connections, and each thread has its own for each site.
IDLE_TIMEOUT = 30


class Databases:
    """Opens, shares and closes the database of each storage."""

    def __init__(self, instance: Instance, outbox: Outbox, timeout: float) -> None:
        self.instance = instance
        self.outbox = outbox
        self.timeout = timeout
        self._lock = threading.Lock()
        self._opening: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._open: dict[str, Database] = {}
        self._users: dict[str, int] = defaultdict(int)
        self._used_at: dict[str, float] = {}
        self._refused_until: dict[str, float] = {}
        self._known: tuple[object, Manifest] | None = None
        self._thread = threading.local()

    def install(self) -> None:
        """Makes Zope's single database stand for the one that the calling thread is using."""
        changes.subscribe()
        dependencies.watch()
        Zope2.DB = _CurrentDatabase(self)
        Zope2.bobo_application = _RootFactory(self)
        getConfiguration().dbtab.getDatabase = lambda *_, **__: self.current()

    def current(self) -> Any:
        """The calling thread's database. A thread that an add-on started gets the first site's."""
        if database := getattr(self._thread, "database", None):
            return database
        manifest = self.manifest()
        with self.using(manifest.sites[manifest.site(None)]) as first:
            return first

    def manifest(self) -> Manifest:
        """The current manifest, which is read again only when it has changed."""
        version = self.instance.manifest_version()
        known = self._known
        if known is None or known[0] != version:
            manifest = self.instance.read()
            if known and known[1].storages != manifest.storages:
                _forget_derived_data()
            known = self._known = (version, manifest)
        return known[1]

    @contextmanager
    def using(self, name: str, *, is_request: bool = True) -> Iterator[Database]:
        """Makes a storage's database the calling thread's for the duration of the block."""
        manifest = self.manifest()
        folder = manifest.storages[name].folder
        with self._lock:
            self._users[folder] += 1
            opening = self._opening[folder]
        outer = getattr(self._thread, "database", None)
        try:
            with opening:
                if folder not in self._open:
                    self._open[folder] = self._connect(Tags(manifest.id, name), folder)
            self._thread.database = self._open[folder]
            yield self._open[folder]
        finally:
            self._thread.database = outer
            with self._lock:
                self._users[folder] -= 1
                if is_request:
                    self._used_at[folder] = time.monotonic()

    def _connect(self, tags: Tags, folder: str) -> Database:
        client = self._client(folder)
        try:
            database: Database = application.open_database(client, Database)
        except BaseException:
            client.close()
            raise
        database.attach(self.outbox, tags, folder)
        return database

    def _client(self, folder: str) -> Any:
        if name := self.manifest().databases.get(folder):
            try:
                drivers.require()
            except CommandError as error:
                raise ClientDisconnected(str(error)) from None
            from . import pg_storage

            return pg_storage.RootClient(name, self.instance.storages / folder)
        if time.monotonic() < self._refused_until.get(folder, 0):
            raise ClientDisconnected(f"ZEO cannot open {folder}")
        try:
            return Client(self.instance, folder, self.timeout)
        except ClientDisconnected:
            # Requests for one broken site must not keep the threads from all others.
            if probe.ask(self.instance) is probe.State.UP:
                self._refused_until[folder] = time.monotonic() + REFUSED_FOR
            raise

    def opened(self, *, in_zeo: bool) -> list[Database]:
        """The open databases that are in ZEO, or else those that are in PostgreSQL."""
        every = list(self._open.values())
        return [one for one in every if isinstance(one.storage, Client) == in_zeo]

    def disconnect_idle(self) -> None:
        """Closes the connections to PostgreSQL that no request has needed for a while."""
        for database in self.opened(in_zeo=False):
            with self._lock, database._lock:
                idle_for = time.monotonic() - self._used_at.get(database.folder, 0)
                if not self._users[database.folder] and idle_for > IDLE_TIMEOUT:
                    for _, connection in database.pool.available:
                        connection._normal_storage.disconnect()
                    database.storage.disconnect()

    def close_replaced(self) -> None:
        """Closes the idle databases that `instance.json` no longer names."""
        self._close(keep={storage.folder for storage in self.manifest().storages.values()})

    def close(self) -> None:
        self._close(keep=set())

    def _close(self, keep: set[str]) -> None:
        with self._lock:
            idle = [one for one in list(self._open) if one not in keep and not self._users[one]]
            closing = [self._open.pop(folder) for folder in idle]
        for database in closing:
            close_unused(database)


def close_unused(database: Any) -> None:
    """Closes a database that no request uses, from any thread.

    A connection that failed to open during an outage still names its thread's transaction manager.
    ZODB would abort that manager's transaction, which by now belongs to another request.
    """

    def detach(connection: Any) -> None:
        manager, connection.transaction_manager = connection.transaction_manager, None
        if manager is not None:
            with suppress(KeyError):
                manager.unregisterSynch(connection)

    database._connectionMap(detach)
    database.close()


class _CurrentDatabase:
    def __init__(self, databases: Databases) -> None:
        self._databases = databases

    def __getattr__(self, name: str) -> Any:
        return getattr(self._databases.current(), name)


class _RootFactory(ZApplicationWrapper):  # type: ignore[misc]
    """What Zope calls for a connection's root object."""

    _klass = Application
    _name = "Application"

    def __init__(self, databases: Databases) -> None:
        self._databases = databases

    @property
    def _db(self) -> Any:
        return self._databases.current()


def _forget_derived_data() -> None:
    """Clears the caches that go by counters and times, which a restore turns back."""
    if ram := sys.modules.get("zope.ramcache.ram"):
        ram.caches.clear()
    if theming := sys.modules.get("plone.app.theming.policy"):
        vars(theming)["_local_cache"] = threading.local()
