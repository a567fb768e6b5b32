"""Keeps a rendered piece of a page for each class of visitors, until what it read is changed."""

import os
import sys
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, TypeVar, cast

from AccessControl import getSecurityManager
from zope.annotation.interfaces import IAnnotations
from zope.component.hooks import getSite
from zope.globalrequest import getRequest
from zope.i18n.interfaces import IUserPreferredLanguages
from zope.interface import providedBy

from .. import active_requests, dates
from ..active_requests import ActiveRequest
from ..commits import Database
from ..dependencies import recording
from ..dependencies.patching import Function, around
from ..dependencies.recording import Dependencies, Piece, Recording
from ..dependencies.transactions import is_writing

MAX_BYTES = 24_000_000
# As long as the Plone profile keeps a page.
LIFETIME = 3600
# About what a fact and its tag take in memory.
_FACT_BYTES = 300
# The packages whose templates the stock pieces use.
_STOCK_PACKAGES = ("plone.app.event", "plone.app.layout", "plone.app.portlets", "Products.CMFPlone")
# Where `plone.memoize` keeps results for the length of a request.
_MEMOS = ("plone.memoize", "plone.memoize_request")
_LOGIN_TIMES = ("login_time", "last_login_time")

Value = TypeVar("Value")

_thread = threading.local()


@dataclass
class _Kept:
    # `None` remembers that the piece cannot be kept, so that it is not made twice for each page.
    value: Any
    read: Dependencies
    tags: frozenset[str]
    expires: float
    size: int
    # The newest snapshot of the database for which it is known to be right.
    snapshot: bytes
    # ZEO's connection and the last date that has passed. A change to either is no commit.
    era: Hashable


class _Store:
    """The pieces of one database, with the one that was used longest ago first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pieces: OrderedDict[Hashable, _Kept] = OrderedDict()
        self._size = 0

    def get(self, key: Hashable) -> _Kept | None:
        with self._lock:
            if (kept := self._pieces.get(key)) is not None:
                self._pieces.move_to_end(key)
            return kept

    def put(self, key: Hashable, kept: _Kept) -> None:
        with self._lock:
            if (older := self._pieces.pop(key, None)) is not None:
                self._size -= older.size
            self._pieces[key] = kept
            self._size += kept.size
            while self._size > MAX_BYTES:
                self._size -= self._pieces.popitem(last=False)[1].size


_stores: weakref.WeakKeyDictionary[Database, _Store] = weakref.WeakKeyDictionary()


def kept(key: Hashable, make: Callable[[], Value], *, is_stock: bool = True) -> Value | None:
    """The result of `make`, which is called only if no earlier result is still right.

    The key must name all that `make` reads besides the database, the visitor's rights, the site's
    address and the language. The result must hold no stored object and no result of a query.
    `None` means that the caller has to render as if nothing were kept.

    A stock piece is not kept if it uses a template that is not Plone's, which might read anything.
    """
    current, active, site = recording.current(), active_requests.current(), getSite()
    if current is None or active is None or site is None or _demands("no-store"):
        return None
    if active.has_written or is_writing():
        return None
    database: Database = site._p_jar.db()
    snapshot = site._p_jar._normal_storage._start
    with current.paused():
        key = (key, _audience(active), *_setting(site))
        era = current.era = current.era or _era(database, site)
    store = _stores.setdefault(database, _Store())
    # The audit and a browser's forced reload send this.
    piece = None if _demands("no-cache") else store.get(key)
    if (
        piece is None
        or piece.era != era
        or piece.expires <= time.time()
        or database.journal.has_purged(piece.tags, piece.snapshot, snapshot)
    ):
        value, read = _make(current, key, make, is_stock)
        if is_writing() or read.unstorable:
            return value
        tags = frozenset([database.tags.site, *map(database.tags.of, read.facts)])
        expires = min([time.time() + LIFETIME, *read.deadlines])
        size = sys.getsizeof(repr(value)) + len(repr(key)) + len(tags) * _FACT_BYTES
        store.put(key, _Kept(value, read, tags, expires, size, snapshot, era))
        return value
    piece.snapshot = snapshot
    if piece.value is not None:
        current.add_all(piece.read)
    return cast("Value | None", piece.value)


def _demands(directive: str) -> bool:
    return directive in getRequest().environ.get("HTTP_CACHE_CONTROL", "")


def _audience(active: ActiveRequest) -> Hashable:
    """The class of a stand-in. Any other user has pieces of their own, and so have strangers."""
    user = getSecurityManager().getUser()
    if active.stand_in and user.__class__ is active.stand_in.__class__:
        return cast("Hashable", active.stand_in._rights)
    sheets: Any = getattr(user, "getOrderedPropertySheets", tuple)()
    profile = [
        one for sheet in sheets for one in sheet.propertyItems() if one[0] not in _LOGIN_TIMES
    ]
    return user.getId(), repr((user.getRoles(), getattr(user, "_groups", ()), profile))


def _setting(site: Any) -> tuple[Hashable, ...]:
    """What any piece takes from the request."""
    request = getRequest()
    languages = (request.get("LANGUAGE"), *IUserPreferredLanguages(request).getPreferredLanguages())
    return site.absolute_url(), languages, providedBy(request).__iro__, site.getCurrentSkinName()


def _era(database: Database, site: Any) -> Hashable:
    return database.storage.generation, dates.last_passed(site)


def _make(
    current: Recording, key: Hashable, make: Callable[[], Value], is_stock: bool
) -> tuple[Value | None, Dependencies]:
    Piece(current, key)
    try:
        with _without_memos(), _listing_templates() as templates:
            value = make()
    finally:
        read = Piece.end(current, key, is_text=True) or Dependencies()
    text, user = repr(value), active_requests.current().stand_in  # type: ignore[union-attr]
    is_personal = "_authenticator" in text or (user and user._identity.shows_in(text.encode()))
    is_foreign = is_stock and not all(path.startswith(_stock_folders()) for path in templates)
    return None if is_personal or is_foreign or read.personal else value, read


@contextmanager
def _without_memos() -> Iterator[None]:
    """A result that the request has remembered would hide what it was made from."""
    annotations = IAnnotations(getRequest())
    remembered = {name: annotations.pop(name) for name in _MEMOS if name in annotations}
    try:
        yield
    finally:
        annotations.update(remembered)


@contextmanager
def _listing_templates() -> Iterator[list[str]]:
    outer, _thread.templates = getattr(_thread, "templates", None), []
    try:
        yield _thread.templates
    finally:
        _thread.templates = None if outer is None else outer + _thread.templates


@cache
def _stock_folders() -> tuple[str, ...]:
    return tuple(f"{import_module(name).__path__[0]}{os.sep}" for name in _STOCK_PACKAGES)


def watch() -> None:
    from zope.pagetemplate.pagetemplate import PageTemplate

    around(PageTemplate, "pt_render")(_render_template)


def _render_template(render: Function, template: Any, *args: Any, **options: Any) -> Any:
    if (templates := getattr(_thread, "templates", None)) is not None:
        templates.append(getattr(template, "filename", None) or "")
    return render(template, *args, **options)
