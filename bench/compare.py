"""Measures several servers under the same load, and tabulates their CPU time per request.

The servers take turns in short rounds, because the machine's speed drifts over minutes.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median
from typing import Protocol

from bench.meter import cpu_per_request
from bench.options import Options
from bench.origin import Origin, Pages
from bench.report import Figure, Table, progress
from bench.rig import Server
from bench.servers import OURS, Running

WARM_UP_SECONDS = 1


class Load(Protocol):
    """A load generator for one protocol."""

    @property
    def description(self) -> str: ...

    def verify(self, server: Server, pages: Pages) -> None:
        """Fetches the page once, over the load's protocol, and checks its bytes."""

    def run(self, server: Server, pages: Pages, seconds: int) -> int:
        """Returns the number of requests answered. None may fail."""


@dataclass(frozen=True)
class Case:
    """One kind of request to measure, with its targets."""

    title: str
    pages: Pages
    # The least that a peer's CPU per request, divided by ours, should be.
    targets: dict[str, float] = field(default_factory=dict)
    # A peer that we should equal, within the noise.
    level_with: str | None = None
    # The load for this case, if it is not the section's usual one.
    load: Load | None = None
    # A peer that this case cannot measure.
    without: str | None = None

    def target(self, peer: str, theirs: list[float], ours: list[float]) -> float | None:
        if peer != self.level_with:
            return self.targets.get(peer)
        # The ratio of the medians at which our best round would equal the peer's worst.
        return round(median(theirs) / max(theirs) * min(ours) / median(ours), 2)


@dataclass(frozen=True)
class Result:
    """The measurements of one case, which make one column of a table."""

    case: Case
    running: dict[str, Running]
    # Each server's CPU time per request, round by round.
    samples: dict[str, list[float]]


def compare(
    title: str,
    cases: list[Case],
    running: dict[str, Running],
    load: Load,
    origin: Origin,
    options: Options,
    remark: str = "",
) -> Iterator[Table]:
    """Measures each case, and yields the table of costs and the table of ratios."""
    results = [run_case(case, running, case.load or load, origin, options) for case in cases]
    return tabulate(title, results, f"{method(load, options)} {remark}".strip())


def method(load: Load, options: Options) -> str:
    """The sentence under a table's title that says how it was measured."""
    return (
        f"All the server's processes, on one core; {load.description} and the origin share "
        f"another. The median of {options.rounds} rounds of {options.seconds} s, in turn."
    )


def run_case(
    case: Case, running: dict[str, Running], load: Load, origin: Origin, options: Options
) -> Result:
    able = {name: each for name, each in running.items() if case.pages.cacheable or each.is_proxy}
    able = {name: each for name, each in able.items() if name != case.without}
    return Result(case, able, rounds_in_turn(case, able, load, origin, options))


def tabulate(title: str, results: list[Result], note: str) -> Iterator[Table]:
    costs: dict[str, dict[str, Figure]] = defaultdict(dict)
    ratios: dict[str, dict[str, Figure]] = defaultdict(dict)
    ratio_note = "The median of each round's ratio. Above 1, we cost less."
    for result in results:
        case, samples = result.case, result.samples
        for name, rounds in samples.items():
            row = result.running[name].title
            costs[row][case.title] = Figure(median(rounds), samples=rounds)
            if name != OURS and OURS in samples:
                # The machine's speed drifts, but little within one round.
                ratio = median(a / b for a, b in zip(rounds, samples[OURS], strict=True))
                target = case.target(name, rounds, samples[OURS])
                ratios[row][case.title] = Figure(ratio, digits=2, at_least=target)
            if name == case.level_with:
                ratio_note += (
                    f" The target for {case.title} is to be level within the noise: our best "
                    f"round costs no more than {row}'s worst."
                )
    yield Table(f"{title}, in µs", note, dict(costs))
    yield Table("The peer's CPU divided by ours", ratio_note, dict(ratios))


def rounds_in_turn(
    case: Case, running: dict[str, Running], load: Load, origin: Origin, options: Options
) -> dict[str, list[float]]:
    """Warms each server up, and returns its CPU time per request in each round, in µs."""
    for each in running.values():
        load.verify(each.server, case.pages)
        _measure(each.server, case.pages, load, origin, WARM_UP_SECONDS)

    samples: dict[str, list[float]] = {name: [] for name in running}
    for _ in range(options.rounds):
        for name, each in running.items():
            cost = _measure(each.server, case.pages, load, origin, options.seconds)
            samples[name].append(cost)
            progress(f"{case.title}: {name} {cost:.2f} µs")
    return samples


def _measure(server: Server, pages: Pages, load: Load, origin: Origin, seconds: int) -> float:
    hits = pages.cacheable

    def verify() -> None:
        with origin.expecting(0 if hits else 1, f"{server.name}, {pages.path()}"):
            load.verify(server, pages)

    verify()
    cost = cpu_per_request(server, origin, lambda: load.run(server, pages, seconds), hits=hits)
    verify()
    return cost
