"""The origin: an nginx on the load core, whose request counter tells hits from misses."""

import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

from bench import nginx, slow_origin
from bench.checks import require, wait_until
from bench.client import Client
from bench.rig import Rig, Server

PAGE = "page.html"
LOCATIONS = r"""
    location = /requests { stub_status; }
    location ~ ^/public/(\d+)/ {
        add_header Cache-Control "public, max-age=86400";
        try_files /$1 =404;
    }
    location ~ ^/template/(\d+)/ {
        add_header Cache-Control "public, max-age=86400";
        add_header Surrogate-Control 'content="ESI/1.0"';
        try_files /$1 =404;
    }
    location ~ ^/private/(\d+)/ {
        add_header Cache-Control "private, no-store";
        try_files /$1 =404;
    }
    location ~ ^/tagged/(\d+)/(\d+)/ {
        add_header Cache-Control "public, max-age=86400";
        add_header Surrogate-Key "all group-$2";
        try_files /$1 =404;
    }
"""


@dataclass(frozen=True)
class Pages:
    """Any number of URLs with one body. `kind` names one of the origin's locations."""

    kind: str
    size: int

    def path(self, name: object = PAGE) -> str:
        return f"/{self.kind}/{self.size}/{name}"

    @property
    def cacheable(self) -> bool:
        return self.kind != "private"

    @cached_property
    def body(self) -> bytes:
        return random.Random(self.size).randbytes(self.size).hex()[: self.size].encode()

    @property
    def source(self) -> bytes:
        """What the origin sends."""
        return self.body


@dataclass(frozen=True)
class Template(Pages):
    """A page that includes `count` fragments, each after an equal share of its own text."""

    fragment: Pages
    count: int

    @cached_property
    def body(self) -> bytes:
        return (self._share + self.fragment.body) * self.count

    @property
    def source(self) -> bytes:
        include = '<esi:include src="{}"/>'.format
        tags = (include(self.fragment.path(number)).encode() for number in range(self.count))
        return b"".join(self._share + tag for tag in tags)

    @property
    def _share(self) -> bytes:
        # Varnish processes ESI only in a body that begins like XML.
        return b"<p>".ljust(self.size // self.count - self.fragment.size, b"x")


def start_slow_origin(rig: Rig, workers: int, seconds: float) -> Server:
    port = rig.free_port()
    command = [sys.executable, "-I", slow_origin.__file__, *map(str, (port, workers, seconds))]
    return rig.start("origin", command, rig.folder("origin"), port, [rig.load_core])


def document_root(rig: Rig, *served: Pages, names: Iterable[object] = ()) -> Path:
    """Makes a directory with a file for each kind of page, also under each of `names`."""
    root = rig.folder("root")
    for pages, name in product(served, [PAGE, *names]):
        file = root / pages.path(name).lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(pages.body)
    return root


class Origin:
    def __init__(self, rig: Rig, *served: Pages, locations: str = "") -> None:
        """`locations` are extra settings for nginx."""
        self.files = rig.folder("files")
        for pages in served:
            (self.files / str(pages.size)).write_bytes(pages.source)
        config = f'root "{self.files}"; {LOCATIONS} {locations}'
        self.server = nginx.start(rig, "origin", server=config, core=rig.load_core)
        self._readings = 0

    def requests(self) -> int:
        """How many requests have arrived, apart from those that ask for this number."""
        with Client(self.server) as client:
            status = client.send("GET", "/requests").read()
        self._readings += 1
        return int(status.splitlines()[2].split()[2]) - self._readings

    def settle(self) -> None:
        """Waits until the requests that were under way when a load ended have arrived."""
        counts = [-1]

        def steady() -> bool:
            counts.append(self.requests())
            return counts[-3:] == [counts[-1]] * 3

        wait_until(steady, "the origin still gets requests")

    @contextmanager
    def expecting(self, count: int, during: str) -> Iterator[None]:
        before = self.requests()
        yield
        seen = self.requests() - before
        require(seen == count, f"{during}: the origin got {seen:,} requests, not {count:,}")

    def verify(self, server: Server, pages: Pages, name: object = PAGE, *, hit: bool) -> None:
        """Checks the bytes of one page, and where they came from."""
        path = pages.path(name)
        during = f"{server.name}, {'hit' if hit else 'miss'} on {path}"
        with self.expecting(0 if hit else 1, during), Client(server) as client:
            client.expect(path, pages.body)
