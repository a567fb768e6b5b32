"""What a real Plone gains: cached pages, a second worker, shared memory, and a quick return."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from bench import plone, wrk
from bench.options import Options
from bench.plone import VIRTUAL_ROOT, Cluster, Headers
from bench.report import Figure, Table, progress
from bench.rig import HOST, Rig
from bench.servers import OURS

EDITORS = 8
# A round of Zope's pages is this many times as long as one of hits, to hold enough of them.
LONGER = 6
MAX_ROUNDS = 3
WARMING_SECONDS = 4
REQUESTS_EACH = 200
JSON = {"Accept": "application/json"}

Row = dict[str, Figure]


def run(rig: Rig, options: Options) -> Iterator[Table]:
    if OURS not in options.only:
        return
    instance, rows = plone.install(rig), {}
    for measure in _anonymous, _logged_in, _memory:
        rows.update(measure(rig, instance, options))
    yield Table(
        "Plone",
        "The front page of a new site. Anonymous: Zope and Forecourt each on one core, with the "
        f"load on the other; bare Zope renders every page. Logged in: {EDITORS} sessions, with "
        f"both cores for all. Memory: PSS with the preloader, after {REQUESTS_EACH} requests for "
        "each worker (pages, search and REST, half of them logged in).",
        rows,
    )


def _anonymous(rig: Rig, instance: Path, options: Options) -> dict[str, Row]:
    progress("Plone: anonymous pages, and a killed worker")
    with rig.scope():
        cluster = Cluster(rig, instance, "workers = 1", [rig.server_core])
        zope, visitors = cluster.bare_worker(rig.server_core), [dict[str, str]()] * 2
        plone.rate(zope, f"{VIRTUAL_ROOT}/", visitors, WARMING_SECONDS)
        size = len(plone.page(cluster.server, "/", {"Host": f"{HOST}:{cluster.server.port}"}))
        bare, cached = [], []
        for _ in range(min(options.rounds, MAX_ROUNDS)):
            bare.append(plone.rate(zope, f"{VIRTUAL_ROOT}/", visitors, LONGER * options.seconds))
            cached.append(wrk.count(cluster.server, "/", size, options.seconds) / options.seconds)
        waits = [
            _return_after_kill(cluster, number) for number in range(min(options.rounds, MAX_ROUNDS))
        ]
    return {
        "Anonymous: bare Zope, and through Forecourt": _compared(bare, cached, "/s", at_least=1000),
        "From killing the only worker to its next page, worst": {
            "After": Figure(max(waits), "s", 2, at_most=3, samples=waits)
        },
    }


def _return_after_kill(cluster: Cluster, number: int) -> float:
    worker, start = cluster.workers()[0], time.monotonic()
    plone.kill(worker)
    plone.page(cluster.server, f"/?uncached={number}", {})
    return time.monotonic() - start


def _logged_in(rig: Rig, instance: Path, options: Options) -> dict[str, Row]:
    rates = []
    for workers in 1, 2:
        progress(f"Plone: logged-in pages on {workers} of 2 workers")
        with rig.scope():
            cluster = Cluster(rig, instance, f"workers = {workers}", rig.cores)
            editors, seconds = cluster.log_in(EDITORS), LONGER * options.seconds
            plone.rate(cluster.server, "/", editors, WARMING_SECONDS)
            rounds = range(min(options.rounds, MAX_ROUNDS))
            rates.append([plone.rate(cluster.server, "/", editors, seconds) for _ in rounds])
    return {"Logged in: one worker, and two": _compared(rates[0], rates[1], "/s", at_least=1.6)}


def _memory(rig: Rig, instance: Path, _: Options) -> dict[str, Row]:
    megabytes = []
    for preload in "false", "true":
        progress(f"Plone: four workers, with preload = {preload}")
        with rig.scope():
            lines = f'workers = 4\npreload = {preload}\nbalance = "round_robin"\nsticky = "none"'
            cluster = Cluster(rig, instance, lines, rig.cores)
            _use(cluster, cluster.log_in(1)[0])
            megabytes.append([cluster.zope_pss() / 1e6])
    row = _compared(megabytes[0], megabytes[1], "MB", at_most=0.75)
    return {"Four warm workers: independent, and forked": row}


def _use(cluster: Cluster, editor: Headers) -> None:
    kinds: list[tuple[str, Headers]] = [
        ("/?", {}),
        ("/@@search?SearchableText=Plone&", {}),
        ("/++api++/@search?", JSON),
        ("/sitemap?", {}),
        ("/contact-info?", {}),
    ]

    def ask(number: int) -> None:
        path, headers = kinds[number % len(kinds)]
        login = editor if number // 20 % 2 else {}
        plone.page(cluster.server, f"{path}n={number}", {**headers, **login})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ask, range(4 * REQUESTS_EACH)))


def _compared(
    before: list[float],
    after: list[float],
    unit: str,
    at_least: float | None = None,
    at_most: float | None = None,
) -> Row:
    ratio = median(after) / median(before)
    return {
        "Before": Figure(median(before), unit, samples=before),
        "After": Figure(median(after), unit, samples=after),
        "Ratio": Figure(ratio, digits=0 if ratio > 100 else 2, at_least=at_least, at_most=at_most),
    }
