"""The pages of the soak. Each body states its path, owner and version, and has a checksum."""

import hashlib
import random
from dataclasses import dataclass

PAGES = 300
MEMBERS = 20
# These sizes cover bodies in memory, files for sendfile, and those too long for the fast path.
SIZES = (200, 5_000, 40_000, 90_000, 400_000)
ANONYMOUS = "-"
TAGS = 10
# Each kind of page, by the first segment of its path.
CACHE_CONTROL = {
    "lasting": "max-age=3600",
    # This kind keeps expiring, and is revalidated with a 304.
    "brief": "max-age=1, stale-while-revalidate=2",
    # Anonymous visitors share this kind, although the application marks it private, as Plone does.
    "forced": "private",
    # This kind is shared unless the visitor is logged in.
    "mixed": "max-age=3600",
    # Logged-in visitors share this kind with their team.
    "shared": "max-age=3600",
}
KINDS = list(CACHE_CONTROL)


@dataclass(frozen=True)
class Stamp:
    path: str
    owner: str
    version: int

    def body(self) -> bytes:
        head = f"{self.path} {self.owner} {self.version}"
        size = SIZES[page_of(self.path) % len(SIZES)]
        text = random.Random(head).randbytes(size // 2).hex().encode()
        return f"{head} {_checksum(head.encode(), text)}\n".encode() + text


def page_of(path: str) -> int:
    return int(path.rpartition("/")[2])


def stamp_of(body: bytes) -> Stamp | None:
    """Reads a body's stamp. Returns `None` if any byte of the body is wrong."""
    line, _, text = body.partition(b"\n")
    head, _, checksum = line.rpartition(b" ")
    if checksum != _checksum(head, text).encode():
        return None
    path, owner, version = head.decode().split()
    return Stamp(path, owner, int(version))


def _checksum(head: bytes, text: bytes) -> str:
    return hashlib.sha256(head + text).hexdigest()
