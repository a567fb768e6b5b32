"""Finds the stored objects that a connection has used since some moment, at almost no cost.

A connection's cache keeps its objects in a ring, and moves one to the recent end whenever it is
used. We keep a marker in that ring, so whatever follows the marker has been used since. The cache
can only list the whole ring, which takes milliseconds when it is full. So we follow the ring's
pointers ourselves.
"""

import ctypes
import threading
from collections.abc import Container
from typing import Any

from persistent import Persistent

MARKER_OID = b"\xff" * 8

# Another thread holds this while it empties all caches, which frees the objects in their rings.
lock = threading.Lock()


class _Links(ctypes.Structure):
    _fields_ = (("previous", ctypes.c_size_t), ("next", ctypes.c_size_t))


class _Object(ctypes.Structure):
    """The layout of `cPersistentObject`, in `persistent/cPersistence.h`."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        ("jar_oid_and_cache", ctypes.c_size_t * 3),
        ("links", _Links),
        ("serial", ctypes.c_char * 8),
        ("state_and_size", ctypes.c_uint),
    )


# False with the pure Python build of `persistent`, and with a release that has another layout.
_IS_LAYOUT_KNOWN = Persistent.__basicsize__ == ctypes.sizeof(_Object)
_WORD = ctypes.sizeof(ctypes.c_size_t)
_LINKS = _Object.links.offset
# `_NEXT[address // _WORD]` reads `next` from the links at that address.
_NEXT = ctypes.cast(_Links.next.offset, ctypes.POINTER(ctypes.c_size_t))
# Two views of one buffer, through which many addresses become objects at once.
_BATCH = 256
_ADDRESSES = (ctypes.c_size_t * _BATCH)()
_OBJECTS = (ctypes.py_object * _BATCH).from_buffer(_ADDRESSES)


class _Marker(Persistent):  # type: ignore[misc]
    touch = None


class Ring:
    """The marker in one connection's cache."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.marker = _Marker()
        self.marker._p_jar, self.marker._p_oid = connection, MARKER_OID
        self.cache = connection._cache
        self.cache[MARKER_OID] = self.marker
        # The objects that were loaded since the last look. Code that visits many objects unloads
        # each again, which takes it out of the ring.
        self.loaded: list[Any] = []

    def skip(self) -> None:
        """Forgets what has been used so far."""
        self.loaded.clear()
        _ = self.marker.touch

    def take(self, known: Container[int]) -> list[Any] | None:
        """The objects used since the last call, or `None` if the cache has dropped some.

        Those whose `id` is known may be left out.
        """
        with lock:
            is_dropped = self.marker._p_changed is None
            used = None if is_dropped else self._after_marker(known) + self.loaded
        self.skip()
        return used

    def _after_marker(self, known: Container[int]) -> list[Any]:
        if not _IS_LAYOUT_KNOWN:
            every = [obj for _, obj in self.cache.lru_items()]
            return every[[obj._p_oid for obj in every].index(MARKER_OID) + 1 :]
        # This is sound because the ring holds a reference to each object in it. Only this thread
        # takes objects out of the ring, or another one that holds the lock.
        home = id(self.cache) + object.__basicsize__
        addresses, links = [], _NEXT[(id(self.marker) + _LINKS) // _WORD]
        while links != home:
            if links - _LINKS not in known:
                addresses.append(links - _LINKS)
            links = _NEXT[links // _WORD]
        objects = []
        for start in range(0, len(addresses), _BATCH):
            batch = addresses[start : start + _BATCH]
            _ADDRESSES[: len(batch)] = batch
            objects += _OBJECTS[: len(batch)]
        return objects
