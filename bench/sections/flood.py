"""What a flood of uncached URLs does to a logged-in visitor."""

import asyncio
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median

from bench import peers, slow_origin
from bench.checks import require
from bench.client import Client
from bench.forecourt import Forecourt
from bench.options import Options
from bench.origin import start_slow_origin
from bench.report import Figure, Table, progress
from bench.rig import HOST, Rig, Server
from bench.servers import OURS

WORKERS = 2
PAGE_SECONDS = 0.05
OVERLOAD = 10
FLOOD_RATE = OVERLOAD * WORKERS / PAGE_SECONDS
VISITS_PER_SECOND = 4
# Long enough to fill a queue of 1,000.
LEAD_SECONDS = 3
# This bounds the connections that we hold open against a proxy whose queue has no limit.
MAX_SECONDS = 15
TIMEOUT_SECONDS = 60
TARGET_RATIO = 3

Start = Callable[[Rig, Server], Server]
CANDIDATES: list[tuple[str, str, Start]] = [
    (OURS, OURS, lambda rig, origin: Forecourt(rig, origin, max_active=WORKERS).server),
    ("haproxy", "haproxy", lambda rig, origin: peers.haproxy_capped(rig, origin, WORKERS)),
    (
        "haproxy",
        "haproxy, with a priority rule",
        lambda rig, origin: peers.haproxy_capped(rig, origin, WORKERS, slow_origin.COOKIE),
    ),
]


@dataclass(frozen=True)
class Visit:
    milliseconds: float
    got_page: bool


def run(rig: Rig, options: Options) -> Iterator[Table]:
    seconds = min(options.rounds * options.seconds, MAX_SECONDS)
    rows = {}
    for program, name, start in CANDIDATES:
        if program in options.only:
            progress(f"Flooding {name}")
            with rig.scope():
                rows[name] = _measure(rig, start, seconds, is_ours=program == OURS)
    yield Table(
        "A logged-in visitor during a flood",
        f"The origin has {WORKERS} workers that take {PAGE_SECONDS * 1000:.0f} ms a page, and each "
        f"proxy is capped at {WORKERS}. The flood asks for {FLOOD_RATE:.0f} new URLs a second, "
        f"{OVERLOAD} times that capacity. From {LEAD_SECONDS} s into it, the visitor asks "
        f"{VISITS_PER_SECOND} times a second for {seconds} s. Refusals are timed too.",
        rows,
    )


def _measure(rig: Rig, start: Start, seconds: int, *, is_ours: bool) -> dict[str, Figure]:
    origin = start_slow_origin(rig, WORKERS, PAGE_SECONDS)
    server = start(rig, origin)
    with Client(server) as client:
        session = str(client.send("POST", "/login").getheader("Set-Cookie")).split(";")[0]
    cookie = f"Cookie: {session}\r\n"
    quiet = asyncio.run(_visit(server, cookie, seconds))
    require(all(visit.got_page for visit in quiet), f"{server.name} fails without a flood")
    flooded, peak = asyncio.run(_visit_in_flood(server, origin, cookie, seconds))
    require(peak == WORKERS, f"{server.name} sent {peak} requests at once, not {WORKERS}")
    before, during = _median(quiet), _median(flooded)
    served = sum(visit.got_page for visit in flooded) / len(flooded)
    return {
        "Median, quiet": before,
        "Median, flooded": during,
        "Ratio": Figure(during.value / before.value, at_most=TARGET_RATIO if is_ours else None),
        "Worst, flooded": Figure(max(during.samples), "ms", 0),
        "Got the page": Figure(100 * served, "%", 0, at_least=100 if is_ours else None),
    }


def _median(visits: list[Visit]) -> Figure:
    times = [visit.milliseconds for visit in visits]
    return Figure(median(times), "ms", 0, samples=times)


async def _visit_in_flood(
    server: Server, origin: Server, cookie: str, seconds: int
) -> tuple[list[Visit], int]:
    """Returns the visits, and the origin's peak concurrency before the flood's clients leave."""
    start, total = time.monotonic(), LEAD_SECONDS + seconds
    flood = [
        asyncio.create_task(_ask(server, f"/flood/{number}", "", start + number / FLOOD_RATE))
        for number in range(int(total * FLOOD_RATE))
    ]
    await asyncio.sleep(LEAD_SECONDS)
    visits = await _visit(server, cookie, seconds)
    with Client(origin) as client:
        peak = int(client.send("GET", "/peak").read())
    errors = [task.exception() for task in flood if task.done() and task.exception()]
    require(not errors, f"{server.name}: {len(errors)} requests of the flood failed: {errors[:1]}")
    return visits, peak


async def _visit(server: Server, cookie: str, seconds: int) -> list[Visit]:
    """Visits at random moments, which depend neither on the answers nor on the workers' rhythm."""
    start, jitter = time.monotonic(), random.Random(1)
    moments = (
        start + (number + jitter.random()) / VISITS_PER_SECOND
        for number in range(seconds * VISITS_PER_SECOND)
    )
    return await asyncio.gather(*(_ask(server, "/edit", cookie, moment) for moment in moments))


async def _ask(server: Server, path: str, fields: str, moment: float) -> Visit:
    await asyncio.sleep(moment - time.monotonic())
    start = time.perf_counter()
    async with asyncio.timeout(TIMEOUT_SECONDS):
        reader, writer = await asyncio.open_connection(HOST, server.port)
        try:
            request = f"GET {path} HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\n{fields}\r\n"
            writer.write(request.encode())
            response = await reader.read()
        finally:
            writer.close()
    got_page = response.startswith(b"HTTP/1.1 200") and response.endswith(slow_origin.PAGE)
    return Visit((time.perf_counter() - start) * 1000, got_page)
