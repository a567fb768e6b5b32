"""Whether `memory` bounds the server, and what a small object costs."""

import time
from collections.abc import Iterator
from pathlib import Path

from bench import download, h2load, peers, procfs, wrk
from bench.checks import require
from bench.forecourt import Forecourt
from bench.options import Options
from bench.origin import Origin, Pages
from bench.report import Figure, Table, progress
from bench.rig import Rig, Server
from bench.servers import CANDIDATES, OURS
from bench.tls import Certificate

LIMIT = "64MB"
LIMIT_BYTES = 64 << 20
TARGET_PERCENT = 115
CRAWLED = Pages("public", 1_000)
CRAWLED_URLS = 1_000_000
DOWNLOAD_BYTES = 1_000_000_000

TIGHT_LIMIT = "32MB"
MIXED = (Pages("public", 50_000), Pages("private", 50_000))
MIXED_SECONDS = 20

SMALL = Pages("public", 100)
SMALL_OBJECTS = 200_000
WARM_UP_OBJECTS = 5_000
TARGET_OBJECT_BYTES = 600
# Long enough for batched writes to reach the disk and free their buffers.
REST_SECONDS = 3


def run(rig: Rig, options: Options) -> Iterator[Table]:
    origin = Origin(rig, CRAWLED, SMALL, *MIXED)
    if OURS in options.only:
        yield _peaks(rig, origin)
        yield _floor(rig, origin)
    yield _object_costs(rig, origin, options)


def _peaks(rig: Rig, origin: Origin) -> Table:
    peaks = {f"Crawl of {CRAWLED_URLS:,} URLs of {CRAWLED.size:,} B": _crawl(rig, origin)}
    checksum = download.publish(origin, DOWNLOAD_BYTES)
    for kind, label in ("public", "cacheable"), ("private", "`no-store`"):
        title = f"{DOWNLOAD_BYTES / 1e9:g} GB to a slow reader, {label}"
        progress(title)
        peaks[title] = _download(rig, origin, Pages(kind, DOWNLOAD_BYTES), checksum)
    return Table(
        f'Peak memory with `memory = "{LIMIT}"`',
        "The highest RSS (VmHWM) of a fresh server. The reader takes "
        f"{download.BYTES_PER_SECOND / 1e6:g} MB/s, with pauses.",
        {
            title: {
                "Peak": Figure(peak / 1e6, "MB"),
                "Of the limit": Figure(100 * peak / LIMIT_BYTES, "%", at_most=TARGET_PERCENT),
            }
            for title, peak in peaks.items()
        },
    )


def _crawl(rig: Rig, origin: Origin) -> int:
    progress(f"Crawl of {CRAWLED_URLS:,} URLs")
    with rig.scope():
        server = Forecourt(rig, origin.server, memory=LIMIT, disk="2GB").server
        # A server that stored nothing would stay within any limit.
        origin.verify(server, CRAWLED, "before", hit=False)
        origin.verify(server, CRAWLED, "before", hit=True)
        with origin.expecting(CRAWLED_URLS, "the crawl"):
            wrk.replay(rig, server, CRAWLED, range(CRAWLED_URLS))
        origin.verify(server, CRAWLED, "after", hit=False)
        return server.peak_rss()


def _download(rig: Rig, origin: Origin, pages: Pages, checksum: bytes) -> int:
    with rig.scope():
        server = Forecourt(rig, origin.server, memory=LIMIT, disk="2GB").server
        with origin.expecting(1, "the download"):
            download.read_slowly(server, pages, checksum)
        return server.peak_rss()


def _floor(rig: Rig, origin: Origin) -> Table:
    """Checks the memory floor that `forecourt status` reports against the real peak."""
    progress("Mixed load over TLS")
    with rig.scope(), rig.with_threads(2):
        ours = Forecourt(rig, origin.server, Certificate.make(rig), memory=TIGHT_LIMIT)
        h2load.mix(rig, ours.server, MIXED, MIXED_SECONDS)
        status = ours.status()
        peak = procfs.size(Path(f"/proc/{status['server_pid']}/status"), "VmHWM")
    floor = status["memory"]["floor"] / 2**20
    return Table(
        f'The floor, with `memory = "{TIGHT_LIMIT}"`',
        f"The server's highest RSS in {MIXED_SECONDS} s of hits, misses and uncacheable pages of "
        f"{MIXED[0].size:,} B, over HTTP/1.1 and 2 with TLS, in gzip, Brotli and Zstandard.",
        {
            "Two threads": {
                "Stated floor": Figure(floor, "MB", 0),
                "Peak": Figure(peak / 2**20, "MB", at_most=floor),
            }
        },
    )


def _object_costs(rig: Rig, origin: Origin, options: Options) -> Table:
    costs = {}
    if OURS in options.only:
        with rig.scope():
            ours = Forecourt(rig, origin.server, memory="1GB")
            cost = _object_cost(rig, ours.server, origin)
            held, stored = ours.cache_status("entries"), WARM_UP_OBJECTS + SMALL_OBJECTS
            require(held == stored, f"forecourt holds {held:,} of {stored:,} objects in memory")
        costs[OURS] = Figure(cost, "B", digits=0, at_most=TARGET_OBJECT_BYTES)
    if "varnish" in options.only:
        with rig.scope():
            cost = _object_cost(rig, peers.varnish(rig, origin.server), origin)
        costs["varnish"] = Figure(cost, "B", digits=0)
    return Table(
        f"The cost of a cached {SMALL.size}-byte object",
        f"Growth in anonymous PSS over {SMALL_OBJECTS:,} objects, all of which are then hits.",
        {CANDIDATES[name].title: {"Each object": cost} for name, cost in costs.items()},
    )


def _object_cost(rig: Rig, server: Server, origin: Origin) -> float:
    progress(f"{SMALL_OBJECTS:,} small objects: {server.name}")

    def memory_after_storing(names: range) -> int:
        with origin.expecting(len(names), f"{server.name}, storing"):
            wrk.replay(rig, server, SMALL, names)
        time.sleep(REST_SECONDS)
        return server.anonymous_pss()

    # Buffers and thread stacks are paid for once, not by each object.
    before = memory_after_storing(range(WARM_UP_OBJECTS))
    names = range(WARM_UP_OBJECTS, WARM_UP_OBJECTS + SMALL_OBJECTS)
    after = memory_after_storing(names)
    with origin.expecting(0, f"{server.name}, reading back"):
        wrk.replay(rig, server, SMALL, names)
    origin.verify(server, SMALL, names[0], hit=True)
    return (after - before) / SMALL_OBJECTS
