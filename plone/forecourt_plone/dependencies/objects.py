"""Turns the stored objects that a render has used into facts.

A page uses hundreds of objects, and few need a tag. Settings are the same for every page, so the
site's tag stands for them. A part, such as a BTree, is reached through its owner, whose tag stands
for it. The exception is a part that is the value of an annotation. Add-ons keep their data there,
often on the site itself, which every page reads.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from .. import kinds
from ..kinds import Kind
from . import facts
from .facts import Fact

MAX_ANNOTATIONS = 64
# Every result of a query reads these parts of a catalog, and every ETag reads the counter.
_COVERED_BY_QUERIES = ("data", "paths", "_counter")


class UsedObjects:
    """What one render has used so far."""

    def __init__(self) -> None:
        # The parts that give a fact if they are used, by `id`. Holding each keeps its `id` valid.
        self._watched: dict[int, tuple[Any, Fact]] = {}

    def facts_of(self, used: list[Any]) -> Iterator[Fact]:
        """The facts for the next objects that the render has used."""
        by_class = kinds.BY_CLASS
        ids = set(map(id, used))
        for obj in [obj for obj in used if by_class[type(obj)] is not Kind.PART]:
            kind = by_class[type(obj)]
            if kind in (Kind.INDEX, Kind.DIRECTORY):
                self._watch_parts(obj)
            elif kind in (Kind.DATA, Kind.RECORD):
                yield facts.stored(obj._p_oid)
                yield from self._watch_annotations(obj, ids)
        for part in ids & self._watched.keys():
            yield self._watched[part][1]

    def _watch_parts(self, owner: Any) -> None:
        """Zope looks at an index or a list of users all the time, and seldom looks inside."""
        fact = facts.stored(owner._p_oid)
        for name, value in _attributes(owner).items():
            if kinds.BY_CLASS[type(value)] is Kind.PART and name not in _COVERED_BY_QUERIES:
                self._watched[id(value)] = (value, fact)

    def _watch_annotations(self, owner: Any, ids: set[int]) -> Iterator[Fact]:
        if owner._p_changed is None:
            # It has been unloaded, so its annotations cannot be looked at.
            yield facts.annotations(owner._p_oid)
            return
        annotations: Any = _attributes(owner).get("__annotations__")
        if id(annotations) not in ids:
            return
        entries = list(islice(annotations.items(), MAX_ANNOTATIONS + 1))
        if len(entries) > MAX_ANNOTATIONS:
            yield facts.annotations(owner._p_oid)
            return
        for key, value in entries:
            is_part = kinds.BY_CLASS[type(value)] is Kind.PART
            if is_part and value._p_oid and key not in kinds.BOOKKEEPING_ANNOTATIONS:
                self._watched[id(value)] = (value, facts.stored(value._p_oid))


def _attributes(obj: Any) -> dict[str, Any]:
    return getattr(obj, "__dict__", {})
