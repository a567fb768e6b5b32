"""Purges items that expire or become effective by date.

No commit reports that, so a timer has to.
"""

import json
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Any

import transaction
from Acquisition import aq_base

from . import changes, files
from .commits import Database
from .console import CommandError
from .databases import Databases
from .dependencies import entries, facts
from .dependencies.entries import Entry
from .dependencies.facts import Fact
from .monitor import Monitor
from .reports import Purge

CAUSE = "a date of publication or expiry"

log = logging.getLogger(__name__)


def now() -> int:
    """The current time in minutes, which is the catalog's unit."""
    return int(time.time() // 60)


def _date_indexes(site: Any) -> list[tuple[Any, int]]:
    """The catalog's indexes of items by minute, each with the delay until a date takes effect."""
    try:
        index = site.portal_catalog._catalog.indexes["effectiveRange"]
        return [
            (index._since, 0),
            (index._since_only, 0),
            (index._until, 1),
            (index._until_only, 1),
        ]
    except (AttributeError, KeyError):
        return []


def last_passed(site: Any) -> int:
    """The minute in which a date last changed what the site's listings show."""
    minutes = [0]
    for index, delay in _date_indexes(site):
        with suppress(ValueError):
            minutes.append(index.maxKey(now() - delay) + delay)
    return max(minutes)


def _passed(app: Any, portal: Any, after: int, until: int) -> Iterator[tuple[str, Any]]:
    """The paths whose dates lie between two minutes, each with its item."""
    for index, delay in _date_indexes(portal):
        for minute, rids in index.items(after + 1 - delay, until - delay):
            for rid in [rids] if isinstance(rids, int) else rids:
                path = portal.portal_catalog._catalog.paths.get(rid, "/-")
                item = _at(app, path)
                if item is not None and not _was_published_since(item, (minute + delay) * 60):
                    yield path, item


def _was_published_since(item: Any, due: float) -> bool:
    """Publishing sets a date too, but its commit came later and has purged the listings.

    A step that is dated in the future says nothing about when it was taken.
    """
    histories = getattr(aq_base(item), "workflow_history", {}).values()
    steps = (history[-1] for history in histories if history)
    return any(
        step.get("action") == "publish" and due <= float(step.get("time") or 0) <= time.time()
        for step in steps
    )


def _changed(portal: Any, passed: list[tuple[str, Any]]) -> set[Fact]:
    """For queries, an item whose date passes is like one that is added or removed."""
    if not passed:
        return set()
    catalog = portal.portal_catalog._catalog
    changed = entries.of_changes(catalog, [(None, Entry.at(catalog, path)) for path, _ in passed])
    return changed | {facts.stored(item._p_oid) for _, item in passed}


def _at(obj: Any, path: str) -> Any:
    for name in filter(None, path.split("/")):
        obj = obj._getOb(name, None) if hasattr(obj, "_getOb") else None
    return obj


class DateWatcher:
    """Each full minute, the first worker to check purges what changed since the last check."""

    def __init__(self, databases: Databases, monitor: Monitor) -> None:
        self.databases = databases
        self.monitor = monitor
        self.file = databases.instance.var / "dates.json"

    def start(self) -> None:
        threading.Thread(target=self._run, name="dates", daemon=True).start()

    def _run(self) -> None:
        while True:
            minute = now()
            try:
                with self.databases.instance.lock("dates") as lock:
                    if lock.take():
                        self._check_storages(minute)
            except (CommandError, OSError) as error:
                log.error("Dates cannot be followed: %s", error)
            while now() == minute:
                time.sleep(0.5)

    def _check_storages(self, minute: int) -> None:
        try:
            known = {name: int(last) for name, last in json.loads(self.file.read_bytes()).items()}
        except (FileNotFoundError, ValueError, TypeError, AttributeError):
            known = {}
        checked = {name: known.get(name, minute) for name in self.databases.manifest().storages}
        for name, last in checked.items():
            # When the clock steps back, the dates in between lose their effect again.
            if last == minute or self._purge_due(name, min(last, minute), max(last, minute)):
                checked[name] = minute
        if checked != known:
            files.write(self.file, json.dumps(checked))

    def _purge_due(self, name: str, after: int, until: int) -> bool:
        if self.monitor.outage_of(name):
            return False
        try:
            with self.databases.using(name, is_request=False) as database:
                database.storage.await_connection(self.databases.timeout)
                if purge := self._to_purge(database, after, until):
                    database.outbox.send(database.outbox.write(purge))
            return True
        except Exception as error:
            log.error("The dates of %s cannot be read: %r", name, error)
            return False
        finally:
            self.databases.disconnect_idle()

    def _to_purge(self, database: Database, after: int, until: int) -> Purge | None:
        tags, changed = database.tags, set[Fact]()
        manager = transaction.TransactionManager()
        with closing(database.open(manager)) as connection:
            try:
                manager.begin()
                app = connection.root()["Application"]
                for site in self.databases.manifest().sites_in(tags.storage):
                    portal = _at(app, site)
                    passed = list(islice(_passed(app, portal, after, until), entries.MAX_ENTRIES))
                    if len(passed) == entries.MAX_ENTRIES:
                        return Purge.of_all([tags.site], CAUSE)
                    changed |= _changed(portal, passed)
                hard = changes.tags_of(changed, connection, tags)
                return Purge([tags.site], hard, True, CAUSE) if changed else None
            finally:
                manager.abort()
