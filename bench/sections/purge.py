"""How fast a purge is among many entries, and what many purges do to hits."""

import time
from collections.abc import Iterator
from itertools import cycle
from statistics import median

from bench import wrk
from bench.checks import require
from bench.client import Client
from bench.forecourt import Forecourt
from bench.meter import cpu_per_request
from bench.options import Options
from bench.origin import Origin, Pages
from bench.report import Figure, Table, progress
from bench.rig import Rig, Server
from bench.servers import OURS

PAGES = Pages("tagged", 100)
TARGET_MS = 20
LONGEST_PURGING_SECONDS = 600

# A group is both a folder and a tag. Each step has its own, so the purges spare the measured hits.
GROUP_SIZE = 50
GROUPS = range(20_000)
HIT_GROUPS = GROUPS[:2_000]
TIMED_GROUPS = GROUPS[2_000:2_020]
MIXED_GROUPS = GROUPS[10_000:]


def run(rig: Rig, options: Options) -> Iterator[Table]:
    if OURS not in options.only:
        return
    origin = Origin(rig, PAGES)
    ours = Forecourt(rig, origin.server, memory="2GB")
    server, entries = ours.server, len(GROUPS) * GROUP_SIZE

    progress(f"Storing {entries:,} tagged pages")
    with origin.expecting(entries, "storing"):
        wrk.replay(rig, server, PAGES, _names(GROUPS))
    held = ours.cache_status("entries")
    require(held == entries, f"forecourt holds {held:,} of {entries:,} entries in memory")

    times = [_timed_tag_purge(server, origin, group) for group in TIMED_GROUPS]
    origin.verify(server, PAGES, f"{TIMED_GROUPS.stop}/0", hit=True)
    yield Table(
        f"Tag purges among {entries:,} entries",
        f"Time until `PURGE` is answered, for {len(times)} tags of {GROUP_SIZE} entries each.",
        {
            "Median": {"Time": Figure(median(times), "ms", 2, at_most=TARGET_MS, samples=times)},
            "Worst": {"Time": Figure(max(times), "ms", 2, at_most=TARGET_MS)},
        },
    )
    yield _hits_around_purges(rig, ours, origin, options.rounds)


def _names(groups: range) -> Iterator[str]:
    return (f"{group}/{page}" for group in groups for page in range(GROUP_SIZE))


def _timed_tag_purge(server: Server, origin: Origin, group: int) -> float:
    origin.verify(server, PAGES, f"{group}/0", hit=True)
    with Client(server) as client:
        start = time.perf_counter()
        _purge_tag(client, group)
        elapsed = time.perf_counter() - start
    origin.verify(server, PAGES, f"{group}/0", hit=False)
    return elapsed * 1000


def _hits_around_purges(rig: Rig, ours: Forecourt, origin: Origin, rounds: int) -> Table:
    server = ours.server

    def load() -> int:
        return wrk.replay(rig, server, PAGES, _names(HIT_GROUPS))

    def measure(passes: int) -> dict[str, Figure]:
        pending = ours.cache_status("purges_pending")
        costs = [cpu_per_request(server, origin, load, hits=True) for _ in range(passes)]
        origin.verify(server, PAGES, f"{HIT_GROUPS[0]}/0", hit=True)
        return {
            "CPU per hit": Figure(median(costs), "µs", samples=costs),
            "Purges pending at the start": Figure(pending, digits=0),
        }

    rows = {"Before": measure(rounds)}
    progress(f"Sending {len(MIXED_GROUPS):,} purges")
    _mixed_purges(server, origin)
    # An entry is tested against newer purges only once, so a median would hide that cost.
    rows["After, first pass"] = measure(1)
    rows["After, later passes"] = measure(rounds)
    return Table(
        f"Hits before and after {len(MIXED_GROUPS):,} purges",
        "The purges are by URL, tag and prefix in turn. A pass requests "
        f"{len(HIT_GROUPS) * GROUP_SIZE:,} other URLs once each. Background work counts too.",
        rows,
    )


def _mixed_purges(server: Server, origin: Origin) -> None:
    kinds = (_purge_url, _purge_tag, _purge_prefix)
    deadline = time.monotonic() + LONGEST_PURGING_SECONDS
    with Client(server) as client:
        for group, purge in zip(MIXED_GROUPS, cycle(kinds)):
            require(time.monotonic() < deadline, "the purges take too long")
            purge(client, group)
    for group in (*MIXED_GROUPS[: len(kinds)], *MIXED_GROUPS[-len(kinds) :]):
        origin.verify(server, PAGES, f"{group}/0", hit=False)


def _purge_url(client: Client, group: int) -> None:
    client.send("PURGE", PAGES.path(f"{group}/0")).read()


def _purge_tag(client: Client, group: int) -> None:
    client.send("PURGE", "/", {"Surrogate-Key": f"group-{group}"}).read()


def _purge_prefix(client: Client, group: int) -> None:
    client.send("PURGE", PAGES.path(f"{group}/.*"), {"X-Purge-Method": "regex"}).read()
