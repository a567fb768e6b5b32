"""Works out which facts change with the entries of a catalog.

An entry is noted before the transaction first touches it, and compared when the transaction
commits. Reindexing that changes nothing therefore purges nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product, starmap
from typing import Any

import transaction
from Acquisition import aq_base

from .. import revisions
from . import facts, scopes
from .facts import Fact
from .patching import Function, around
from .transactions import PerTransaction

MAX_ENTRIES = 1000
# A commit that changes the entries with more words than this purges every search.
MAX_WORDS = 500


@dataclass
class Entry:
    """What a catalog holds about one item."""

    rid: int
    path: scopes.Path
    indexed: dict[str, Any]
    columns: dict[str, Any]

    @classmethod
    def at(cls, catalog: Any, path: str) -> "Entry | None":
        if (rid := catalog.uids.get(path)) is None:
            return None
        indexed = {name: _indexed(catalog.getIndex(name), rid) for name in catalog.indexes}
        columns = dict(zip(catalog.names, catalog.data[rid], strict=False))
        own_path = indexed.get("path")
        return cls(
            rid, scopes.split(own_path if isinstance(own_path, str) else path), indexed, columns
        )

    @staticmethod
    def is_public_at(catalog: Any, path: str) -> bool:
        """Whether the entry at a path is public. This reads much less than `at`."""
        rid, index = catalog.uids.get(path), catalog.indexes.get("allowedRolesAndUsers")
        return None not in (rid, index) and "Anonymous" in index.getEntryForObject(rid, ())

    @property
    def is_public(self) -> bool:
        return "Anonymous" in self.values("allowedRolesAndUsers")

    def values(self, index: str) -> frozenset[Any]:
        value = self.indexed.get(index)
        return frozenset(value if isinstance(value, (frozenset, list, tuple)) else [value]) - {None}

    def scopes(self) -> Iterator[Fact]:
        """All scopes that hold this entry, apart from those of its words."""
        sorts = [scopes.ANY_TYPE]
        is_listed = not self.indexed.get("is_default_page") and not self.indexed.get(
            "exclude_from_nav"
        )
        for name in self.values("portal_type"):
            sorts += [scopes.of_type(name, in_navigation=listed) for listed in {False, is_listed}]
            sorts += [] if name in scopes.ATTACHMENTS else [scopes.PAGES]
        if is_listed and self.indexed.get("is_folderish"):
            sorts.append(scopes.NAVIGATION_FOLDERS)
        yield scopes.at(self.path)
        yield from scopes.around(self.path, sorts)
        for index in (*scopes.IDENTIFIERS, *scopes.CATEGORIES):
            yield from filter(None, (scopes.having(index, one) for one in self.values(index)))


def _indexed(index: Any, rid: int) -> Any:
    value = index.getEntryForObject(rid, None) if hasattr(index, "getEntryForObject") else None
    is_set = type(aq_base(index)).__name__ == "KeywordIndex"
    return frozenset(value or ()) if is_set else value


class Touched(PerTransaction):
    """The entries that one transaction has touched, as they were before."""

    def __init__(self) -> None:
        self.catalogs: dict[int, Any] = {}
        self.before: dict[tuple[int, str], Entry | None] = {}
        self.is_too_many = False
        # What has changed about a public item besides its text, once `facts` has been called.
        self.summary = ""

    def note(self, catalog: Any, path: str) -> None:
        key = (id(aq_base(catalog)), path)
        if key in self.before:
            return
        if len(self.before) >= MAX_ENTRIES:
            self.is_too_many = True
            return
        self.catalogs[key[0]] = catalog
        self.before[key] = Entry.at(catalog, path)

    def facts(self) -> set[Fact]:
        changed: set[Fact] = set()
        for key, catalog in self.catalogs.items():
            pairs = [
                (before, Entry.at(catalog, path))
                for (own, path), before in self.before.items()
                if own == key
            ]
            changed |= of_changes(catalog, pairs)
            self.summary = self.summary or next(filter(None, starmap(_summary, pairs)), "")
        return changed


def _summary(before: Entry | None, after: Entry | None) -> str:
    public = [entry for entry in (before, after) if entry and entry.is_public]
    if len(public) < 2:
        how = "is public now" if after and after.is_public else "is withdrawn"
        return f"/{'/'.join(public[0].path)} {how}" if public else ""
    names = set(revisions.differences(public[0].columns, public[1].columns))
    shown = sorted(name for name in names if scopes.aspect_of(name) != scopes.REVISION)
    return f"new {' and '.join(shown[:3])} of /{'/'.join(public[0].path)}" if shown else ""


def of_changes(catalog: Any, pairs: list[tuple[Entry | None, Entry | None]]) -> set[Fact]:
    """The facts that change when entries go from one state to another. `None` is no entry."""
    oid, changed, words = catalog._p_oid, set[Fact](), set[tuple[bool, Fact]]()
    for before, after in pairs:
        states = [entry for entry in (before, after) if entry]
        if before and after and before.rid == after.rid:
            indexes = set(revisions.differences(before.indexed, after.indexed))
            names = indexes | set(revisions.differences(before.columns, after.columns))
        else:
            indexes, names = set(catalog.indexes), {"path"}
        if not names or not states:
            continue
        aspects = set(map(scopes.aspect_of, names))
        # Every query depends on the place, so no other aspect needs purging beside it.
        aspects = {scopes.PLACE} if scopes.PLACE in aspects else aspects
        changed.add(facts.stored(oid))
        changed.update(_of_values(catalog, indexes, before, after, len(pairs)))
        old, new = (one.values("allowedRolesAndUsers") if one else set() for one in (before, after))
        holders = (name[5:] for name in old | new if name.startswith("user:"))
        changed.update(map(facts.holder, holders if old != new else ()))
        for entry in states:
            changed.update(facts.entry(oid, entry.rid, aspect) for aspect in (None, *aspects))
            is_public = entry.is_public
            readers = () if is_public else entry.values("allowedRolesAndUsers") - scopes.STAFF_ROLES
            for scope, aspect in product(entry.scopes(), aspects):
                more = readers if scopes.is_split_by_reader(scope, aspect) else ()
                changed.update(facts.within(oid, one, scope, aspect) for one in (is_public, *more))
            if scopes.PLACE in aspects or scopes.TEXT_INDEX in indexes:
                own = (word for word in entry.values(scopes.TEXT_INDEX) if isinstance(word, str))
                words.update((is_public, scopes.with_word(word)) for word in own)
    if len(words) > MAX_WORDS:
        words = {(is_public, scopes.MANY_WORDS) for is_public, _ in words}
    return changed | {facts.within(oid, *word, scopes.PLACE) for word in words}


def _of_values(
    catalog: Any, indexes: set[str], before: Entry | None, after: Entry | None, touched: int
) -> Iterator[Fact]:
    """The facts for the indexes that may have gained or lost a value altogether."""
    for name in indexes & catalog.indexes.keys():
        index = catalog.indexes[name]
        if type(index).__name__ not in ("FieldIndex", "KeywordIndex"):
            yield facts.keys(index._p_oid)
            continue
        old, new = (entry.values(name) if entry else frozenset() for entry in (before, after))
        for value in old ^ new:
            rids = index._index.get(value)
            # A value that more entries have than were touched was there before, and still is.
            if not hasattr(rids, "keys") or len(list(islice(rids, touched + 1))) <= touched:
                yield facts.keys(index._p_oid)
                break


def watch() -> None:
    from Products.ZCatalog.Catalog import Catalog

    # Callers may name the arguments, so they keep ZCatalog's names. Its `uid` is the item's path.
    @around(Catalog, "catalogObject")
    def add(index: Function, catalog: Any, object: Any, uid: str, *args: Any, **more: Any) -> Any:
        Touched.of(transaction.get()).note(catalog, uid)
        return index(catalog, object, uid, *args, **more)

    @around(Catalog, "uncatalogObject")
    def remove(unindex: Function, catalog: Any, uid: str) -> Any:
        Touched.of(transaction.get()).note(catalog, uid)
        return unindex(catalog, uid)
