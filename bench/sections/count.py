"""What counting views adds to a hit."""

from collections.abc import Iterator
from statistics import median

from bench import wrk
from bench.checks import wait_until
from bench.compare import Case, rounds_in_turn
from bench.contenders import OURS, Entrant
from bench.forecourt import Forecourt
from bench.options import Options
from bench.origin import Origin, Pages
from bench.report import Figure, Table
from bench.rig import Rig

# The cheapest hit, of which counting is the largest part.
CASE = Case("Hit, 468 B", Pages("public", 468))
TARGET = 1.10


def run(rig: Rig, options: Options) -> Iterator[Table]:
    if OURS not in options.only:
        return
    origin, load = Origin(rig, CASE.pages), wrk.Load()
    servers = {
        "plain": Forecourt(rig, origin.server),
        "counting": Forecourt(rig, origin.server, site="count = true"),
    }
    entrants = {name: Entrant(name, ours.server) for name, ours in servers.items()}
    samples = rounds_in_turn(CASE, entrants, load, origin, options)

    # A loop hands its counts over a little later.
    requests = servers["counting"].status()["requests"]["total"]
    wait_until(
        lambda: servers["counting"].command("views")["views"] == requests,
        f"the views counted are not the {requests:,} requests",
        5,
    )

    plain, counting = samples["plain"], samples["counting"]
    ratios = [ours / theirs for ours, theirs in zip(counting, plain, strict=True)]
    yield Table(
        "CPU per counted hit",
        f"All the server's threads, on one core; {load.description} on another. The median of "
        f"{options.rounds} rounds of {options.seconds} s, in turn. Every view was counted.",
        {
            "Not counted": {CASE.title: Figure(median(plain), "µs", samples=plain)},
            "`count = true`": {CASE.title: Figure(median(counting), "µs", samples=counting)},
            "Ratio": {CASE.title: Figure(median(ratios), digits=2, at_most=TARGET, samples=ratios)},
        },
    )
