"""Noticing that a commit takes an item away from the public.

Any listing may quote such an item, and a stale copy would still be served during an outage, so
listings are removed. The catalog decides what they show, so its entry for an item is compared
before and after each change. That covers retracting, deleting, moving and permissions alike.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import transaction


class _Balance(Counter[str]):
    """By item: 1 if this transaction has made it public, and -1 if it has withdrawn it."""

    @classmethod
    def of(cls, txn: Any) -> "_Balance":
        try:
            balance: _Balance = txn.data(cls)
        except KeyError:
            txn.set_data(cls, balance := cls())
        return balance


def any_in(txn: Any) -> bool:
    return any(count < 0 for count in _Balance.of(txn).values())


def watch_catalogs() -> None:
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
    balance = _Balance.of(transaction.get())
    balance.subtract(before)
    balance.update(_public_at(catalog, path))


def _public_at(catalog: Any, path: str) -> list[str]:
    """The item at this path, if it is public. It is named by its UID, which survives a rename."""
    entry = catalog.uids.get(path)
    if entry is None or "Anonymous" not in (_indexed(catalog, "allowedRolesAndUsers", entry) or ()):
        return []
    return [_indexed(catalog, "UID", entry) or path]


def _indexed(catalog: Any, name: str, entry: int) -> Any:
    index = catalog.indexes.get(name)
    return None if index is None else index.getEntryForObject(entry, None)
