"""CPU per request. Requests a second would mislead: wrk fills its core before a fast server."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from statistics import median

from bench import wrk
from bench.client import Client
from bench.contenders import CONTENDERS, OURS
from bench.meter import cpu_per_request
from bench.options import Options
from bench.origin import Origin, Pages
from bench.report import Figure, Table, progress
from bench.rig import Rig, Server

WARM_UP_SECONDS = 1


@dataclass(frozen=True)
class Case:
    title: str
    pages: Pages
    # The least that a peer's CPU per request, divided by ours, should be.
    targets: dict[str, float] = field(default_factory=dict)
    contenders: tuple[str, ...] = (OURS, "nginx", "haproxy", "varnish", "chain")
    load: Callable[[Server, Pages, int], int] = wrk.repeat


CASES = {
    "hit-468": Case(
        "Hit, 468 B", Pages("public", 468), {"nginx": 1.6, "haproxy": 1.3, "varnish": 3.5}
    ),
    "hit-45k": Case(
        "Hit, 45 kB", Pages("public", 45_000), {"nginx": 1.25, "varnish": 3, "chain": 6}
    ),
    "hit-1m": Case("Hit, 1 MiB", Pages("public", 2**20)),
    "uncached": Case("Uncached, 6.3 kB", Pages("private", 6_300), {"nginx": 1, "chain": 6}),
}


def run(rig: Rig, options: Options) -> Iterator[Table]:
    cases = [CASES[name] for name in options.cases]
    origin = Origin(rig, *(case.pages for case in cases))
    servers = {name: CONTENDERS[name].start(rig, origin.server) for name in options.only}

    costs: dict[str, dict[str, Figure]] = defaultdict(dict)
    ratios: dict[str, dict[str, Figure]] = defaultdict(dict)
    for case in cases:
        entrants = {name: servers[name] for name in options.chosen(*case.contenders)}
        samples = _rounds(case, entrants, origin, options)
        for name, rounds in samples.items():
            row = CONTENDERS[name].title
            costs[row][case.title] = Figure(median(rounds), samples=rounds)
            if name != OURS and OURS in samples:
                ratio = median(rounds) / median(samples[OURS])
                ratios[row][case.title] = Figure(ratio, digits=2, at_least=case.targets.get(name))

    yield Table(
        "CPU per request, in µs",
        f"All the server's processes, on one core; `wrk -t1 -c{wrk.CONNECTIONS}` and the origin "
        f"share another. The median of {options.rounds} rounds of {options.seconds} s, in turn.",
        dict(costs),
    )
    if ratios:
        yield Table("The peer's CPU divided by ours", "Above 1, we cost less.", dict(ratios))


def _rounds(
    case: Case, servers: dict[str, Server], origin: Origin, options: Options
) -> dict[str, list[float]]:
    for server in servers.values():
        with Client(server) as client:
            client.expect(case.pages.path(), case.pages.body)
        _measure(case, server, origin, WARM_UP_SECONDS)

    samples: dict[str, list[float]] = {name: [] for name in servers}
    for _ in range(options.rounds):
        for name, server in servers.items():
            samples[name].append(_measure(case, server, origin, options.seconds))
            progress(f"{case.title}: {name} {samples[name][-1]:.2f} µs")
    return samples


def _measure(case: Case, server: Server, origin: Origin, seconds: int) -> float:
    hits = case.pages.cacheable
    origin.verify(server, case.pages, hit=hits)
    cost = cpu_per_request(
        server, origin, lambda: case.load(server, case.pages, seconds), hits=hits
    )
    origin.verify(server, case.pages, hit=hits)
    return cost
