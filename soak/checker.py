"""Checks every response of the soak, and counts the outcomes and the failures."""

import gzip
import math
import threading
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from soak import sharing
from soak.clients import Reply, Request
from soak.content import ANONYMOUS, MEMBERS, PAGES, page_of, stamp_of

# How many examples are kept of each kind of failure.
MAX_EXAMPLES = 5
MAX_REPLACEMENT_SECONDS = 15
MAX_WAIT_ON_FULL_DISK = 0.5
# The other visitors' pages do not all fit the cache, so a few popular ones may be evicted fairly.
MAX_SHARE_LOST = 0.25


@dataclass
class Checker:
    """The expectations and the results of one run, shared by all threads."""

    # For each page and each member's profile, the newest version whose purge has been acknowledged.
    purged: list[int] = field(default_factory=lambda: [0] * (PAGES + MEMBERS))
    counts: Counter[str] = field(default_factory=Counter)
    failures: Counter[str] = field(default_factory=Counter)
    examples: list[str] = field(default_factory=list)
    # The longest of each kind of wait, in seconds.
    longest: dict[str, float] = field(default_factory=dict)
    # The latest fault, for the examples.
    during: str = "the start"
    _last_kill: float = -math.inf
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def check(
        self, request: Request, least_version: int, reply: Reply, least_profile: int = 0
    ) -> None:
        """Checks a 200 response against what `floors` gave before it was requested."""
        body, user = _decoded(reply), _user_of(request)
        owner = user if user and request.path.startswith(("/forced/", "/mixed/")) else ANONYMOUS
        if user and sharing.is_shared(request.path):
            body, _, signature = body.rpartition(sharing.SIGNATURE)
            self._check_member(request, signature, least_profile, reply)
            owner = sharing.owner_of(request.path, user)
        stamp = stamp_of(body)
        if stamp is None or stamp.path != request.path:
            self.fail("wrong bytes", f"{request} {reply.headers} {reply.body[:120]!r}")
        elif stamp.owner != owner:
            self.fail("someone else's page", f"{request} {stamp} {reply.headers}")
        elif stamp.version < least_version:
            self.fail("purged pages", f"{request} {stamp} after {least_version} {reply.headers}")
        self.count("hits" if "; hit" in reply.headers["cache-status"] else "not hits")

    def _check_member(self, request: Request, signature: bytes, least: int, reply: Reply) -> None:
        name, _, profile = signature.decode(errors="replace").partition(" ")
        if name != _user_of(request) or "private" not in reply.headers["cache-control"]:
            self.fail("someone else's page", f"{request} {signature[:80]!r} {reply.headers}")
        elif int(profile) < least:
            self.fail("purged sessions", f"{request} {profile} after {least} {reply.headers}")
        if "; hit" in reply.headers["cache-status"]:
            self.count("logged-in hits")

    def floors(self, request: Request) -> tuple[int, int]:
        """The oldest versions of the page and of its visitor's profile that may be served now."""
        user = _user_of(request)
        profile = self.purged[sharing.profile_of(user)] if user else 0
        return self.purged[page_of(request.path)], profile

    def check_range(self, what: str, expected: bytes, reply: Reply) -> None:
        if reply.headers[":status"] != "206":
            self.fail("lost requests", f"{what}: {reply.headers}")
        elif reply.body != expected:
            self.fail("wrong bytes", f"{what}: {reply.headers}")

    def check_renewed(self, kind: str, page: str, made: float | None, since: float) -> None:
        """Checks that an expired or purged page was fetched again after `since`."""
        if made is None:
            self.fail("lost requests", page)
        elif made < since:
            self.fail(kind, page)

    def check_kept(self, cause: str, lost: int, popular: int) -> None:
        if lost > popular * MAX_SHARE_LOST:
            self.fail("popular pages pushed out", f"{lost} of {popular}, by {cause}")

    def check_replacement(self, seconds: float) -> None:
        self._note_wait("the longest wait for a stopped server's replacement", seconds)
        if seconds > MAX_REPLACEMENT_SECONDS:
            self.fail("stopped servers not replaced in time", f"no answer for {seconds:.1f} s")

    def check_full_disk(self, waits: list[float | None]) -> None:
        """Each wait is that of a miss whose origin answers at once, or `None` if it failed."""
        slowest = max((wait for wait in waits if wait is not None), default=0)
        self._note_wait(f"the slowest of {len(waits)} misses with the disk full", slowest)
        if slowest >= MAX_WAIT_ON_FULL_DISK:
            self.fail("waits for a full disk", f"a miss took {slowest:.2f} s")
        if failed := waits.count(None):
            self.fail("lost requests", f"{failed} misses with the disk full")

    def check_streams(self, kind: str, opened: int, still_open: int, failed_misses: int) -> None:
        """The server may refuse further streams, but must keep those that it has taken."""
        self.count(f"quiet {kind} opened", opened)
        if not opened:
            self.fail("nothing to judge", f"no {kind} could be opened")
        if still_open < opened:
            self.fail("quiet streams cut off", f"{opened - still_open} of {opened} {kind}")
        if failed_misses:
            self.fail("misses starved by streams", f"{failed_misses}, beside {opened} {kind}")

    def _note_wait(self, what: str, seconds: float) -> None:
        self.longest[what] = max(seconds, self.longest.get(what, 0))

    @contextmanager
    def killing(self) -> Iterator[None]:
        """Excuses lost requests while a process is being killed, or is stopped."""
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
            self.fail("lost requests", what)

    def count(self, what: str, number: int = 1) -> None:
        with self._lock:
            self.counts[what] += number

    def fail(self, kind: str, example: str) -> None:
        with self._lock:
            self.failures[kind] += 1
            if self.failures[kind] <= MAX_EXAMPLES:
                self.examples.append(f"{time.strftime('%T')} {self.during}: {kind}: {example}")


def _user_of(request: Request) -> str:
    return request.headers.get("cookie", "").partition("user=")[2]


def _decoded(reply: Reply) -> bytes:
    try:
        return gzip.decompress(reply.body) if "content-encoding" in reply.headers else reply.body
    except (OSError, EOFError, zlib.error):
        return b""
