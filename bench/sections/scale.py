"""What a long configuration file costs: in time to load it, in memory, and on each hit."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from bench import procfs, wrk
from bench.client import Client
from bench.compare import Case, rounds_in_turn
from bench.forecourt import Forecourt
from bench.options import Options
from bench.origin import Origin, Pages
from bench.report import Figure, Table
from bench.rig import HOST, Rig
from bench.servers import OURS, Running

# The cheapest hit, of which finding its routes is the largest part.
CASE = Case("Hit, 468 B", Pages("public", 468))
SITES, ROUTES = 1_000, 10_000
TARGET_SECONDS = 1
TARGET_RATIO = 1.10
SMALL = "One site, no routes"
LAST_ROUTE = f'[[site.route]]\npath = "/{CASE.pages.kind}/"\ncache.grace = "1m"\n'


def run(rig: Rig, options: Options) -> Iterator[Table]:
    if OURS not in options.only:
        return
    origin, load = Origin(rig, CASE.pages), wrk.Load()
    redirects = _redirects(range(ROUTES - 1))
    files = {
        SMALL: "",
        f"{SITES:,} sites of {ROUTES // SITES} routes": "".join(map(_site, range(SITES))),
        f"{ROUTES:,} routes, none matches": redirects + _redirects(range(ROUTES - 1, ROUTES)),
        f"{ROUTES:,} routes, the last matches": redirects + LAST_ROUTE,
    }
    running, rows = {}, {}
    for name, tables in files.items():
        ours, rows[name] = _start(rig, origin, tables)
        running[name] = Running(name, ours.server)
    samples = rounds_in_turn(CASE, running, load, origin, options)
    for name, rounds in samples.items():
        rows[name][CASE.title] = Figure(median(rounds), "µs", samples=rounds)
        if name != SMALL:
            ratios = [long / small for long, small in zip(rounds, samples[SMALL], strict=True)]
            rows[name]["Ratio"] = Figure(
                median(ratios), "", 2, at_most=TARGET_RATIO, samples=ratios
            )
    yield Table(
        "Many sites and routes",
        "The routes are redirects: 64% prefixes, 30% exact paths and 6% other regular expressions. "
        "A quarter of the sites have a wildcard host, and a tenth a profile. A start lasts until "
        "the first answer. Memory is the server's RSS after a start, and its peak in a reload. "
        f"The hit is the median of {options.rounds} rounds of {options.seconds} s, in turn.",
        rows,
    )


def _start(rig: Rig, origin: Origin, tables: str) -> tuple[Forecourt, dict[str, Figure]]:
    start = time.perf_counter()
    ours = Forecourt(rig, origin.server, tables=tables)
    with Client(ours.server) as client:
        client.expect(CASE.pages.path(), CASE.pages.body)
    started = time.perf_counter() - start
    status = Path(f"/proc/{ours.server.pids()[-1]}/status")
    at_rest = procfs.size(status, "VmRSS")
    row = {
        "`check`": _timed(lambda: ours.command("check")),
        "Start": Figure(started, "s", 2, at_most=TARGET_SECONDS),
        "`reload`": _timed(lambda: ours.command("reload")),
        "`status`": _timed(ours.status),
        "At rest": Figure(at_rest / 2**20, "MB", 0),
        "Peak": Figure(procfs.size(status, "VmHWM") / 2**20, "MB", 0),
    }
    return ours, row


def _timed(action: Callable[[], object]) -> Figure:
    start = time.perf_counter()
    action()
    return Figure(time.perf_counter() - start, "s", 2, at_most=TARGET_SECONDS)


def _site(number: int) -> str:
    """The TOML of one site. The last site is the one that the load requests."""
    name, each = HOST if number == SITES - 1 else f"site-{number}.example", ROUTES // SITES
    hosts = [name, f"*.{name}"] if number % 4 == 0 else [name]
    profile = 'profile = "plone"\n' if number % 10 == 0 else ""
    routes = _redirects(range(number * each, (number + 1) * each))
    return f'[[site]]\nhosts = {hosts}\npool = "app"\n{profile}{routes}'


def _redirects(numbers: range) -> str:
    return "".join(f"[[site.route]]\n{_redirect(number)}\n" for number in numbers)


def _redirect(number: int) -> str:
    if number % 20 == 0:
        return rf"pattern = '^/archive-{number}/(\d+)/(.*)$'" + '\nredirect = "/news/$1/$2"'
    if number % 100 == 1:
        return rf"pattern = '(?i)/legacy-{number}\.(html|php)$'" + '\nredirect = "/"'
    if number % 10 >= 7:
        return rf"pattern = '^/old/page-{number}\.html$'" + f'\nredirect = "/pages/{number}"'
    return f'path = "/section-{number}/"\nredirect = "/topics/{number}/$rest"'
