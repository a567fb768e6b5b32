"""What one setting adds to the cost of a hit: counting views, or a `deny` list.

Two Forecourt servers that differ only in that setting take turns under the same load.
"""

from collections.abc import Iterator
from statistics import median

from bench import wrk
from bench.checks import wait_until
from bench.compare import Case, method, rounds_in_turn
from bench.forecourt import Forecourt
from bench.options import Options
from bench.origin import Origin, Pages
from bench.report import Figure, Table
from bench.rig import Rig
from bench.servers import OURS, Running

# The cheapest hit, in which a setting's cost shows most.
CASE = Case("Hit, 468 B", Pages("public", 468))
# None of these networks holds the load generator, so every request is compared with all of them.
DENY = 'deny = ["192.0.2.0/24", "198.51.100.0/24", "203.0.113.7", "2001:db8::/32"]'


def run_count(rig: Rig, options: Options) -> Iterator[Table]:
    if OURS not in options.only:
        return
    server, plain, counting = _measure(rig, options, "count = true")
    # An event loop hands its counts over a little later.
    requests = server.status()["requests"]["total"]
    wait_until(
        lambda: server.command("views")["views"] == requests,
        f"the views counted are not the {requests:,} requests",
        5,
    )
    rows = {"Not counted": _cost(plain), "`count = true`": _cost(counting)}
    rows["Ratio"] = _ratio(counting, plain, at_most=1.10)
    note = f"{method(wrk.Load(), options)} Every view was counted."
    yield Table("CPU per counted hit", note, rows)


def run_guards(rig: Rig, options: Options) -> Iterator[Table]:
    if OURS in options.only:
        _, plain, guarded = _measure(rig, options, DENY)
        rows = {"No guard": _cost(plain), "A `deny` list of four": _cost(guarded)}
        rows["Without, divided by with"] = _ratio(plain, guarded, at_least=0.9)
        yield Table("CPU per hit behind a guard", method(wrk.Load(), options), rows)


def _measure(rig: Rig, options: Options, line: str) -> tuple[Forecourt, list[float], list[float]]:
    """Returns the server whose site has this line, and each round's cost without and with it."""
    origin = Origin(rig, CASE.pages)
    plain, changed = Forecourt(rig, origin.server), Forecourt(rig, origin.server, site=line)
    running = {"without": Running("", plain.server), "with": Running("", changed.server)}
    samples = rounds_in_turn(CASE, running, wrk.Load(), origin, options)
    return changed, samples["without"], samples["with"]


def _cost(rounds: list[float]) -> dict[str, Figure]:
    return {CASE.title: Figure(median(rounds), "µs", samples=rounds)}


def _ratio(
    top: list[float],
    bottom: list[float],
    at_least: float | None = None,
    at_most: float | None = None,
) -> dict[str, Figure]:
    ratios = [a / b for a, b in zip(top, bottom, strict=True)]
    return {CASE.title: Figure(median(ratios), "", 2, at_least, at_most, ratios)}
