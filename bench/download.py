"""A file too large to hold in memory, and a slow reader for it."""

import hashlib
import random
import time

from bench.checks import require
from bench.client import Client
from bench.origin import Origin, Pages
from bench.rig import Server

BLOCK = 1_000_000
BYTES_PER_SECOND = 100_000_000
PAUSE_EVERY_BYTES = 300_000_000
PAUSE_SECONDS = 1
LONGEST_SECONDS = 300


def publish(origin: Origin, size: int) -> bytes:
    """Gives the origin a body of `size` bytes that never repeats, and returns its checksum."""
    generator, checksum = random.Random(size), hashlib.sha256()
    with (origin.files / str(size)).open("wb") as file:
        for offset in range(0, size, BLOCK):
            block = generator.randbytes(min(BLOCK, size - offset))
            checksum.update(block)
            file.write(block)
    return checksum.digest()


def read_slowly(server: Server, pages: Pages, expected: bytes) -> None:
    checksum, length, start = hashlib.sha256(), 0, time.monotonic()
    with Client(server) as client:
        response = client.send("GET", pages.path())
        while length <= pages.size and (block := response.read(BLOCK)):
            checksum.update(block)
            length += len(block)
            elapsed = time.monotonic() - start
            require(elapsed < LONGEST_SECONDS, f"{server.name} sent only {length:,} B in time")
            due = length / BYTES_PER_SECOND + length // PAUSE_EVERY_BYTES * PAUSE_SECONDS
            time.sleep(max(0, due - elapsed))
    require(length == pages.size, f"{server.name} sent {length:,} B of {pages.size:,}")
    require(checksum.digest() == expected, f"{server.name} sent wrong bytes for {pages.path()}")
