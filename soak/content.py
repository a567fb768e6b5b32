"""Bodies that say whose they are and which version, and that show any wrong byte."""

import hashlib
import random
from dataclasses import dataclass

PAGES = 300
# In memory, as a file for sendfile, and too long for the short cut.
SIZES = (200, 5_000, 40_000, 90_000, 400_000)
ANONYMOUS = "-"
TAGS = 10
# By the first part of a path.
CACHE_CONTROL = {
    "lasting": "max-age=3600",
    # It expires all the time, and is confirmed by 304.
    "brief": "max-age=1, stale-while-revalidate=2",
    # Strangers share it, although the application calls it private, as Plone does.
    "forced": "private",
    # It is shared unless the visitor is logged in.
    "mixed": "max-age=3600",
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
    """`None` if any byte of it is wrong."""
    line, _, text = body.partition(b"\n")
    head, _, checksum = line.rpartition(b" ")
    if checksum != _checksum(head, text).encode():
        return None
    path, owner, version = head.decode().split()
    return Stamp(path, owner, int(version))


def _checksum(head: bytes, text: bytes) -> str:
    return hashlib.sha256(head + text).hexdigest()
