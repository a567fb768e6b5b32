"""Whether `forecourt bench` measures what wrk does, on the same slow origin."""

from collections.abc import Iterator
from statistics import median

from bench import slow_origin, wrk
from bench.checks import require
from bench.forecourt import report_of
from bench.options import Options
from bench.origin import start_slow_origin
from bench.report import Figure, Table, progress
from bench.rig import HOST, Rig, Server
from bench.servers import OURS

WORKERS = 16
PAGE_SECONDS = 0.05
# wrk drops the requests that are open at the end, which would weigh too much in a shorter round.
LEAST_SECONDS = 5
TARGET_PERCENT = 10
PERCENTILES = ("p50", "p90", "p99")
COLUMNS = {"Requests": "/s", "Transfer": "kB/s", "50%": "ms", "90%": "ms", "99%": "ms"}


def run(rig: Rig, options: Options) -> Iterator[Table]:
    if OURS not in options.only:
        return
    origin = start_slow_origin(rig, WORKERS, PAGE_SECONDS)
    seconds = max(options.seconds, LEAST_SECONDS)
    rounds: dict[str, list[list[float]]] = {"wrk": [], "`forecourt bench`": []}
    for number in range(options.rounds):
        progress(f"agreement: round {number + 1}")
        rounds["wrk"].append(_by_wrk(origin, seconds))
        _wait_until_idle(rig, origin)
        rounds["`forecourt bench`"].append(_by_ours(rig, origin, f"--duration={seconds}s"))
    rows = {name: _medians(figures) for name, figures in rounds.items()}
    theirs, ours = rows.values()
    rows["Difference"] = {
        name: Figure(
            abs(ours[name].value / theirs[name].value - 1) * 100, "%", at_most=TARGET_PERCENT
        )
        for name in COLUMNS
    }
    yield Table(
        "`forecourt bench` beside wrk",
        f"{wrk.CONNECTIONS} connections to an origin with {WORKERS} workers, which take "
        f"{PAGE_SECONDS * 1000:.0f} ms for a page. "
        f"The median of {options.rounds} rounds of {seconds} s, in turn.",
        rows,
    )


def _medians(rounds: list[list[float]]) -> dict[str, Figure]:
    columns = zip(COLUMNS.items(), zip(*rounds, strict=True), strict=True)
    return {name: Figure(median(each), unit, samples=[*each]) for (name, unit), each in columns}


def _by_wrk(origin: Server, seconds: int) -> list[float]:
    totals = wrk.summary(origin, "/", len(slow_origin.PAGE), seconds)
    elapsed = totals["microseconds"] / 1e6
    latencies = (totals[name] / 1000 for name in PERCENTILES)
    return [totals["requests"] / elapsed, totals["bytes"] / elapsed / 1024, *latencies]


def _wait_until_idle(rig: Rig, origin: Server) -> None:
    """One more request queues behind those that wrk has left open."""
    _by_ours(rig, origin, "--requests=1")


def _by_ours(rig: Rig, origin: Server, length: str) -> list[float]:
    options = ["-k", f"-c{wrk.CONNECTIONS}", length, "--no-report"]
    command = [str(rig.binary), "bench", *options, f"http://{HOST}:{origin.port}/"]
    [figures] = report_of(command, rig.scratch)["runs"]
    require(figures["bytes"] > figures["requests"] * len(slow_origin.PAGE), "short bodies")
    latencies = (figures["latency"][name] for name in PERCENTILES)
    return [figures["requests_per_second"], figures["bytes_per_second"] / 1024, *latencies]
