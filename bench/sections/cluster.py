"""How long a purge takes until every front has confirmed it."""

import time
from collections.abc import Iterator
from statistics import median, quantiles

from bench.checks import require, wait_until
from bench.client import Client
from bench.forecourt import Forecourt
from bench.options import Options
from bench.origin import Origin, Pages
from bench.report import Figure, Table, progress
from bench.rig import HOST, Rig
from bench.servers import OURS

PAGES = Pages("public", 100)
SIZES = (2, 20)
PURGES = 200
# Every front is asked for the page before and after this many of the purges.
CHECKED = 10


def run(rig: Rig, options: Options) -> Iterator[Table]:
    if OURS not in options.only:
        return
    origin = Origin(rig, PAGES)
    with rig.scope():
        rows = {"One front, without `[cluster]`": _measure([Forecourt(rig, origin.server)], origin)}
    for size in SIZES:
        progress(f"Starting {size} fronts")
        with rig.scope():
            rows[f"{size} fronts"] = _measure(_cluster(rig, origin, size), origin)
    yield Table(
        "Purges across several fronts",
        f"Time until `PURGE` is answered, for {PURGES} URLs, sent to each front in turn. All "
        "fronts share one core, and Redis and the client the other. A network adds about four "
        "round trips.",
        rows,
    )


def _cluster(rig: Rig, origin: Origin, size: int) -> list[Forecourt]:
    port = rig.free_port()
    command = ["redis-server", "--bind", HOST, "--port", str(port), "--save", ""]
    rig.start("redis", command, rig.folder("redis"), port, [rig.load_core])
    table = f'[cluster]\nurl = "redis://{HOST}:{port}"\nname = "front-{{}}"'
    fronts = [Forecourt(rig, origin.server, tables=table.format(n)) for n in range(size)]

    def are_in_step() -> bool:
        clusters = (front.status()["cluster"] for front in fronts)
        return all(it["state"] == "in_step" and len(it["fronts"]) == size for it in clusters)

    wait_until(are_in_step, "the fronts are not in step")
    return fronts


def _measure(fronts: list[Forecourt], origin: Origin) -> dict[str, Figure]:
    times = []
    for number in range(PURGES):
        checked = fronts if number % (PURGES // CHECKED) == 0 else []
        for front in checked:
            origin.verify(front.server, PAGES, number, hit=False)
            origin.verify(front.server, PAGES, number, hit=True)
        times.append(_timed_purge(fronts[number % len(fronts)], number, len(fronts)))
        for front in checked:
            origin.verify(front.server, PAGES, number, hit=False)
    return {
        "Median": Figure(median(times), "ms", 2, samples=times),
        "99th percentile": Figure(quantiles(times, n=100)[-1], "ms", 2),
        "Worst": Figure(max(times), "ms", 2),
    }


def _timed_purge(front: Forecourt, name: int, size: int) -> float:
    with Client(front.server) as client:
        start = time.perf_counter()
        answer = client.send("PURGE", PAGES.path(name)).read().decode()
        elapsed = time.perf_counter() - start
    is_whole = size == 1 or (answer.count("front-") == size and "Not " not in answer)
    require(is_whole, f"a purge was not applied everywhere: {answer}")
    return elapsed * 1000
