"""CPU per hit over HTTP/3."""

from collections.abc import Iterator

from bench import quic
from bench.compare import Case, compare
from bench.options import Options
from bench.origin import Origin, Pages
from bench.report import Table
from bench.rig import Rig
from bench.servers import OURS, start_with_tls
from bench.tls import Certificate

CASES = {
    "h3-468": Case("HTTP/3, 468 B", Pages("public", 468)),
    "h3-45k": Case("HTTP/3, 45 kB", Pages("public", 45_000)),
}
REMARK = (
    "No peer is beside it, because Debian 12's have no HTTP/3. The client is far slower than "
    "h2load, so the server batches less and sleeps more than in the HTTP/2 table."
)


def run(rig: Rig, options: Options) -> Iterator[Table]:
    if cases := options.cases_of(CASES):
        served = [case.pages for case in cases]
        origin, tls = Origin(rig, *served), Certificate.make(rig)
        running = start_with_tls(rig, options.chosen(OURS), origin.server, served, tls)
        title, load = "CPU per hit over HTTP/3", quic.Load(tls)
        yield from compare(title, cases, running, load, origin, options, REMARK)
