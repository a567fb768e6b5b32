"""The cost of a small hit under realistic kinds of traffic, and the slowest requests' latency."""

import subprocess
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from bench import watcher, wrk
from bench.checks import require
from bench.compare import Case, Result, method, run_case, tabulate
from bench.options import Options
from bench.origin import Origin, Pages, document_root
from bench.report import Figure, Table
from bench.rig import HOST, Rig, Server
from bench.servers import OURS, start_caches, start_h2o

PAGES = Pages("public", 468)
# What Chromium sends for a link within a site that has analytics.
BROWSER = (
    "Connection: keep-alive",
    'sec-ch-ua: "Chromium";v="140", "Not=A?Brand";v="24", "Google Chrome";v="140"',
    "sec-ch-ua-mobile: ?0",
    'sec-ch-ua-platform: "Windows"',
    "Upgrade-Insecure-Requests: 1",
    "User-Agent: Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/140.0.0.0 Safari/537.36",
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,"
    "image/apng,*/*;q=0.8,application/signed-exchange;v=b3;q=0.7",
    "Sec-Fetch-Site: same-origin",
    "Sec-Fetch-Mode: navigate",
    "Sec-Fetch-User: ?1",
    "Sec-Fetch-Dest: document",
    "Referer: https://example.org/news/",
    "Accept-Encoding: gzip, deflate, br, zstd",
    "Accept-Language: en-GB,en;q=0.9,de;q=0.8",
    "Cookie: _ga=GA1.1.1234567890.1700000000; _ga_ABCDE12345=GS1.1.1700000000.3.1.1700000060.0.0.0",
)


@dataclass(frozen=True)
class Shape:
    title: str
    headers: tuple[str, ...] = ()
    urls: int = 0
    threads: int = 1


CASES = {
    "bare": Shape("Bare request"),
    "browser": Shape("A browser's headers", BROWSER),
    "many-urls": Shape("10,000 URLs", urls=10_000),
    "connections": Shape("A connection each", ("Connection: close",)),
    "two-threads": Shape("Two threads", threads=2),
}


class ShapedLoad:
    description = wrk.Load.description

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        # A server that compresses the page sends less of it.
        self._sizes: dict[Server, int] = {}
        self.p99: dict[Server, list[float]] = defaultdict(list)

    def verify(self, server: Server, pages: Pages) -> None:
        command = [
            *("curl", "--disable", "--silent", "--show-error", "--noproxy", "*", "--compressed"),
            *(word for line in ("Accept-Encoding:", *self._shape.headers) for word in ("-H", line)),
            *("--write-out", "%{stderr}%{size_download}"),
            f"http://{HOST}:{server.port}{pages.path()}",
        ]
        run = subprocess.run(command, capture_output=True, timeout=30)
        require(run.stdout == pages.body, f"{server.name}: wrong body: {run.stderr!r}")
        self._sizes[server] = int(run.stderr)

    def run(self, server: Server, pages: Pages, seconds: int) -> int:
        if self._shape.urls:
            totals = wrk.roam(server, pages, self._shape.urls, seconds)
        else:
            size = self._sizes[server]
            totals = wrk.summary(server, pages.path(), size, seconds, self._shape.headers)
        self.p99[server].append(totals["p99"] / 1000)
        return totals["requests"]


def run(rig: Rig, options: Options) -> Iterator[Table]:
    origin, results = Origin(rig, PAGES), []
    waits: dict[str, dict[str, Figure]] = defaultdict(dict)
    for shape in options.cases_of(CASES):
        load = ShapedLoad(shape)
        with rig.scope(), rig.with_threads(shape.threads):
            results.append(_try(rig, shape, load, origin, options))
        for each in results[-1].running.values():
            rounds = load.p99[each.server][-options.rounds :]
            waits[each.title][shape.title] = Figure(median(rounds), "ms", 2, samples=rounds)

    note = (
        f"{method(wrk.Load(), options)} {watcher.REMARK} The browser accepts compression, which "
        "only we give it. With two threads, each server has both cores, and shares one with wrk."
    )
    yield from tabulate("CPU per 468 B hit, by kind of traffic", results, note)
    note = "In the same rounds. wrk asks as fast as it is answered, so each server is at its limit."
    yield Table("The 99th percentile of the wait", note, dict(waits))


def _try(rig: Rig, shape: Shape, load: ShapedLoad, origin: Origin, options: Options) -> Result:
    names = range(shape.urls)
    running = start_caches(rig, options.chosen(OURS, "nginx", "haproxy"), origin.server)
    for each in running.values() if names else ():
        wrk.replay(rig, each.server, PAGES, names)
    running |= start_h2o(rig, options.only, document_root(rig, PAGES, names=names))
    return run_case(Case(shape.title, PAGES), running, load, origin, options)
