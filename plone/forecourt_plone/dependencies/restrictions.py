"""Works out which scopes hold everything that a catalog query could match."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from . import scopes
from .facts import Fact
from .scopes import Path

# A query for more values than this is taken not to restrict that index.
MAX_VALUES = 40
MAX_TYPES = 12
MAX_READERS = 8

# A path, and how many levels under it a query reaches. Depth 0 is the path itself.
Branch = tuple[Path, int | None]


@dataclass
class Restrictions:
    """What a query restricts."""

    # The parsed parts of the query, by the name of their index.
    parts: dict[str, Any]
    branches: list[Branch]
    # Scopes that together hold every match, so that no entry can come or go unnoticed.
    narrow_scopes: list[Fact] = field(default_factory=list)
    # The same without the scopes of words, which are purged only when entries come, go or change
    # their text. These notice a change to a column or a sort key.
    wide_scopes: list[Fact] = field(default_factory=list)
    phrase: str = ""

    @property
    def is_public(self) -> bool:
        """Whether the query matches only what anonymous visitors may see."""
        return _values(self.parts.get("allowedRolesAndUsers")) == ["Anonymous"]

    @property
    def readers(self) -> list[str]:
        """The roles, groups and users whose items the query matches. Empty means anybody's."""
        names = set(_values(self.parts.get("allowedRolesAndUsers"))) - {"Anonymous"}
        return list(names) if len(names) <= MAX_READERS and not names & scopes.STAFF_ROLES else []

    @property
    def has_range(self) -> bool:
        return any(part.get("range") or part.get("usage") for part in self.parts.values())

    @property
    def is_shallow(self) -> bool:
        return all(depth is not None and depth <= scopes.MAX_DEPTH for _, depth in self.branches)


def of(catalog: Any, query: dict[str, Any]) -> Restrictions:
    from Products.ZCatalog.query import IndexQuery

    parts = {}
    for name in query.keys() & catalog.indexes.keys():
        index = catalog.indexes[name]
        options, operators = getattr(index, "query_options", ()), getattr(index, "operators", ())
        operator = getattr(index, "useOperator", "or")
        parts[name] = IndexQuery(query, name, options, operators or ("or", "and"), operator)
    found = Restrictions(parts, _branches(parts.get("path")) or [((), None)])
    types = _values(parts.get("portal_type"))
    by_path = list(_path_scopes(found.branches, _sorts(parts, types, len(found.branches))))
    found.wide_scopes, found.phrase = by_path, _describe(found.branches, types)
    wanted: tuple[str, ...] = scopes.IDENTIFIERS
    if not found.is_shallow:
        wanted += tuple(
            name for name in scopes.CATEGORIES if name != "object_provides" or not types
        )
    for name in wanted:
        values = _values(parts.get(name))
        by_value = [scope for value in values if (scope := scopes.having(name, value))]
        if values and len(by_value) == len(values):
            found.wide_scopes, found.phrase = by_value, f"items with the {name} {values[0]}"
            if name == "object_provides":
                found.phrase = f"items of the kind {values[0].rpartition('.')[2]}"
            break
    found.narrow_scopes = found.wide_scopes
    if scopes.TEXT_INDEX in parts and (words := _words(catalog, parts[scopes.TEXT_INDEX])):
        found.narrow_scopes = [scopes.MANY_WORDS, *map(scopes.with_word, words)]
        found.phrase = f"items with the word {words[0]}"
    return found


def _values(part: Any) -> list[str]:
    """The values of which a match must have one, or none if the part says something else."""
    if part is None or part.get("range") or part.get("usage") or len(part.keys) > MAX_VALUES:
        return []
    return list(part.keys) if all(isinstance(key, str) for key in part.keys) else []


def _branches(part: Any) -> list[Branch]:
    """Follows `ExtendedPathIndex.search`."""
    if part is None or part.get("level", 0) != 0:
        return []
    depth, start = int(part.get("depth", -1)), int(part.get("navtree_start", 0))
    branches: list[Branch] = []
    for path in map(scopes.split, _values(part)):
        ancestors = [path[:length] for length in range(len(path) + 1)]
        if not part.get("navtree") and depth in (0, 1):
            branches.append((path, depth))
        elif not part.get("navtree"):
            branches += [(path, 0), (path, depth if depth > 0 else None)]
        elif depth in (-1, 0, 1):
            branches += [(ancestor, abs(depth)) for ancestor in ancestors[start:]]
        elif depth > 1 and start <= 1:
            branches += [*((ancestor, 1) for ancestor in ancestors), (path, depth)]
        else:
            return []
    return branches


def _sorts(parts: dict[str, Any], types: list[str], branches: int) -> list[str]:
    def demands(name: str, wanted: bool) -> bool:
        return name in parts and list(parts[name].keys) == [wanted]

    in_navigation = demands("is_default_page", False) and demands("exclude_from_nav", False)
    if in_navigation and demands("is_folderish", True):
        return [scopes.NAVIGATION_FOLDERS]
    if types and len(types) <= (MAX_TYPES if branches <= 2 else 2):
        return [scopes.of_type(name, in_navigation=in_navigation) for name in types]
    return [scopes.PAGES if types and scopes.ATTACHMENTS.isdisjoint(types) else scopes.ANY_TYPE]


def _path_scopes(branches: list[Branch], sorts: list[str]) -> Iterator[Fact]:
    for path, depth in branches:
        if depth == 0:
            yield scopes.at(path)
        else:
            yield from (scopes.under(path, depth, sort) for sort in sorts)


def _words(catalog: Any, part: Any) -> list[str]:
    """Words of which every match has one, or none if there are no such words."""
    from Products.ZCTextIndex.QueryParser import QueryParser

    if not hasattr(index := catalog.getIndex(scopes.TEXT_INDEX), "getLexicon"):
        return []
    lexicon = index.getLexicon()

    def required(node: Any) -> list[str]:
        kind, value = node.nodeType(), node.getValue()
        if kind == "AND":
            return min(filter(None, map(required, value)), key=len, default=[])
        if kind == "OR":
            alternatives = list(map(required, value))
            return [word for words in alternatives for word in words] if all(alternatives) else []
        if kind == "GLOB":
            beginning = value.replace("?", "*").partition("*")[0]
            return [beginning] if len(beginning) >= scopes.WORD_LENGTH else []
        if kind == "NOT":
            return []
        words = [value] if isinstance(value, str) else list(value)
        for step in lexicon._pipeline:
            words = getattr(step, "process_post_glob", step.process)(words)
        return words

    text = " ".join(part.keys)
    words = required(QueryParser(lexicon).parseQuery(text)) if text else []
    return words if len(words) <= MAX_VALUES else []


def _describe(branches: list[Branch], types: list[str]) -> str:
    path, depth = branches[-1]
    what, where = " or ".join(types) if 0 < len(types) <= 2 else "items", "/" + "/".join(path)
    if len(branches) > 2:
        return f"the siblings of {where} and of its folders"
    if depth is None:
        return f"{what} under {where}" if path else f"{what} anywhere"
    return f"{what} {('at', 'in')[depth] if depth <= 1 else f'up to {depth} levels under'} {where}"
