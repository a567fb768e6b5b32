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
_UNTAGGED = (Kind.PART, Kind.SETTING, Kind.UNSEEN)
# Zope looks at indexes and lists of users all the time. They count only if a part of one is used.
_COUNTED_BY_PARTS = (Kind.INDEX, Kind.DIRECTORY)


class UsedObjects:
    """What one render has used so far."""

    def __init__(self) -> None:
        # The objects by `id`. Holding each keeps its `id` valid.
        self.seen: dict[int, Any] = {}
        # The parts that give a fact if they are used, and the annotations, with their owners' OIDs.
        self._parts: dict[int, tuple[Any, Fact]] = {}
        self._annotations: dict[int, tuple[Any, bytes]] = {}

    def facts_of(self, used: list[Any]) -> set[Fact]:
        """The facts for the next objects that the render has used."""
        by_class, found = kinds.BY_CLASS, set()
        self.seen.update(zip(map(id, used), used, strict=True))
        for obj in [obj for obj in used if by_class[type(obj)] not in _UNTAGGED]:
            fact = facts.stored(obj._p_oid)
            if by_class[type(obj)] in _COUNTED_BY_PARTS:
                for name, value in _attributes(obj).items():
                    if by_class[type(value)] is Kind.PART and name not in _COVERED_BY_QUERIES:
                        self._parts[id(value)] = (value, fact)
                continue
            found.add(fact)
            if obj._p_changed is None:
                # It has been unloaded, so its annotations cannot be looked at.
                found.add(facts.annotations(obj._p_oid))
            elif (annotations := _attributes(obj).get("__annotations__")) is not None:
                self._annotations[id(annotations)] = (annotations, obj._p_oid)
        for key in self._annotations.keys() & self.seen.keys():
            found.update(self._watch_values(*self._annotations.pop(key)))
        found.update(self._parts.pop(key)[1] for key in self._parts.keys() & self.seen.keys())
        return found

    def _watch_values(self, annotations: Any, owner: bytes) -> Iterator[Fact]:
        entries = list(islice(annotations.items(), MAX_ANNOTATIONS + 1))
        if len(entries) > MAX_ANNOTATIONS:
            yield facts.annotations(owner)
            return
        for key, value in entries:
            is_part = kinds.of(value) is Kind.PART
            if is_part and value._p_oid and key not in kinds.BOOKKEEPING_ANNOTATIONS:
                self._parts[id(value)] = (value, facts.stored(value._p_oid))


def _attributes(obj: Any) -> dict[str, Any]:
    return getattr(obj, "__dict__", {})
