"""What each answer must be, and the tally of what they were."""

import gzip
import math
import threading
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from soak.clients import Ask, Reply
from soak.content import ANONYMOUS, PAGES, page_of, stamp_of

# Of each kind
MAX_EXAMPLES = 5
MAX_REPLACEMENT_SECONDS = 15
MAX_WAIT_ON_FULL_DISK = 0.5
# The other visitors' pages do not all fit the cache, so a few popular ones may be evicted fairly.
MAX_SHARE_LOST = 0.25


@dataclass
class Judge:
    # For each page, the newest version whose purge has been acknowledged.
    purged: list[int] = field(default_factory=lambda: [0] * PAGES)
    counts: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    examples: list[str] = field(default_factory=list)
    # The longest of each kind of wait, in seconds.
    longest: dict[str, float] = field(default_factory=dict)
    # The latest fault, for the examples.
    during: str = "the start"
    _last_kill: float = -math.inf
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def check(self, ask: Ask, least_version: int, reply: Reply) -> None:
        """For a 200. `least_version` is what `purged` had before the request was sent."""
        stamp = stamp_of(_decoded(reply))
        user = ask.headers.get("cookie", "").partition("user=")[2]
        owner = user if user and ask.path.startswith(("/forced/", "/mixed/")) else ANONYMOUS
        if stamp is None or stamp.path != ask.path:
            self.fault("wrong bytes", f"{ask} {reply.headers} {reply.body[:120]!r}")
        elif stamp.owner != owner:
            self.fault("someone else's page", f"{ask} {stamp} {reply.headers}")
        elif stamp.version < least_version:
            self.fault("purged pages", f"{ask} {stamp} after {least_version} {reply.headers}")
        self.count("hits" if "; hit" in reply.headers["cache-status"] else "not hits")

    def floor(self, ask: Ask) -> int:
        return self.purged[page_of(ask.path)]

    def check_range(self, what: str, expected: bytes, reply: Reply) -> None:
        if reply.headers[":status"] != "206":
            self.fault("lost requests", f"{what}: {reply.headers}")
        elif reply.body != expected:
            self.fault("wrong bytes", f"{what}: {reply.headers}")

    def check_renewed(self, kind: str, page: str, made: float | None, since: float) -> None:
        """For a page that has expired or been purged. Its copy must be younger than `since`."""
        if made is None:
            self.fault("lost requests", page)
        elif made < since:
            self.fault(kind, page)

    def check_kept(self, cause: str, lost: int, popular: int) -> None:
        if lost > popular * MAX_SHARE_LOST:
            self.fault("popular pages pushed out", f"{lost} of {popular}, by {cause}")

    def check_replacement(self, seconds: float) -> None:
        self._note_wait("the longest wait for a stopped server's replacement", seconds)
        if seconds > MAX_REPLACEMENT_SECONDS:
            self.fault("stopped servers not replaced in time", f"no answer for {seconds:.1f} s")

    def check_full_disk(self, waits: list[float | None]) -> None:
        """Each wait is that of a miss whose origin answers at once, or `None` if it failed."""
        slowest = max((wait for wait in waits if wait is not None), default=0)
        self._note_wait(f"the slowest of {len(waits)} misses with the disk full", slowest)
        if slowest >= MAX_WAIT_ON_FULL_DISK:
            self.fault("waits for a full disk", f"a miss took {slowest:.2f} s")
        if failed := waits.count(None):
            self.fault("lost requests", f"{failed} misses with the disk full")

    def check_streams(self, kind: str, opened: int, still_open: int, failed_misses: int) -> None:
        """The server may refuse further streams, but must keep those that it has taken."""
        self.count(f"quiet {kind} opened", opened)
        if not opened:
            self.fault("nothing to judge", f"no {kind} could be opened")
        if still_open < opened:
            self.fault("quiet streams cut off", f"{opened - still_open} of {opened} {kind}")
        if failed_misses:
            self.fault("misses starved by streams", f"{failed_misses}, beside {opened} {kind}")

    def _note_wait(self, what: str, seconds: float) -> None:
        self.longest[what] = max(seconds, self.longest.get(what, 0))

    @contextmanager
    def killing(self) -> Iterator[None]:
        """For as long as a process is being killed, or is stopped."""
        self._last_kill = math.inf
        try:
            yield
        finally:
            self._last_kill = time.monotonic()

    def lost(self, began: float, what: str) -> None:
        """A request may fail only if a process was killed or stopped while it was under way."""
        # The signal takes a moment to arrive.
        if self._last_kill > began - 1:
            self.count("cut off by a kill or a stop")
        else:
            self.fault("lost requests", what)

    def count(self, what: str, number: int = 1) -> None:
        with self._lock:
            self.counts[what] += number

    def fault(self, kind: str, example: str) -> None:
        with self._lock:
            self.faults[kind] += 1
            if self.faults[kind] <= MAX_EXAMPLES:
                self.examples.append(f"{time.strftime('%T')} {self.during}: {kind}: {example}")


def _decoded(reply: Reply) -> bytes:
    try:
        return gzip.decompress(reply.body) if "content-encoding" in reply.headers else reply.body
    except (OSError, EOFError, zlib.error):
        return b""
