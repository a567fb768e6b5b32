"""CPU per full TLS handshake."""

from collections.abc import Iterator

from bench import h2load
from bench.compare import Case, compare
from bench.options import Options
from bench.origin import Origin, Pages
from bench.report import Table
from bench.rig import Rig
from bench.servers import start_with_tls
from bench.tls import Certificate

PAGES = Pages("public", 468)
CASES = {"handshake": Case("Full handshake", PAGES)}
REMARK = f"{h2load.TERMS} No session is resumed. Each connection also fetches {PAGES.size} B."


def run(rig: Rig, options: Options) -> Iterator[Table]:
    if cases := options.cases_of(CASES):
        origin, tls = Origin(rig, PAGES), Certificate.make(rig)
        running = start_with_tls(rig, options.only, origin.server, [PAGES], tls)
        title, load = "CPU per TLS handshake", h2load.Handshakes(tls)
        yield from compare(title, cases, running, load, origin, options, REMARK)
