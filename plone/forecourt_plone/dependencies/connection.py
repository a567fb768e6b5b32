"""A ZODB connection that tells the current recording which objects it has used."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ZODB.Connection import Connection

from . import recording
from .ring import MARKER_OID, Ring


class RecordingConnection(Connection):  # type: ignore[misc]
    """Collects what was used before each step that may unload objects."""

    _ring: Ring | None = None
    _recording: recording.Recording | None = None

    def open(self, *args: Any, **options: Any) -> None:
        super().open(*args, **options)
        if current := recording.current():
            if self._ring is None or self._ring.cache is not self._cache:
                self._ring = Ring(self)
            self._ring.skip()
            self._recording = current
            current.rings.append(self._ring)

    def close(self, primary: bool = True) -> None:
        if self._recording and self._ring:
            self._recording.collect()
            self._recording.rings.remove(self._ring)
            self._recording = None
        super().close(primary)

    def setstate(self, obj: Any) -> None:
        if obj._p_oid == MARKER_OID:
            return
        super().setstate(obj)
        if self._recording and self._ring:
            self._ring.loaded.append(obj)

    def unrecorded(self) -> AbstractContextManager[None]:
        """Collects what has been used so far, and leaves out what the block uses."""
        return self._recording.paused() if self._recording else nullcontext()

    def beforeCompletion(self, txn: Any) -> None:  # noqa: N802
        with self.unrecorded():
            super().beforeCompletion(txn)

    def newTransaction(self, *args: Any, **options: Any) -> None:  # noqa: N802
        with self.unrecorded():
            super().newTransaction(*args, **options)

    def cacheGC(self) -> None:  # noqa: N802
        with self.unrecorded():
            super().cacheGC()

    def cacheMinimize(self) -> None:  # noqa: N802
        with self.unrecorded():
            super().cacheMinimize()
