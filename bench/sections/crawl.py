"""Who gets their pages while a crawl from thousands of addresses is under way."""

import asyncio
import json
import random
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from bench import peers, slow_origin
from bench.checks import require
from bench.crawl_clients import Browser, Visit, address
from bench.forecourt import Forecourt
from bench.options import Options
from bench.origin import start_slow_origin
from bench.report import Figure, Table, progress
from bench.rig import HOST, Rig, Server
from bench.servers import OURS

WORKERS, PAGE_SECONDS = 2, 0.05
CRAWL_RATE, ADDRESSES = 300, 4_500
CRAWLERS_PATIENCE, VISITORS_PATIENCE = 10, 3
LEAD_SECONDS, MAX_SECONDS = 3, 30
VISITS_PER_SECOND, CHROMIUM_VISITS_PER_SECOND = 3, 1.5
EDITORS = 5
IN_TIME_SECONDS, TARGET_PERCENT, TARGET_ONSET_SECONDS = 1.5, 95, 2
# If the load generator falls further behind, its times say nothing about the server.
MAX_LAG_SECONDS = 1
NGINX_RATE = "5r/s"

EDITOR, STALE = "Editors", "With a stale copy"
NO_SCRIPT, CHROMIUM = "First visit, no JavaScript", "First visit, Chromium"


@dataclass(frozen=True)
class Crawl:
    title: str
    forges_login: bool = False
    is_faithful: bool = False


@dataclass(frozen=True)
class Candidate:
    program: str
    title: str
    start: Callable[[Rig, Server], Server]
    # Who must be served in a crawl that keeps no cookies, and in one that does.
    targets: tuple[set[str], set[str]] = (set(), set())


def _forecourt(site: str) -> Callable[[Rig, Server], Server]:
    return lambda rig, origin: Forecourt(rig, origin, max_active=WORKERS, site=site).server


CRAWLS = [
    Crawl("keeps no cookies"),
    Crawl("forges a login", forges_login=True),
    Crawl("keeps cookies and follows redirects", is_faithful=True),
]
CANDIDATES = [
    Candidate(OURS, "Forecourt, no setting", _forecourt(""), ({EDITOR, STALE}, {EDITOR, STALE})),
    Candidate(
        OURS,
        "Forecourt, `challenge`",
        _forecourt("challenge = true"),
        ({EDITOR, STALE, NO_SCRIPT}, {EDITOR, STALE, CHROMIUM}),
    ),
    Candidate(
        "nginx",
        "nginx, `limit_req`",
        lambda rig, origin: peers.nginx_limited(rig, origin, NGINX_RATE),
    ),
    Candidate(
        "haproxy",
        "HAProxy, priority rule",
        lambda rig, origin: peers.haproxy_capped(rig, origin, WORKERS, slow_origin.COOKIE),
    ),
]


def run(rig: Rig, options: Options) -> Iterator[Table]:
    seconds = min(2 * options.rounds * options.seconds, MAX_SECONDS)
    note = (
        f"The origin has {WORKERS} workers that take {PAGE_SECONDS * 1000:.0f} ms a page. The "
        f"crawl asks for {CRAWL_RATE} new URLs a second from {ADDRESSES:,} addresses, with a "
        f"browser's headers, and gives each up after {CRAWLERS_PATIENCE} s. From {LEAD_SECONDS} s "
        f"into it, each kind of visitor asks for {VISITS_PER_SECOND} uncached pages a second "
        f"(Chromium, one at a time, for up to {CHROMIUM_VISITS_PER_SECOND}) for {seconds} s. "
        f"The figures are the share of them that arrived within {IN_TIME_SECONDS} s."
    )
    for crawl in CRAWLS:
        rows = {}
        for candidate in (each for each in CANDIDATES if each.program in options.only):
            progress(f"{candidate.title}, in a crawl that {crawl.title}")
            with rig.scope():
                server = candidate.start(rig, start_slow_origin(rig, WORKERS, PAGE_SECONDS))
                figures = asyncio.run(_measure(rig, server, crawl, candidate, seconds))
            rows[candidate.title] = figures
        yield Table(f"A crawl that {crawl.title}", note, rows)


async def _measure(
    rig: Rig, server: Server, crawl: Crawl, candidate: Candidate, seconds: int
) -> dict[str, Figure]:
    count = seconds * VISITS_PER_SECOND
    editors = [Browser(address(2, number)) for number in range(EDITORS)]
    await _prepare(server, editors, count)
    plans = {
        EDITOR: [(editors[n % EDITORS], f"/edit/{n}") for n in range(count)],
        STALE: [(Browser(address(3, n)), f"/brief/{n}") for n in range(count)],
        NO_SCRIPT: [(Browser(address(4, n), reads_pages=True), f"/new/{n}") for n in range(count)],
    }
    async with AsyncExitStack() as stack:
        chromium = await _start_chromium(rig, server, seconds, stack) if crawl.is_faithful else None
        start = time.monotonic()
        lags: list[float] = []
        length = LEAD_SECONDS + seconds + IN_TIME_SECONDS
        requests = _start_crawl(server, crawl, start, length, lags)
        await asyncio.sleep(LEAD_SECONDS)
        visits = {who: asyncio.create_task(_visit(server, who, plans[who])) for who in plans}
        if chromium:
            visits[CHROMIUM] = asyncio.create_task(_visit_in_chromium(chromium))
        results = {who: await visit for who, visit in visits.items()}
        ended = [request.result() for request in requests if request.done()]
        for request in requests:
            request.cancel()

    require(max(lags) <= MAX_LAG_SECONDS, f"the crawl fell {max(lags):.1f} s behind its pace")
    targets = candidate.targets[crawl.is_faithful]
    figures = {who: _in_time(results[who], is_target=who in targets) for who in results}
    if moments := [visit.challenged_at for visit in ended if visit.challenged_at]:
        figures["First challenge"] = Figure(min(moments) - start, "s", at_most=TARGET_ONSET_SECONDS)
    return figures


async def _prepare(server: Server, editors: list[Browser], pages: int) -> None:
    """Logs the editors in and has the pages cached, all of which must work without a challenge."""
    visits = []
    for editor in editors:
        visits.append(await editor.visit(server, "/login", VISITORS_PATIENCE, "POST"))
        visits.append(await editor.visit(server, "/edit", VISITORS_PATIENCE))
    readers = [Browser(address(5, number)) for number in range(pages)]
    for number, reader in enumerate(readers):
        visits.append(await reader.visit(server, f"/brief/{number}", VISITORS_PATIENCE))
    require(all(visit.got_page for visit in visits), f"{server.name} fails without a crawl")
    is_left_alone = not any(visit.challenged_at for visit in visits) and not any(
        reader.cookies for reader in readers
    )
    require(is_left_alone, f"{server.name} sends a challenge or a cookie without a crawl")


def _start_crawl(
    server: Server, crawl: Crawl, start: float, seconds: float, lags: list[float]
) -> list[asyncio.Task[Visit]]:
    """Starts the crawl's requests. `lags` gains the seconds by which each was sent late."""
    crawlers = [Browser(address(1, number), crawl.is_faithful) for number in range(ADDRESSES)]
    for number, crawler in enumerate(crawlers if crawl.forges_login else []):
        crawler.cookies[slow_origin.COOKIE] = f"{number:032x}"

    async def ask(number: int) -> Visit:
        moment = start + number / CRAWL_RATE
        await asyncio.sleep(moment - time.monotonic())
        lags.append(time.monotonic() - moment)
        crawler = crawlers[number % ADDRESSES]
        return await crawler.visit(server, f"/search?q={number}", CRAWLERS_PATIENCE)

    return [asyncio.create_task(ask(number)) for number in range(int(seconds * CRAWL_RATE))]


async def _visit(server: Server, seed: str, plan: list[tuple[Browser, str]]) -> list[Visit]:
    """Visits at random moments, which depend neither on the answers nor on the workers' rhythm."""
    jitter = random.Random(seed)

    async def visit(number: int, browser: Browser, path: str) -> Visit:
        await asyncio.sleep((number + jitter.random()) / VISITS_PER_SECOND)
        return await browser.visit(server, path, VISITORS_PATIENCE)

    return await asyncio.gather(*(visit(number, *each) for number, each in enumerate(plan)))


async def _start_chromium(
    rig: Rig, server: Server, seconds: int, stack: AsyncExitStack
) -> asyncio.subprocess.Process:
    """It may use both cores, so that it does not slow the crawl down."""
    process = await asyncio.create_subprocess_exec(
        *("taskset", "-c", ",".join(map(str, rig.cores))),
        *("node", str(Path(__file__).parent.parent / "first_visits.mjs")),
        f"http://{HOST}:{server.port}",
        *map(str, (CHROMIUM_VISITS_PER_SECOND, seconds, VISITORS_PATIENCE)),
        slow_origin.TEXT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )

    async def stop() -> None:
        if process.returncode is None:
            process.terminate()
        await process.wait()

    stack.push_async_callback(stop)
    ready = process.stdout and await process.stdout.readline()
    require(ready == b"ready\n", "Chromium did not start")
    return process


async def _visit_in_chromium(process: asyncio.subprocess.Process) -> list[Visit]:
    output, _ = await process.communicate(b"\n")
    require(process.returncode == 0, "the visits in Chromium failed")
    return [Visit(time or VISITORS_PATIENCE, time is not None) for time in json.loads(output)]


def _in_time(visits: list[Visit], *, is_target: bool) -> Figure:
    share = sum(each.got_page and each.seconds <= IN_TIME_SECONDS for each in visits) / len(visits)
    times = [visit.seconds for visit in visits]
    return Figure(100 * share, "%", 0, TARGET_PERCENT if is_target else None, samples=times)
