"""Detects that a commit takes an item away from the public.

Any listing may quote such an item, and a stale copy would still be served during an outage, so
listings are removed. The catalog decides what they show, so its entry for an item is compared
before and after each change. That covers retracting, deleting, moving and permissions alike.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import transaction


class _VisibilityChanges(Counter[str]):
    """For each item, 1 if the transaction made it public, and -1 if it withdrew it."""

    @classmethod
    def of(cls, txn: Any) -> "_VisibilityChanges":
        try:
            counts: _VisibilityChanges = txn.data(cls)
        except KeyError:
            txn.set_data(cls, counts := cls())
        return counts


def any_in(txn: Any) -> bool:
    """Whether a transaction withdraws any item."""
    return any(count < 0 for count in _VisibilityChanges.of(txn).values())


def watch_catalogs() -> None:
    """Patches ZCatalog, so that every change to an entry is compared."""
    from Products.ZCatalog.Catalog import Catalog

    index, unindex = Catalog.catalogObject, Catalog.uncatalogObject

    # Callers may name the arguments, so they keep ZCatalog's names. Its `uid` is the item's path.
    def watched_index(catalog: Any, object: Any, uid: str, *args: Any, **options: Any) -> Any:
        with _comparing(catalog, uid):
            return index(catalog, object, uid, *args, **options)

    def watched_unindex(catalog: Any, uid: str) -> Any:
        with _comparing(catalog, uid):
            return unindex(catalog, uid)

    Catalog.catalogObject, Catalog.uncatalogObject = watched_index, watched_unindex


@contextmanager
def _comparing(catalog: Any, path: str) -> Iterator[None]:
    before = _public_at(catalog, path)
    yield
    counts = _VisibilityChanges.of(transaction.get())
    counts.subtract(before)
    counts.update(_public_at(catalog, path))


def _public_at(catalog: Any, path: str) -> list[str]:
    """The item at this path, if it is public. It is named by its UID, which survives a rename."""
    entry = catalog.uids.get(path)
    if entry is None or "Anonymous" not in (_indexed(catalog, "allowedRolesAndUsers", entry) or ()):
        return []
    return [_indexed(catalog, "UID", entry) or path]


def _indexed(catalog: Any, name: str, entry: int) -> Any:
    index = catalog.indexes.get(name)
    return None if index is None else index.getEntryForObject(entry, None)
