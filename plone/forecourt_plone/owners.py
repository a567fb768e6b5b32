"""Finding what a stored object is a part of, such as the item that holds a blob.

ZODB's references point only from an owner to its parts. But code reaches a part by way of its
owner, so the owner is among the objects that the connection has used lately. Their stored records
are read, the most recent first, until each part has an owner.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from ZODB.serialize import referencesf

from . import revisions
from .dependencies.ring import MARKER_OID

FIRST_BATCH = 250
MAX_SEARCHED = 20_000
MAX_DEPTH = 64

# A part, the objects through which it is reached, and last its owner.
OwnerChain = list[Any]


def trace(
    connection: Any, parts: list[Any], is_owner: Callable[[Any], bool]
) -> Iterator[tuple[Any, list[OwnerChain]]]:
    """Yields each part with the chains to its nearest owners, or with none if no owner is found."""
    holders: dict[bytes, list[Any]] = defaultdict(list)
    candidates = _candidates(connection, parts)
    batch_size = len(parts) + FIRST_BATCH
    while parts and (batch := list(islice(candidates, batch_size))):
        for holder in batch:
            for oid in referencesf(revisions.stored_record(connection, holder)):
                holders[oid].append(holder)
        unowned = []
        for part in parts:
            if chains := _climb(part, holders, is_owner):
                yield part, chains
            else:
                unowned.append(part)
        parts = unowned
        batch_size *= 2
    for part in parts:
        yield part, []


def _candidates(connection: Any, parts: list[Any]) -> Iterator[Any]:
    """The stored objects that may hold a part. Parts may hold each other, so they come first."""
    recent = [obj for _, obj in connection._cache.lru_items()[-MAX_SEARCHED:]]
    seen = {MARKER_OID}
    for obj in (*parts, *reversed(recent)):
        if obj._p_oid not in seen and not revisions.is_new(connection, obj._p_oid):
            seen.add(obj._p_oid)
            yield obj


def _climb(
    part: Any, holders: dict[bytes, list[Any]], is_owner: Callable[[Any], bool]
) -> list[OwnerChain]:
    chains, seen = [[part]], {part._p_oid}
    while chains and len(chains[0]) <= MAX_DEPTH:
        if complete := [chain for chain in chains if is_owner(chain[-1])]:
            return complete
        longer = []
        for chain in chains:
            for holder in holders.get(chain[-1]._p_oid, ()):
                if holder._p_oid not in seen:
                    seen.add(holder._p_oid)
                    longer.append([*chain, holder])
        chains = longer
    return []
