"""The record of what the render on the calling thread has read."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from . import facts
from .facts import Fact
from .objects import UsedObjects
from .ring import Ring

# A page with more facts than this depends on the whole site, so that its tags stay small.
MAX_FACTS = 1000

_recordings: dict[int, "Recording"] = {}


@dataclass
class Dependencies:
    """What a page, or a cached piece of one, depends on."""

    facts: set[Fact] = field(default_factory=set)
    # The times, in Unix seconds, at which it changes although nothing is written.
    deadlines: list[float] = field(default_factory=list)
    # The reasons for which it depends on the whole site.
    fallbacks: list[str] = field(default_factory=list)
    # Its queries, as an operator would describe them.
    phrases: list[str] = field(default_factory=list)
    # The users who would have got something else than the stand-in for whom it was rendered.
    excepted: set[str] = field(default_factory=set)
    # The reasons for which it is not right for the stand-in's class.
    personal: list[str] = field(default_factory=list)
    # The reasons for which it is not kept for any logged-in visitor.
    unstorable: list[str] = field(default_factory=list)

    def add(self, other: "Dependencies") -> None:
        self.facts |= other.facts
        self.deadlines += other.deadlines
        self.fallbacks += other.fallbacks
        self.phrases += other.phrases
        self.excepted |= other.excepted
        self.personal += other.personal
        self.unstorable += other.unstorable


class Results(Protocol):
    """The results of a query, which the render may go on reading until it ends."""

    def progress(self) -> int:
        """A number that grows whenever more of the results is read."""

    def dependencies(self, *, may_read_more: bool) -> Dependencies:
        """What has been read, or with `may_read_more` all columns of the same rows."""


class Recording:
    """What one request has read so far."""

    def __init__(self) -> None:
        self.rings: list[Ring] = []
        self.results: list[Results] = []
        # The results from which a row is being made just now.
        self.reading: Any = None
        self.is_paused = False
        # The pieces of the page that are being made for a cache, innermost last.
        self.pieces: list[Piece] = []
        self.page = Dependencies()
        self.used = UsedObjects()
        # What `pieces` has worked out for this request: about time, and about each item.
        self.era: Hashable = None
        self.fields: dict[bytes, frozenset[str] | None] = {}
        self.interfaces: dict[int, tuple[Any, Any, Any]] = {}

    def add(self, *more: Fact) -> None:
        self.page.facts.update(more)
        for piece in self.pieces:
            piece.read.facts.update(more)

    def add_all(self, more: Dependencies) -> None:
        for read in (self.page, *(piece.read for piece in self.pieces)):
            read.add(more)

    def fall_back(self, reason: str) -> None:
        """Makes the page depend on the whole site."""
        self.add_all(Dependencies({facts.ANYTHING}, fallbacks=[reason]))

    def collect(self) -> None:
        """Adds the objects that were used since the last call. Call it before any is unloaded."""
        if self.is_paused:
            return
        for ring in self.rings:
            if (used := ring.take(self.used.seen)) is None:
                self.fall_back("a page read more objects than Zope's cache holds")
            elif used:
                self.add(*self.used.facts_of(used))
                ring.skip()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leaves out what the block reads. The caller adds more exact facts instead."""
        if self.is_paused:
            yield
            return
        self.collect()
        self.is_paused = True
        try:
            yield
        finally:
            self.is_paused = False
            for ring in self.rings:
                ring.skip()

    def finish(self) -> Dependencies:
        """What the whole page depends on."""
        for results in self.results:
            self.page.add(results.dependencies(may_read_more=False))
        if len(self.page.facts) > MAX_FACTS:
            self.page.facts = {fact for fact in self.page.facts if fact[0] in facts.OF_SESSIONS}
            self.fall_back(f"a page read more than {MAX_FACTS} items")
        return self.page


class Piece:
    """What is read while a piece of a page is made, which a cache in the worker will keep."""

    def __init__(self, recording: Recording, key: object) -> None:
        recording.collect()
        # An object that the page has used before must count for the piece too.
        recording.used.seen = {}
        self.key = key
        self.read = Dependencies()
        self._progress = [results.progress() for results in recording.results]
        recording.pieces.append(self)

    @classmethod
    def end(
        cls, recording: Recording, key: object, *, is_text: bool = False
    ) -> Dependencies | None:
        """What was read since the piece with this key began, or `None` if none did.

        A piece that is not text may hold a query's results, of which later pages can read more.
        """
        piece = next((one for one in reversed(recording.pieces) if one.key == key), None)
        if piece is None:
            return None
        recording.collect()
        # Pieces that began later and have not ended failed with an exception.
        del recording.pieces[recording.pieces.index(piece) :]
        for number, results in enumerate(recording.results):
            if piece._progress[number : number + 1] != [results.progress()]:
                piece.read.add(results.dependencies(may_read_more=not is_text))
        return piece.read


@contextmanager
def recorded(recording: Recording) -> Iterator[None]:
    """Records what the calling thread reads in the block."""
    _recordings[threading.get_ident()] = recording
    try:
        yield
    finally:
        del _recordings[threading.get_ident()]


def current() -> Recording | None:
    """The calling thread's recording, unless there is none or it is paused."""
    recording = _recordings.get(threading.get_ident())
    return None if recording is None or recording.is_paused else recording


def note(more: Dependencies) -> None:
    """Adds to the calling thread's recording, if it has one, even while that is paused."""
    if recording := _recordings.get(threading.get_ident()):
        recording.add_all(more)


def unrecorded(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Calls a function, and leaves out what it reads."""
    if (recording := current()) is None:
        return function(*args, **options)
    with recording.paused():
        return function(*args, **options)
