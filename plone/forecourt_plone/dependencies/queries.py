"""Records what a render reads from catalogs.

An index changes with every edit, so the objects that a query reads are left out. The page depends
on the query's scopes instead, and on the columns that it then reads from the results. Code that
reaches into an index by itself depends on that whole index, which `objects` notices.
"""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

from Acquisition import aq_base
from transaction.interfaces import TransientError

from . import deadlines, facts, recording, restrictions, scopes
from .facts import Fact
from .patching import Function, around
from .recording import Dependencies, Recording
from .restrictions import Restrictions

# A page that reads more results than this depends on their scopes, and not on each of them.
MAX_ENTRIES = 50
MAX_ANALYSES = 100
MAX_KEPT_QUERY = 2000
_KNOWN_INDEXES = (
    *("Boolean", "Date", "DateRange", "DateRecurring", "ExtendedPath", "Field", "Gopip", "Keyword"),
    *("Path", "UUID", "ZCText"),
)
# These use a catalog's counter for an ETag, or for a cache that `memos` watches.
_KNOWN_COUNTERS = ("plone.app.caching.", "plone.app.textfield.", "Products.PluginIndexes.")

_analyses: dict[object, tuple[Restrictions, Dependencies]] = {}

log = logging.getLogger(__name__)


class _Columns(dict[str, int]):
    """The positions of the columns that have been read. It takes the place of a brain's schema.

    So only the first use of a column costs anything.
    """

    def __init__(self) -> None:
        self.schema: dict[str, int] = {}

    def __missing__(self, name: str) -> int:
        position = self[name] = self.schema[name]
        return position

    def __len__(self) -> int:
        return len(self.schema)

    def __contains__(self, name: object) -> bool:
        return name in self.schema


class _Results:
    """The entries and columns that have been read from the results of one query."""

    def __init__(self, catalog: Any, found: Restrictions, count: int) -> None:
        self.catalog: bytes = catalog._p_oid
        self.found = found
        self.count = count
        self.rids: set[int] = set()
        self.columns = _Columns()

    def within(self, where: Iterable[Fact], aspects: Iterable[str]) -> set[Fact]:
        audiences: list[bool | str] = [True] if self.found.is_public else [True, False]
        by_reader = audiences.copy()
        by_reader[1:] = self.found.readers or audiences[1:]
        return {
            facts.within(self.catalog, audience, scope, aspect)
            for aspect in aspects
            for scope in where
            for audience in (by_reader if scopes.is_split_by_reader(scope, aspect) else audiences)
        }

    def progress(self) -> int:
        return len(self.rids) + len(self.columns.keys())

    def dependencies(self, *, may_read_more: bool) -> Dependencies:
        aspects = set(map(scopes.aspect_of, self.columns)) - {scopes.PLACE}
        if may_read_more:
            aspects |= scopes.COLUMN_ASPECTS
        by_scope = self.within(self.found.wide_scopes, aspects)
        if len(self.rids) > MAX_ENTRIES or (may_read_more and not self.rids):
            return Dependencies(by_scope)
        named: Iterable[str | None] = [None] if scopes.REVISION in aspects else aspects
        by_entry = {facts.entry(self.catalog, rid, one) for rid in self.rids for one in named}
        # The scopes of a shallow query hold little besides its results, so they are as exact.
        is_as_exact = self.found.is_shallow and len(self.rids) >= self.count
        return Dependencies(by_scope if is_as_exact and len(by_scope) < len(by_entry) else by_entry)


def watch() -> None:
    from plone.app.uuid import utils as uuids
    from Products.CMFPlone.CatalogTool import CatalogTool
    from Products.PluginIndexes.unindex import UnIndex
    from Products.ZCatalog.Catalog import Catalog
    from Products.ZCatalog.ZCatalog import ZCatalog

    around(Catalog, "search")(_search)
    around(Catalog, "instantiate")(_make_brain)
    around(Catalog, "getIndexDataForRID", "getMetadataForRID")(_read_entry)
    around(ZCatalog, "getrid")(_find_path)
    around(UnIndex, "uniqueValues")(_list_values)
    around(CatalogTool, "searchResults")(_search_tool)
    around(CatalogTool, "getCounter")(_count_changes)
    plones = uuids.uuidToPhysicalPath
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("uuidToPhysicalPath") is plones:
            around(module, "uuidToPhysicalPath")(_find_uuid)


def _search(search: Function, catalog: Any, query: Any, *args: Any, **options: Any) -> Any:
    if (current := recording.current()) is None:
        return search(catalog, query, *args, **options)
    sorting = args[0] if args else options.get("sort_index")
    with current.paused():
        brains = search(catalog, query, *args, **options)
        try:
            found, read = _analyse(catalog, query, sorting)
            results = _Results(catalog, found, getattr(brains, "actual_result_count", 0))
            current.add_all(read)
        except TransientError:
            raise
        except Exception as error:
            # The catalog stops at the first part that matches nothing, so later ones can be faulty.
            log.debug("A query is not understood: %r", error)
            results = _of_whole(catalog)
            current.fall_back("a catalog query was not understood")
    current.results.append(results)
    _follow(brains, current, results)
    return brains


def _analyse(catalog: Any, query: Any, sorting: Any) -> tuple[Restrictions, Dependencies]:
    """Most queries come with every page, so the results for those without dates are kept."""
    timeless = {name: part for name, part in query.items() if name != "effectiveRange"}
    key = (id(aq_base(catalog)), catalog._p_oid, catalog._p_serial, repr(timeless), _names(sorting))
    if (analysis := _analyses.get(key)) is None:
        found = restrictions.of(catalog, query)
        analysis = found, _of_query(catalog, _Results(catalog, found, 0), _names(sorting))
        if len(_analyses) >= MAX_ANALYSES:
            _analyses.clear()
        if len(key[3]) <= MAX_KEPT_QUERY and not (found.has_range or analysis[1].deadlines):
            _analyses[key] = analysis
    return analysis


def _names(sorting: Any) -> tuple[str, ...]:
    indexes = [] if sorting is None else sorting if isinstance(sorting, list) else [sorting]
    return tuple(index.getId() for index in indexes)


def _of_query(catalog: Any, results: _Results, sorted_by: Iterable[str]) -> Dependencies:
    """What decides which entries a query matches, and their order."""
    found, now = results.found, time.time()
    read = Dependencies(results.within(found.narrow_scopes, [scopes.PLACE]), phrases=[found.phrase])
    for name in {*found.parts, *sorted_by}:
        index, part = catalog.indexes[name], found.parts.get(name)
        kind, aspect = _kind_of(index), scopes.aspect_of(name)
        if kind is None:
            read.facts.add(facts.ANYTHING)
            read.fallbacks.append(f"a query used an index of the kind {type(index).__name__}")
        elif kind == "GopipIndex":
            read.facts |= _of_order(index, results)
        elif aspect != scopes.PLACE and not (
            name == scopes.TEXT_INDEX and found.narrow_scopes is not found.wide_scopes
        ):
            read.facts |= results.within(found.wide_scopes, [aspect])
        if part and kind in ("DateIndex", "DateRecurringIndex"):
            read.deadlines += deadlines.of(index, part, now)
        elif part and kind == "DateRangeIndex" and name != "effectiveRange":
            read.deadlines.append(now + deadlines.UNKNOWN_RANGE)
    return read


def _kind_of(index: Any) -> str | None:
    """The kind of an index whose entries say all about what it matches, or else `None`."""
    name = type(index).__name__
    return name if name.removesuffix("Index") in _KNOWN_INDEXES else None


def _of_order(index: Any, results: _Results) -> set[Fact]:
    if not results.found.is_shallow:
        # Items of different folders are then compared by the numbers of their positions.
        return {facts.stored(index._p_oid)}
    where = [scopes.under(path, depth) for path, depth in results.found.branches if depth]
    return results.within(where, [scopes.ORDER])


def _of_whole(catalog: Any) -> _Results:
    return _Results(catalog, restrictions.of(catalog, {}), sys.maxsize)


def _follow(brains: Any, current: Recording, results: _Results) -> None:
    """Makes a lazy sequence say which query it belongs to, whenever it makes a brain."""
    attributes = getattr(brains, "__dict__", {})
    if make := attributes.get("_func"):

        def followed(row: Any) -> Any:
            current.reading = results
            try:
                return make(row)
            finally:
                current.reading = None

        brains._func = followed
    elif type(brains).__name__ == "LazyCat":
        for part in attributes.get("_seq", ()):
            _follow(part, current, results)


def _make_brain(make: Function, catalog: Any, record: Any, *args: Any, **options: Any) -> Any:
    brain = make(catalog, record, *args, **options)
    if (current := recording.current()) is None:
        return brain
    if (results := current.reading) is None:
        # No query led to this brain, so any entry might have been read in its place.
        current.add(facts.stored(catalog._p_oid))
        return brain
    results.rids.add(record[0])
    results.columns.schema = brain.__record_schema__
    brain.__schema__ = results.columns
    return brain


def _read_entry(read: Function, catalog: Any, rid: int) -> Any:
    if current := recording.current():
        current.add(facts.entry(catalog._p_oid, int(rid), None))
    return recording.unrecorded(read, catalog, rid)


def _depend_on_place(current: Recording, tool: Any, scope: Fact) -> None:
    for is_public in (True, False):
        current.add(facts.within(tool._catalog._p_oid, is_public, scope, scopes.PLACE))


def _find_path(find: Function, tool: Any, path: Any, default: Any = None) -> Any:
    if (current := recording.current()) and isinstance(path, str):
        _depend_on_place(current, tool, scopes.at(scopes.split(path)))
    return recording.unrecorded(find, tool, path, default)


def _find_uuid(find: Function, uuid: Any) -> Any:
    from plone.app.uuid.utils import _catalog

    current, scope = recording.current(), scopes.having("UID", uuid)
    if current and scope and (tool := _catalog()) is not None:
        _depend_on_place(current, tool, scope)
    return recording.unrecorded(find, uuid)


def _list_values(
    values: Function,
    index: Any,
    name: str | None = None,
    withLengths: int = 0,  # noqa: N803
) -> Iterator[Any]:
    if (current := recording.current()) is None or withLengths:
        return iter(list(values(index, name, withLengths)))
    current.add(facts.keys(index._p_oid))
    with current.paused():
        return iter(list(values(index, name)))


def _search_tool(search: Function, *args: Any, **options: Any) -> Any:
    current = recording.current()
    before = len(current.results) if current else 0
    brains = search(*args, **options)
    if current and len(current.results) == before:
        current.fall_back("a search was answered outside the catalog")
    return brains


def _count_changes(count: Function, tool: Any) -> Any:
    """Code that asks for the counter keeps something until the catalog changes."""
    if current := recording.current():
        # The frame in between is that of the wrapper which `around` makes.
        caller = sys._getframe(2)
        module = caller.f_globals.get("__name__", "")
        is_key = (
            caller.f_back and caller.f_back.f_globals.get("__name__") == "plone.memoize.volatile"
        )
        if not is_key and not module.startswith(_KNOWN_COUNTERS):
            current.fall_back(f"{module} keeps data until the catalog changes")
    return count(tool)
