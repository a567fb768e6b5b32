"""The objects that a commit is about to write, compared with their stored revisions."""

import io
import pickle
from collections.abc import Iterator
from typing import Any

from Acquisition import aq_base
from persistent import Persistent
from ZODB.utils import z64

# The value of an attribute or an entry that does not exist.
MISSING = object()

# The old and the new value, by name.
Differences = dict[Any, tuple[Any, Any]]


def rewritten(connection: Any) -> Iterator[Any]:
    """The objects that existed before this transaction and are written by it."""
    saved = connection._savepoint_storage
    oids = {obj._p_oid for obj in connection._registered_objects if obj._p_serial != z64}
    oids.update(saved.index if saved is not None else ())
    return (connection.get(oid) for oid in oids if not is_new(connection, oid))


def is_new(connection: Any, oid: bytes) -> bool:
    """Whether this transaction has created the object."""
    saved = connection._savepoint_storage
    if saved is not None and oid in saved.index:
        # The savepoint's list of new objects lacks those that a copy or an import has made.
        return bool(saved.load(oid)[1] == z64)
    return oid in connection._added


def stored_record(connection: Any, obj: Any) -> bytes:
    """The object's record as it was before this transaction."""
    record: bytes = connection._normal_storage.load(obj._p_oid)[0]
    return record


def _stored_state(connection: Any, obj: Any) -> Any:
    return connection._reader.getState(stored_record(connection, obj))


def changed_attributes(connection: Any, obj: Any) -> Differences:
    """The attributes that differ from the stored revision.

    An object whose state is no dictionary, such as a BTree, has one attribute with an empty name.
    """
    obj._p_activate()
    old, new = _stored_state(connection, obj), obj.__getstate__()
    if isinstance(old, dict) and isinstance(new, dict):
        return differences(old, new)
    return differences({"": old}, {"": new})


def changed_entries(connection: Any, mapping: Any) -> Differences | None:
    """The changed entries of a mapping or a BTree. None if they span several records."""
    state = _stored_state(connection, mapping)
    if isinstance(state, tuple) and len(state) > 1:
        return None
    return differences(dict(stored_copy(connection, mapping)), dict(mapping))


def stored_copy(connection: Any, container: Any) -> Any:
    """A copy of a list or a mapping, as it was before this transaction."""
    old = type(container)()
    old.__setstate__(_stored_state(connection, container))
    return old


def differences(old: dict[Any, Any], new: dict[Any, Any]) -> Differences:
    """The values that differ between two dictionaries."""
    pairs = {name: (old.get(name, MISSING), new.get(name, MISSING)) for name in {*old, *new}}
    return {name: pair for name, pair in pairs.items() if not _same(*pair)}


def _same(old: Any, new: Any) -> bool:
    """Whether two values are equal. Many define no equality, so their pickles decide."""
    if old is new or old is MISSING or new is MISSING:
        return old is new
    try:
        return _fingerprint(old) == _fingerprint(new)
    except (pickle.PicklingError, TypeError, ValueError, RecursionError):
        return False


class _Fingerprinter(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, Persistent):
            return id(aq_base(value))
        # Equal sets need not list their members in the same order.
        if type(value) in (set, frozenset):
            return sorted(map(_fingerprint, value))
        return None


def _fingerprint(value: Any) -> bytes:
    output = io.BytesIO()
    pickler = _Fingerprinter(output)
    # Without a memo, equal parts give the same bytes as identical ones.
    pickler.fast = True
    pickler.dump(value)
    return output.getvalue()
