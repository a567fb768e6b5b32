"""Tells a worker which tags the commits of the other workers on its machine have purged.

Each commit leaves a small file with its tags, and ZEO names every commit to every client. So a
worker knows when a file is missing, as for a commit on another machine, and then takes it that
everything has changed. It does the same on PostgreSQL, which does not name each commit.
"""

import os
import threading
import zlib
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ZODB.utils import p64, u64

from .tags import VOCABULARY

# A commit's ID chooses its file, so the folder never grows and needs no cleaning.
FILES = 512
MAX_COMMITS = 200


@dataclass
class _Commit:
    tid: bytes
    tags: frozenset[str] | None = None


class Journal:
    """The recent commits of one storage."""

    def __init__(self, folder: Path, storage: str) -> None:
        self._folder = folder
        self._storage = storage
        self._commits: deque[_Commit] = deque(maxlen=MAX_COMMITS)

    def _invalidate(self, tid: bytes, _: Any) -> None:
        """ZODB calls this for each commit, as it does for each of its connections."""
        self._commits.append(_Commit(tid))

    def _invalidateCache(self) -> None:  # noqa: N802
        """ZODB calls this after a lost connection, which `store` notices by itself."""

    def write(self, tid: bytes, tags: Iterable[str]) -> None:
        """Notes the tags that a commit has purged. A failure only makes some renders slower."""
        path = self._path(tid)
        draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            try:
                draft.write_text("\n".join([self._head(tid), *tags, "end"]))
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def has_purged(self, tags: frozenset[str], before: bytes, now: bytes) -> bool:
        """Whether a commit between two snapshots has, or may have, purged one of the tags.

        As in ZODB, a snapshot is named by the first commit that it does not see.
        """
        if before == now:
            return False
        known = self._commits.copy()
        between = [commit for commit in known if before <= commit.tid < now]
        is_cut_off = len(known) == MAX_COMMITS and known[0].tid >= before
        if is_cut_off or not between or between[-1].tid != p64(u64(now) - 1):
            return True
        return any((own := self._read(one)) is None or not own.isdisjoint(tags) for one in between)

    def _read(self, commit: _Commit) -> frozenset[str] | None:
        if commit.tags is None:
            with suppress(OSError, ValueError):
                head, *tags, end = self._path(commit.tid).read_text().split("\n")
                if (head, end) == (self._head(commit.tid), "end"):
                    commit.tags = frozenset(tags)
        return commit.tags

    def _head(self, tid: bytes) -> str:
        return f"{VOCABULARY} {self._storage} {tid.hex()}"

    def _path(self, tid: bytes) -> Path:
        return self._folder / str(zlib.crc32(tid) % FILES)
