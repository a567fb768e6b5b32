"""What is known of the request that a thread is serving."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

LOGIN_COOKIE = re.compile(r"(^|;)\s*__ac=(?!\"?deleted)[^;\s]")
LOCKS_AND_LOGINS = {"@lock", "@login", "@login-renew", "@logout", "plone_lock_operations"}

_serving: dict[int, "Visit"] = {}


@dataclass
class Visit:
    method: str
    segments: tuple[str, ...]
    is_proxied: bool
    is_personal: bool
    began: float = field(default_factory=time.monotonic)
    # What was traversed, innermost first. It is valid while the request has its connection.
    parents: list[Any] = field(default_factory=list)
    oids: set[bytes] = field(default_factory=set)
    is_listing: bool = False
    refusal: str | None = None

    @classmethod
    def of(cls, environ: dict[str, Any]) -> "Visit":
        path = environ.get("PATH_INFO", "").encode("latin-1").decode(errors="replace")
        segments = [segment for segment in path.split("/") if segment]
        is_proxied = segments[:1] == ["VirtualHostBase"]
        physical = tuple(
            segment
            for segment in segments[3 if is_proxied else 0 :]
            if segment not in ("VirtualHostRoot", "++api++") and not segment.startswith("_vh_")
        )
        is_personal = bool(
            environ.get("HTTP_AUTHORIZATION")
            or LOGIN_COOKIE.search(environ.get("HTTP_COOKIE", ""))
            or "__ac_name" in unquote(environ.get("QUERY_STRING", ""))
        )
        return cls(environ["REQUEST_METHOD"], physical, is_proxied, is_personal)

    @property
    def path(self) -> str:
        return ("/" + "/".join(self.segments))[:300]

    @property
    def only_reads(self) -> bool:
        return self.method in ("GET", "HEAD", "OPTIONS")

    @property
    def manages_portlets(self) -> bool:
        """Hiding, ordering and blocking them sends no event, and some of it is done by GET."""
        views = (segment for segment in self.segments if segment.startswith(("@@", "++")))
        return any("portlet" in view and "manage-" not in view for view in views)

    @property
    def is_lock_or_login(self) -> bool:
        names = {segment.removeprefix("@@") for segment in self.segments}
        return self.method in ("LOCK", "UNLOCK") or bool(names & LOCKS_AND_LOGINS)


def steers(segment: str) -> bool:
    """Whether it changes the root or the address that virtual hosting has set."""
    return segment in ("..", "VirtualHostBase", "VirtualHostRoot") or segment.startswith("_vh_")


@contextmanager
def serving(visit: Visit) -> Iterator[None]:
    _serving[threading.get_ident()] = visit
    try:
        yield
    finally:
        del _serving[threading.get_ident()]


def current() -> Visit | None:
    return _serving.get(threading.get_ident())


def in_thread(thread: int) -> Visit | None:
    return _serving.get(thread)
