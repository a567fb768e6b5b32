"""CPU per request. Requests a second would mislead: wrk fills its core before a fast server."""

from collections.abc import Iterator

from bench import logged_in_hit, watcher, wrk
from bench.compare import Case, compare
from bench.options import Options
from bench.origin import Origin, Pages, document_root
from bench.report import Table
from bench.rig import Rig
from bench.servers import OURS, Running, start_caches, start_h2o, start_watched

CASES = {
    "hit-468": Case(
        "Hit, 468 B",
        Pages("public", 468),
        {"nginx": 1.9, "haproxy": 1.3, "varnish": 3.5, "h2o": 1},
    ),
    "hit-45k": Case(
        "Hit, 45 kB", Pages("public", 45_000), {"nginx": 1.4, "varnish": 3, "chain": 6}
    ),
    "hit-1m": Case("Hit, 1 MiB", Pages("public", 2**20)),
    "hit-304": Case(
        "Hit, 304",
        Pages("public", 468),
        {"nginx": 1.6, "h2o": 1.15},
        load=wrk.ConditionalLoad(),
        # HAProxy's 304 has a `Content-Length`, so wrk waits for a body that never comes.
        without="haproxy",
    ),
    "uncached": Case(
        "Uncached, 6.3 kB", Pages("private", 6_300), {"nginx": 1.05, "haproxy": 1.05, "chain": 6}
    ),
}


def run(rig: Rig, options: Options) -> Iterator[Table]:
    with rig.scope():
        yield from _beside_peers(rig, options)
    if OURS in options.only:
        for case in options.cases_of(logged_in_hit.CASES):
            yield logged_in_hit.measure(rig, options, case)


def _beside_peers(rig: Rig, options: Options) -> Iterator[Table]:
    if cases := options.cases_of(CASES):
        served = [case.pages for case in cases]
        origin = Origin(rig, *served)
        running = start_caches(rig, options.only, origin.server)
        if options.baseline:
            running["baseline"] = Running(
                "Forecourt, baseline", start_watched(rig, origin.server, options.baseline)
            )
        running |= start_h2o(rig, options.only, document_root(rig, *served))
        yield from compare(
            "CPU per request", cases, running, wrk.Load(), origin, options, watcher.REMARK
        )
