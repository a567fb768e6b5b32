"""What each answer must be, and the tally of what they were."""

import gzip
import threading
import time
import zlib
from collections import Counter
from dataclasses import dataclass, field

from soak.clients import Ask, Reply
from soak.content import ANONYMOUS, PAGES, page_of, stamp_of

MAX_EXAMPLES = 20


@dataclass
class Judge:
    # For each page, the newest version whose purge has been acknowledged.
    purged: list[int] = field(default_factory=lambda: [0] * PAGES)
    counts: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    examples: list[str] = field(default_factory=list)
    _kills: list[float] = field(default_factory=list)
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

    def note_kill(self) -> None:
        self._kills.append(time.monotonic())

    def lost(self, began: float, what: str) -> None:
        """A request may fail only if a process was killed while it was under way."""
        # The signal takes a moment to arrive.
        if self._kills and self._kills[-1] > began - 1:
            self.count("cut off by kill -9")
        else:
            self.fault("lost requests", what)

    def count(self, what: str, number: int = 1) -> None:
        with self._lock:
            self.counts[what] += number

    def fault(self, kind: str, example: str) -> None:
        with self._lock:
            self.faults[kind] += 1
            if len(self.examples) < MAX_EXAMPLES:
                self.examples.append(f"{time.strftime('%T')} {kind}: {example}")


def _decoded(reply: Reply) -> bytes:
    try:
        return gzip.decompress(reply.body) if "content-encoding" in reply.headers else reply.body
    except (OSError, EOFError, zlib.error):
        return b""
