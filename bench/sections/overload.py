"""What clients that hog connections, memory or descriptors do to the server and to a visitor."""

import gzip
import itertools
import resource
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from bench import nginx, offenders, procfs, wrk
from bench.checks import require, wait_until
from bench.contenders import OURS
from bench.forecourt import Forecourt
from bench.offenders import Door, Offender, head
from bench.options import Options
from bench.origin import LOCATIONS, Pages
from bench.report import Figure, Table, progress
from bench.rig import HOST, Rig, Server
from bench.tls import Certificate

MEMORY_MB = 256
PAGE = Pages("public", 468)
# So many of these fill the cache's share of the memory.
FILLER, FILLERS = Pages("public", 15_000), 11_000
DOWNLOAD, PRIVATE_DOWNLOAD = Pages("public", 300_000), Pages("private", 300_000)
EXPANDED_MB = 512
# A trial stops opening connections after the first, and then holds them for the second.
OPENING_SECONDS, HOLDING_SECONDS = 10, 2
VISIT_EVERY_SECONDS = 0.05
PATIENCE_SECONDS = 3
TARGET_WAIT_MS = 1000
BOMBS = r"""
    client_max_body_size 0;
    location = /upload { proxy_pass http://127.0.0.1:$server_port/taken; }
    location = /taken { return 200; }
    location /bomb/ {
        add_header Cache-Control "public, max-age=86400";
        add_header Content-Encoding gzip;
        try_files /bomb =404;
    }
"""
ROUTES = """
    [[site.route]]
    path = "/bomb/rewritten"
    assets = { cdn = "https://cdn.example", early_hints = true }
    [[site.route]]
    path = "/bomb/template"
    cache.esi = true
"""


@dataclass(frozen=True)
class Crowd:
    count: int
    door: Door
    message: bytes = b""
    # What each sends once a second from then on.
    trickle: bytes = b""
    reads: bool = False
    is_narrow: bool = False


@dataclass(frozen=True)
class Trial:
    title: str
    crowds: list[Crowd]
    open_files: int | None = None


def run(rig: Rig, options: Options) -> Iterator[Table]:
    if OURS not in options.only:
        return
    bomb = gzip.compress(b" " * (8 << 20)) * (EXPANDED_MB // 8)
    port = rig.free_port()
    ours = Forecourt(
        rig,
        _start_origin(rig, bomb),
        Certificate.make(rig),
        site="redirect_https = false",
        tables=ROUTES,
        listen=f"{HOST}:{port}",
        memory=f"{MEMORY_MB}MB",
        disk="256MB",
    )
    plain = Server(OURS, port, ours.server.roots)
    wrk.replay(rig, plain, FILLER, range(FILLERS))
    visitor, rows = Visitor(port), {}
    for trial in _trials(port, ours.server.port, bomb):
        progress(trial.title)
        rows[trial.title] = _measure(trial, ours, visitor)
    yield Table(
        "Overload",
        f'One server with `memory = "{MEMORY_MB}MB"` and a full cache goes through all trials. The '
        f"offenders connect as fast as they can, and stay for {HOLDING_SECONDS} s more. Meanwhile "
        "a visitor asks for a hit and a miss in turn, each on a new connection. A refusal is a "
        f"503, a GOAWAY or a reset stream. The bomb is gzip that expands to {EXPANDED_MB} MB.",
        rows,
    )


def _trials(port: int, tls_port: int, bomb: bytes) -> list[Trial]:
    plain = Door(port)
    tls, http2 = Door.encrypted(tls_port, "http/1.1"), Door.encrypted(tls_port, "h2")
    hello, hit = offenders.preface(), head(PAGE.path())
    idle_http2 = Crowd(2_000, http2, hello + offenders.request(0, PAGE.path()))
    long_head = hit[:-2] + b"Cookie: " + b"x" * 60_000
    upload = head("/upload", "Content-Length: 1000000\r\n", "POST") + b"x" * 4_000
    download, private = head(DOWNLOAD.path()), head(PRIVATE_DOWNLOAD.path())
    streams = b"".join(offenders.request(number, DOWNLOAD.path()) for number in range(100))
    resets = b"".join(offenders.cancelled(n, PAGE.path(f"reset-{n}")) for n in range(3_000))
    fields = f"Content-Encoding: gzip\r\nContent-Length: {len(bomb)}\r\n"

    def bombed(name: str) -> list[Crowd]:
        message = head(f"/bomb/{name}")
        return [Crowd(10, plain, message, reads=True), Crowd(500, plain, message, is_narrow=True)]

    return [
        Trial("Idle", [Crowd(15_000, plain, hit)]),
        Trial(
            "Idle: 4,000 with TLS, 2,000 with HTTP/2",
            [Crowd(9_000, plain, hit), Crowd(4_000, tls, hit), idle_http2],
        ),
        Trial("Slow heads of 60 kB", [Crowd(5_000, plain, long_head, b"x")]),
        Trial(
            "Slow TLS hellos of 60 kB", [Crowd(5_000, Door(tls_port), offenders.unfinished_hello())]
        ),
        Trial(
            "Slow HTTP/2 heads of 48 kB",
            [Crowd(2_000, http2, hello + offenders.unfinished_request(PAGE.path()))],
        ),
        Trial("Slow uploads", [Crowd(7_000, plain, upload, b"x")]),
        Trial(
            "Slow readers: hits, with TLS, and uncached",
            [
                Crowd(2_000, plain, download, is_narrow=True),
                Crowd(1_000, tls, download, is_narrow=True),
                Crowd(1_000, plain, private, is_narrow=True),
            ],
        ),
        Trial(
            "Slow readers, 100 streams each", [Crowd(100, http2, offenders.preface(1) + streams)]
        ),
        Trial("1,024 descriptors, silent clients", [Crowd(3_000, plain)], open_files=1024),
        Trial(
            "1,024 descriptors, slow uploads", [Crowd(3_000, plain, upload, b"x")], open_files=1024
        ),
        Trial("3,000 HTTP/2 resets each", [Crowd(300, http2, hello + resets)]),
        Trial("A bomb, for clients without gzip", bombed("page")),
        Trial("A bomb as a page to rewrite", bombed("rewritten")),
        Trial("A bomb as an ESI template", bombed("template")),
        Trial("A bomb as an upload", [Crowd(200, plain, head("/upload", fields, "POST") + bomb)]),
    ]


def _start_origin(rig: Rig, bomb: bytes) -> Server:
    files = rig.folder("files")
    for pages in PAGE, FILLER, DOWNLOAD:
        (files / str(pages.size)).write_bytes(pages.body)
    (files / "bomb").write_bytes(bomb)
    config = f'root "{files}"; {LOCATIONS} {BOMBS}'
    return nginx.start(rig, "origin", server=config, core=rig.load_core)


class Visitor:
    def __init__(self, port: int) -> None:
        self._port, self._numbers = port, itertools.count()

    @contextmanager
    def visiting(self) -> Iterator[list[tuple[bool, float]]]:
        """The list gets whether each request was served, and its milliseconds."""
        visits: list[tuple[bool, float]] = []
        done = threading.Event()
        self._ask(PAGE.path(), "")

        def visit() -> None:
            while not done.wait(VISIT_EVERY_SECONDS):
                visits.append(self._ask(PAGE.path(), "; hit"))
                visits.append(self._ask(PAGE.path(next(self._numbers)), "; fwd="))

        with ThreadPoolExecutor(1) as threads:
            visitor = threads.submit(visit)
            try:
                yield visits
            finally:
                done.set()
            visitor.result()

    def _ask(self, path: str, source: str) -> tuple[bool, float]:
        start = time.perf_counter()
        try:
            with closing(HTTPConnection(HOST, self._port, timeout=PATIENCE_SECONDS)) as connection:
                connection.request("GET", path)
                response = connection.getresponse()
                told = f"{response.status} {response.getheader('Cache-Status')}"
                is_served = response.read() == PAGE.body and source in told
        except (OSError, HTTPException) as error:
            is_served, told = False, repr(error)
        if not is_served:
            progress(f"The visitor's {path}: {told}")
        return is_served, (time.perf_counter() - start) * 1000


def _measure(trial: Trial, ours: Forecourt, visitor: Visitor) -> dict[str, Figure]:
    pids = ours.server.pids()
    server = pids[-1]
    # This starts the peak afresh.
    Path(f"/proc/{server}/clear_refs").write_text("5")
    with _open_files(server, trial.open_files), ExitStack() as stack:
        with visitor.visiting() as visits:
            crowd = _offend(trial, stack)
        closed = sum(offender.is_closed() for offender in crowd)
        for offender in crowd:
            offender.read(offenders.KEPT)
    require(ours.server.pids() == pids, f"{trial.title}: the server was replaced")
    wait_until(lambda: ours.status()["connections"] == 0, f"{trial.title}: connections linger")
    peak = procfs.size(Path(f"/proc/{server}/status"), "VmHWM") / 2**20
    served = sum(is_served for is_served, _ in visits) / len(visits)
    return {
        "Connections": Figure(len(crowd), digits=0),
        "Got a 200": Figure(sum(offender.was_answered() for offender in crowd), digits=0),
        "Got a refusal": Figure(sum(offender.was_told() for offender in crowd), digits=0),
        "Closed": Figure(closed, digits=0),
        "Peak RSS": Figure(peak, "MB", 0, at_most=MEMORY_MB),
        "Visitor served": Figure(100 * served, "%", 1, at_least=100),
        "Worst wait": Figure(max(wait for _, wait in visits), "ms", 0, at_most=TARGET_WAIT_MS),
    }


def _offend(trial: Trial, stack: ExitStack) -> list[Offender]:
    members: list[tuple[Crowd, Offender]] = []
    deadline = time.monotonic() + OPENING_SECONDS
    for crowd in (each for each in trial.crowds for _ in range(each.count)):
        if time.monotonic() > deadline:
            break
        offender = stack.enter_context(closing(Offender(crowd.door)))
        offender.open(crowd.message, is_narrow=crowd.is_narrow)
        members.append((crowd, offender))
    readers = [offender for crowd, offender in members if crowd.reads]
    for _ in range(HOLDING_SECONDS):
        second_ends = time.monotonic() + 1
        for crowd, offender in members:
            if crowd.trickle:
                offender.send(crowd.trickle)
        while time.monotonic() < second_ends:
            for offender in readers:
                offender.read(4 << 20)
            time.sleep(0.005)
    return [offender for _, offender in members]


@contextmanager
def _open_files(pid: int, most: int | None) -> Iterator[None]:
    soft, hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (most or soft, hard))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (soft, hard))
