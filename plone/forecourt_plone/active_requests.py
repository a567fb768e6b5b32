"""The request that each thread is serving, for the code that tags responses and reports commits."""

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

_serving: dict[int, "ActiveRequest"] = {}


@dataclass
class ActiveRequest:
    """What is known about one request while Zope serves it."""

    method: str
    segments: tuple[str, ...]
    is_proxied: bool
    is_personal: bool
    began: float = field(default_factory=time.monotonic)
    # The traversed objects, innermost first. They are valid while the request has its connection.
    parents: list[Any] = field(default_factory=list)
    # The OIDs of the traversed objects, and of all that hold them.
    oids: set[bytes] = field(default_factory=set)
    # Zope has authenticated a user. `is_personal` is also set by a credential that is wrong.
    is_logged_in: bool = False
    has_written: bool = False
    has_failed: bool = False
    # Zope has found a resource, an image or a download to send.
    is_file: bool = False
    refusal: str | None = None
    # The visitor's `logged_in.sessions.Session`, if Forecourt would like to share the answer.
    session: Any = None
    # The `logged_in.stand_in.StandIn` for whom the page is rendered in the visitor's place.
    stand_in: Any = None
    # The ID of the user whom the request has logged out.
    logged_out: str | None = None

    @classmethod
    def of(cls, environ: dict[str, Any]) -> "ActiveRequest":
        """Reads a request's method, physical path and credentials from its WSGI environment."""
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
    def is_lock_or_login(self) -> bool:
        names = {segment.removeprefix("@@") for segment in self.segments}
        return self.method in ("LOCK", "UNLOCK") or bool(names & LOCKS_AND_LOGINS)


def alters_virtual_host(segment: str) -> bool:
    """Whether a path segment changes the root or the address that virtual hosting has set."""
    return segment in ("..", "VirtualHostBase", "VirtualHostRoot") or segment.startswith("_vh_")


@contextmanager
def serving(active: ActiveRequest) -> Iterator[None]:
    """Registers the request as the calling thread's for the duration of the block."""
    _serving[threading.get_ident()] = active
    try:
        yield
    finally:
        del _serving[threading.get_ident()]


def current() -> ActiveRequest | None:
    """The request that the calling thread is serving, if any."""
    return _serving.get(threading.get_ident())


def cause() -> str:
    """What the calling thread is doing, for the list of recent purges."""
    active = current()
    if active is None:
        return "a script"
    # The rest of such a path is a secret.
    return f"{active.method} {''.join(active.path.partition('passwordreset')[:2])}"


def in_thread(thread: int) -> ActiveRequest | None:
    """The request that another thread is serving, if any."""
    return _serving.get(thread)
