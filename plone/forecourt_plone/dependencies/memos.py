"""Keeps the caches inside a worker from hiding what a page depends on.

`plone.memoize` and the cache of text transforms keep a piece of a page for later renders, which
then do not read what the piece was made from. So each piece is kept with its dependencies, and
gives them to every page that uses it. A piece counts only until the next commit, because its key
may leave out something that changed. An outdated piece would otherwise go into a fresh page.
"""

import time
from dataclasses import dataclass, field
from typing import Any

from .. import active_requests
from . import facts, recording
from .facts import Fact
from .patching import Function, around
from .recording import Dependencies, Piece, Recording
from .transactions import is_writing

_SUFFIX = ":forecourt"
_MISSING = object()


@dataclass
class Memo:
    """What a kept piece depends on."""

    read: Dependencies
    # The last commit that the render which made the piece could see.
    snapshot: bytes
    # A footer that is made for /a/b touches /a and /a/b, whether it shows them or not, so both are
    # doubtful. For /c it is made once more. If that leaves /a untouched, the footer does not depend
    # on /a. Either way no doubt is left, and all later pages use the kept footer.
    doubtful: set[Fact]
    # The class whose stand-in made the piece. A stand-in uses nothing that was made for a person.
    rights: object = field(default_factory=lambda: _rights())
    # A piece that was made while writing may name an image scale that is never committed.
    was_writing: bool = field(default_factory=is_writing)

    @classmethod
    def of(cls, current: Recording, read: Dependencies, earlier: "Memo | None") -> "Memo":
        doubtful = read.facts & _of_context()
        if earlier and earlier.snapshot == _snapshot(current):
            read.facts -= doubtful - earlier.read.facts
            doubtful &= earlier.doubtful
        return cls(read, _snapshot(current), doubtful)

    def isCacheable(self) -> bool:  # noqa: N802
        """The cache of transforms asks this of whatever it is to keep."""
        return True

    def is_usable(self, current: Recording) -> bool:
        if self.was_writing or self.rights != _rights():
            return False
        if any(deadline <= time.time() for deadline in self.read.deadlines):
            return False
        is_current = not self.read.facts or self.snapshot == _snapshot(current)
        return is_current and self.doubtful <= _of_context()


def _rights() -> object:
    active = active_requests.current()
    return active.stand_in._rights if active and active.stand_in else None


def _of_context() -> set[Fact]:
    active = active_requests.current()
    return set(map(facts.stored, active.oids if active else ()))


def _snapshot(current: Recording) -> bytes:
    return b"".join(ring.connection._normal_storage._start for ring in current.rings)


def watch() -> None:
    from plone.memoize import ram, volatile
    from Products.PortalTransforms.cache import Cache

    for kind in (ram.RAMCacheAdapter, ram.MemcacheAdapter, volatile.CleanupDict):
        _watch_mapping(kind)
    around(Cache, "getCache")(_get_transformed)
    around(Cache, "setCache")(_keep_transformed)


def _watch_mapping(kind: Any) -> None:
    """`plone.memoize` calls `get`, and after a miss makes the piece and sets it."""
    get, keep = kind.get, kind.__setitem__

    def watched_get(store: Any, key: Any, default: Any = None) -> Any:
        if (current := recording.current()) is None or not isinstance(key, str):
            return get(store, key, default)
        memo = get(store, key + _SUFFIX)
        value = get(store, key, _MISSING) if memo and memo.is_usable(current) else _MISSING
        if value is not _MISSING:
            current.add_all(memo.read)
            return value
        Piece(current, (id(store), key))
        return default

    def watched_keep(store: Any, key: Any, value: Any) -> None:
        keep(store, key, value)
        if (current := recording.current()) and isinstance(key, str):
            read = Piece.end(current, (id(store), key)) or Dependencies()
            keep(store, key + _SUFFIX, Memo.of(current, read, get(store, key + _SUFFIX)))

    kind.get, kind.__setitem__ = watched_get, watched_keep


def _get_transformed(get: Function, cache: Any, key: Any) -> Any:
    found = get(cache, key)
    if (current := recording.current()) is None:
        return found
    _, memo = get(cache, key + _SUFFIX) or (None, None)
    if found and memo and memo.is_usable(current):
        current.add_all(memo.read)
        return found
    Piece(current, (id(cache.obj), key))
    return None


def _keep_transformed(keep: Function, cache: Any, key: Any, value: Any) -> Any:
    """This cache has a copy for each context, so nothing in it is doubtful."""
    if (current := recording.current()) and (read := Piece.end(current, (id(cache.obj), key))):
        keep(cache, key + _SUFFIX, Memo(read, _snapshot(current), set()))
    return keep(cache, key, value)
