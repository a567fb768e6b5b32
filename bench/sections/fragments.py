"""Pages that are put together with ESI: how long slow fragments take, and what cached ones cost."""

import time
from collections.abc import Iterator
from statistics import median

from bench import peers, slow_origin, wrk
from bench.client import Client
from bench.compare import Case, compare
from bench.forecourt import Forecourt
from bench.options import Options
from bench.origin import Origin, Pages, Template, start_slow_origin
from bench.report import Figure, Table
from bench.rig import Rig, Server
from bench.servers import OURS, Running

SLOW_FRAGMENTS = 8
SLOW_SECONDS = 0.3
TARGET_MILLISECONDS = 450
FRAGMENT = Pages("public", 1000)
PAGE = Template("template", 10_000, fragment=FRAGMENT, count=5)
CASES = {"esi-5": Case("10 kB, with five cached fragments", PAGE, {"varnish": 2})}


def run(rig: Rig, options: Options) -> Iterator[Table]:
    with rig.scope():
        yield _slow_fragments(rig, options)
    if cases := options.cases_of(CASES):
        origin = Origin(rig, FRAGMENT, PAGE)
        running = _start(rig, options, origin.server)
        yield from compare("CPU per assembled page", cases, running, wrk.Load(), origin, options)


def _start(rig: Rig, options: Options, origin: Server) -> dict[str, Running]:
    running = {}
    if OURS in options.only:
        running[OURS] = Running("Forecourt", Forecourt(rig, origin).server)
    if "varnish" in options.only:
        running["varnish"] = Running("Varnish", peers.varnish(rig, origin, has_esi=True))
    return running


def _slow_fragments(rig: Rig, options: Options) -> Table:
    origin = start_slow_origin(rig, SLOW_FRAGMENTS, SLOW_SECONDS)
    rows = {}
    for name, each in _start(rig, options, origin).items():
        times = [_time_page(each.server) for _ in range(options.rounds)]
        target = TARGET_MILLISECONDS if name == OURS else None
        whole = Figure(median(times), "ms", 0, samples=times, at_most=target)
        rows[each.title] = {"The whole page": whole}
    return Table(
        "A page of slow fragments",
        f"{SLOW_FRAGMENTS} fragments that cannot be cached and take {SLOW_SECONDS * 1000:.0f} ms "
        f"each, from an origin with a worker for each. The median of {options.rounds} requests.",
        rows,
    )


def _time_page(server: Server) -> float:
    with Client(server) as client:
        start = time.perf_counter()
        client.expect(f"/including/{SLOW_FRAGMENTS}", slow_origin.PAGE * SLOW_FRAGMENTS)
        return (time.perf_counter() - start) * 1000
