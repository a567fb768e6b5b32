"""Records which relations a render asks for, and notes those that a transaction changes."""

from collections.abc import Iterator
from typing import Any

import transaction

from . import facts, recording
from .facts import Fact
from .patching import Function, around
from .transactions import PerTransaction

ENDS = ("from_id", "to_id")


class Changed(set[Fact], PerTransaction):
    """The facts about relations that one transaction changes."""


def watch() -> None:
    from zc.relation.catalog import Catalog

    around(Catalog, "_relData")(_find)
    around(Catalog, "__iter__", "__len__", "getValueTokens")(_read_all)
    around(Catalog, "index_doc", "unindex_doc")(_index)


def _find(find: Function, catalog: Any, query: Any) -> Any:
    if current := recording.current():
        asked = dict(query or {})
        item = next((asked[end] for end in ENDS if isinstance(asked.get(end), int)), None)
        attribute = asked.get("from_attribute")
        current.add(facts.relations(item, attribute if isinstance(attribute, str) else None))
    return find(catalog, query)


def _read_all(read: Function, *args: Any, **options: Any) -> Any:
    if current := recording.current():
        current.add(facts.relations(None, None))
    return read(*args, **options)


def _index(index: Function, catalog: Any, token: Any, *args: Any, **options: Any) -> Any:
    changed = Changed.of(transaction.get())
    changed.update(_of_relation(catalog, token))
    result = index(catalog, token, *args, **options)
    changed.update(_of_relation(catalog, token))
    return result


def _of_relation(catalog: Any, token: Any) -> Iterator[Fact]:
    def indexed(name: str) -> list[Any]:
        return list(catalog._reltoken_name_TO_objtokenset.get((token, name)) or ())

    for item in (None, *(item for end in ENDS for item in indexed(end))):
        for attribute in (None, *indexed("from_attribute")):
            yield facts.relations(item, attribute)
