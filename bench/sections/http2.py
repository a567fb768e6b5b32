"""CPU per hit over HTTP/2 and TLS, which is how browsers ask."""

from collections.abc import Iterator

from bench import h2load
from bench.compare import Case, compare
from bench.options import Options
from bench.origin import Origin, Pages
from bench.report import Table
from bench.rig import Rig
from bench.servers import start_with_tls
from bench.tls import Certificate

CASES = {
    "h2-468": Case("HTTP/2, 468 B", Pages("public", 468), {"nginx": 1.5}),
    "h2-45k": Case("HTTP/2, 45 kB", Pages("public", 45_000), {"nginx": 1.5}),
}


def run(rig: Rig, options: Options) -> Iterator[Table]:
    if cases := options.cases_of(CASES):
        served = [case.pages for case in cases]
        origin, tls = Origin(rig, *served), Certificate.make(rig)
        running = start_with_tls(rig, options.only, origin.server, served, tls)
        title, load = "CPU per hit over HTTP/2 and TLS", h2load.Requests(tls)
        yield from compare(title, cases, running, load, origin, options, h2load.TERMS)
