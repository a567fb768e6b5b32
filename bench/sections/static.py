"""CPU per request for a static file, over HTTP/1.1."""

from collections.abc import Iterator

from bench import wrk
from bench.compare import Case, compare
from bench.options import Options
from bench.origin import Origin, Pages, document_root
from bench.report import Table
from bench.rig import Rig
from bench.servers import start_file_servers

CASES = {
    "file-468": Case("File, 468 B", Pages("public", 468), {"nginx": 1.25, "h2o": 0.9}),
    "file-45k": Case("File, 45 kB", Pages("public", 45_000), {"nginx": 1, "h2o": 1.3}),
    "file-1m": Case("File, 1 MiB", Pages("public", 2**20), level_with="nginx"),
}


def run(rig: Rig, options: Options) -> Iterator[Table]:
    if cases := options.cases_of(CASES):
        root = document_root(rig, *(case.pages for case in cases))
        running = start_file_servers(rig, options.only, root)
        # Nobody asks this origin, as the rounds confirm.
        origin = Origin(rig)
        yield from compare("CPU per static file", cases, running, wrk.Load(), origin, options)
