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

from bench import greedy, nginx, procfs, wrk
from bench.checks import require, wait_until
from bench.forecourt import Forecourt
from bench.greedy import Endpoint, GreedyClient, head
from bench.options import Options
from bench.origin import LOCATIONS, Pages
from bench.report import Figure, Table, progress
from bench.rig import HOST, Rig, Server
from bench.servers import OURS
from bench.tls import Certificate

MEMORY_MB = 256
PAGE = Pages("public", 468)
# So many of these fill the cache's share of the memory.
FILLER, FILLERS = Pages("public", 15_000), 11_000
DOWNLOAD, PRIVATE_DOWNLOAD = Pages("public", 300_000), Pages("private", 300_000)
EXPANDED_MB = 512
# A scenario opens connections for at most the first time, and holds them for the second.
OPENING_SECONDS, HOLDING_SECONDS = 10, 2
VISIT_EVERY_SECONDS = 0.05
TIMEOUT_SECONDS = 3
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
class Clients:
    """A number of greedy clients that all behave alike."""

    count: int
    endpoint: Endpoint
    message: bytes = b""
    # What each client sends once a second after its first message.
    trickle: bytes = b""
    reads: bool = False
    is_slow: bool = False


@dataclass(frozen=True)
class Scenario:
    title: str
    groups: list[Clients]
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
    for scenario in _scenarios(port, ours.server.port, bomb):
        progress(scenario.title)
        rows[scenario.title] = _measure(scenario, ours, visitor)
    yield Table(
        "Overload",
        f'One server with `memory = "{MEMORY_MB}MB"` and a full cache goes through all trials. The '
        f"offenders connect as fast as they can, and stay for {HOLDING_SECONDS} s more. Meanwhile "
        "a visitor asks for a hit and a miss in turn, each on a new connection. A refusal is a "
        f"503, a GOAWAY or a reset stream. The bomb is gzip that expands to {EXPANDED_MB} MB.",
        rows,
    )


def _scenarios(port: int, tls_port: int, bomb: bytes) -> list[Scenario]:
    plain = Endpoint(port)
    tls, http2 = Endpoint.encrypted(tls_port, "http/1.1"), Endpoint.encrypted(tls_port, "h2")
    hello, hit = greedy.preface(), head(PAGE.path())
    idle_http2 = Clients(2_000, http2, hello + greedy.request(0, PAGE.path()))
    long_head = hit[:-2] + b"Cookie: " + b"x" * 60_000
    upload = head("/upload", "Content-Length: 1000000\r\n", "POST") + b"x" * 4_000
    download, private = head(DOWNLOAD.path()), head(PRIVATE_DOWNLOAD.path())
    streams = b"".join(greedy.request(number, DOWNLOAD.path()) for number in range(100))
    resets = b"".join(greedy.cancelled(n, PAGE.path(f"reset-{n}")) for n in range(3_000))
    fields = f"Content-Encoding: gzip\r\nContent-Length: {len(bomb)}\r\n"

    def bombed(name: str) -> list[Clients]:
        message = head(f"/bomb/{name}")
        return [Clients(10, plain, message, reads=True), Clients(500, plain, message, is_slow=True)]

    return [
        Scenario("Idle", [Clients(15_000, plain, hit)]),
        Scenario(
            "Idle: 4,000 with TLS, 2,000 with HTTP/2",
            [Clients(9_000, plain, hit), Clients(4_000, tls, hit), idle_http2],
        ),
        Scenario("Slow heads of 60 kB", [Clients(5_000, plain, long_head, b"x")]),
        Scenario(
            "Slow TLS hellos of 60 kB",
            [Clients(5_000, Endpoint(tls_port), greedy.unfinished_hello())],
        ),
        Scenario(
            "Slow HTTP/2 heads of 48 kB",
            [Clients(2_000, http2, hello + greedy.unfinished_request(PAGE.path()))],
        ),
        Scenario("Slow uploads", [Clients(7_000, plain, upload, b"x")]),
        Scenario(
            "Slow readers: hits, with TLS, and uncached",
            [
                Clients(2_000, plain, download, is_slow=True),
                Clients(1_000, tls, download, is_slow=True),
                Clients(1_000, plain, private, is_slow=True),
            ],
        ),
        Scenario(
            "Slow readers, 100 streams each", [Clients(100, http2, greedy.preface(1) + streams)]
        ),
        Scenario("1,024 descriptors, silent clients", [Clients(3_000, plain)], open_files=1024),
        Scenario(
            "1,024 descriptors, slow uploads",
            [Clients(3_000, plain, upload, b"x")],
            open_files=1024,
        ),
        Scenario("3,000 HTTP/2 resets each", [Clients(300, http2, hello + resets)]),
        Scenario("A bomb, for clients without gzip", bombed("page")),
        Scenario("A bomb as a page to rewrite", bombed("rewritten")),
        Scenario("A bomb as an ESI template", bombed("template")),
        Scenario(
            "A bomb as an upload", [Clients(200, plain, head("/upload", fields, "POST") + bomb)]
        ),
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
        """Visits in the background. The list gains each request's success and milliseconds."""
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
            with closing(HTTPConnection(HOST, self._port, timeout=TIMEOUT_SECONDS)) as connection:
                connection.request("GET", path)
                response = connection.getresponse()
                told = f"{response.status} {response.getheader('Cache-Status')}"
                is_served = response.read() == PAGE.body and source in told
        except (OSError, HTTPException) as error:
            is_served, told = False, repr(error)
        if not is_served:
            progress(f"The visitor's {path}: {told}")
        return is_served, (time.perf_counter() - start) * 1000


def _measure(scenario: Scenario, ours: Forecourt, visitor: Visitor) -> dict[str, Figure]:
    pids = ours.server.pids()
    server = pids[-1]
    # This resets the peak RSS.
    Path(f"/proc/{server}/clear_refs").write_text("5")
    with _open_files(server, scenario.open_files), ExitStack() as stack:
        with visitor.visiting() as visits:
            clients = _open_clients(scenario, stack)
        closed = sum(client.is_closed() for client in clients)
        for client in clients:
            client.read(greedy.KEPT)
    require(ours.server.pids() == pids, f"{scenario.title}: the server was replaced")
    wait_until(lambda: ours.status()["connections"] == 0, f"{scenario.title}: connections linger")
    peak = procfs.size(Path(f"/proc/{server}/status"), "VmHWM") / 2**20
    served = sum(is_served for is_served, _ in visits) / len(visits)
    return {
        "Connections": Figure(len(clients), digits=0),
        "Got a 200": Figure(sum(client.was_answered() for client in clients), digits=0),
        "Got a refusal": Figure(sum(client.was_refused() for client in clients), digits=0),
        "Closed": Figure(closed, digits=0),
        "Peak RSS": Figure(peak, "MB", 0, at_most=MEMORY_MB),
        "Visitor served": Figure(100 * served, "%", 1, at_least=100),
        "Worst wait": Figure(max(wait for _, wait in visits), "ms", 0, at_most=TARGET_WAIT_MS),
    }


def _open_clients(scenario: Scenario, stack: ExitStack) -> list[GreedyClient]:
    members: list[tuple[Clients, GreedyClient]] = []
    deadline = time.monotonic() + OPENING_SECONDS
    for group in (each for each in scenario.groups for _ in range(each.count)):
        if time.monotonic() > deadline:
            break
        client = stack.enter_context(closing(GreedyClient(group.endpoint)))
        client.open(group.message, is_slow=group.is_slow)
        members.append((group, client))
    readers = [client for group, client in members if group.reads]
    for _ in range(HOLDING_SECONDS):
        second_ends = time.monotonic() + 1
        for group, client in members:
            if group.trickle:
                client.send(group.trickle)
        while time.monotonic() < second_ends:
            for client in readers:
                client.read(4 << 20)
            time.sleep(0.005)
    return [client for _, client in members]


@contextmanager
def _open_files(pid: int, most: int | None) -> Iterator[None]:
    soft, hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (most or soft, hard))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (soft, hard))
