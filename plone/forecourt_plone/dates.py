"""Items that expire or become effective by date. No commit tells of that, so a clock has to."""

import json
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import transaction

from . import files
from .changes import MAX_NOTED
from .commits import Database
from .console import CommandError
from .databases import Databases
from .watch import Watch

log = logging.getLogger(__name__)


def now() -> int:
    """In the catalog's own unit."""
    return int(time.time() // 60)


def _calendars(site: Any) -> list[tuple[Any, int]]:
    """The catalog's items by minute, each with the minutes after which that date has its effect."""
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
    for calendar, delay in _calendars(site):
        with suppress(ValueError):
            minutes.append(calendar.maxKey(now() - delay) + delay)
    return max(minutes)


def _passed(app: Any, site: str, after: int, until: int) -> Iterator[Any]:
    portal = _at(app, site)
    for calendar, delay in _calendars(portal):
        for minute, entries in calendar.items(after + 1 - delay, until - delay):
            for entry in [entries] if isinstance(entries, int) else entries:
                item = _at(app, portal.portal_catalog._catalog.paths.get(entry, "/-"))
                # Publishing sets a date too, but its commit has come later, and was reported.
                # A commit that is dated in the future says nothing about when it was made.
                due = (minute + delay) * 60
                if item is not None and not due <= (item._p_mtime or 0) <= time.time():
                    yield item


def _at(thing: Any, path: str) -> Any:
    for name in filter(None, path.split("/")):
        thing = thing._getOb(name, None) if hasattr(thing, "_getOb") else None
    return thing


class Clock:
    """At each full minute, the first worker to look purges what has changed since the last look."""

    def __init__(self, databases: Databases, watch: Watch) -> None:
        self.databases = databases
        self.watch = watch
        self.file = databases.instance.var / "dates.json"

    def start(self) -> None:
        threading.Thread(target=self._run, name="dates", daemon=True).start()

    def _run(self) -> None:
        while True:
            minute = now()
            try:
                with self.databases.instance.lock("dates") as lock:
                    if lock.take():
                        self._catch_up(minute)
            except (CommandError, OSError) as error:
                log.error("Dates cannot be followed: %s", error)
            while now() == minute:
                time.sleep(0.5)

    def _catch_up(self, minute: int) -> None:
        try:
            known = {name: int(last) for name, last in json.loads(self.file.read_bytes()).items()}
        except (FileNotFoundError, ValueError, TypeError, AttributeError):
            known = {}
        looked = {name: known.get(name, minute) for name in self.databases.manifest().storages}
        for name, last in looked.items():
            # When the clock steps back, the dates in between lose their effect again.
            if last == minute or self._look(name, min(last, minute), max(last, minute)):
                looked[name] = minute
        if looked != known:
            files.write(self.file, json.dumps(looked))

    def _look(self, name: str, after: int, until: int) -> bool:
        if self.watch.trouble_of(name):
            return False
        try:
            with self.databases.using(name, is_visit=False) as database:
                database.storage.await_connection(self.databases.patience)
                if hard := self._tags(database, after, until):
                    database.outbox.send(database.outbox.write([database.tags.site], hard))
            return True
        except Exception as error:
            log.error("The dates of %s cannot be read: %r", name, error)
            return False
        finally:
            self.databases.rest_idle()

    def _tags(self, database: Database, after: int, until: int) -> set[str]:
        tags, hard = database.tags, set[str]()
        manager = transaction.TransactionManager()
        with closing(database.open(manager)) as connection:
            try:
                manager.begin()
                app = connection.root()["Application"]
                for site in self.databases.manifest().sites_in(tags.storage):
                    for item in _passed(app, site, after, until):
                        hard |= {tags.absent, tags.listing, tags.item(item._p_oid)}
                        if len(hard) > MAX_NOTED:
                            return {tags.site}
                return hard
            finally:
                manager.abort()
