"""Memory at rest, and for each idle connection."""

import time
from collections.abc import Iterator
from contextlib import ExitStack

from bench.checks import require
from bench.client import Client
from bench.options import Options
from bench.origin import Origin, Pages
from bench.report import Figure, Table
from bench.rig import Rig, Server
from bench.servers import CANDIDATES, OURS

PAGES = Pages("public", 468)
CONNECTIONS = 5_000
REST_SECONDS = 1
TARGET_MB = 20
TARGET_CONNECTION_BYTES = 2_000


def run(rig: Rig, options: Options) -> Iterator[Table]:
    origin = Origin(rig, PAGES)
    rows = {}
    for name in options.chosen(OURS, "nginx"):
        with rig.scope():
            at_rest, each = _measure(CANDIDATES[name].start(rig, origin.server), origin)
        ours = name == OURS
        rows[CANDIDATES[name].title] = {
            "At rest": Figure(at_rest / 1e6, "MB", at_most=TARGET_MB if ours else None),
            "Each idle connection": Figure(
                each, "B", digits=0, at_most=TARGET_CONNECTION_BYTES if ours else None
            ),
        }
    yield Table(
        "Idle memory",
        f"PSS with one page cached, and its growth over {CONNECTIONS:,} connections that made one "
        "request each. nginx shares its code with the origin, which lowers its PSS.",
        rows,
    )


def _measure(server: Server, origin: Origin) -> tuple[int, float]:
    origin.verify(server, PAGES, hit=False)
    time.sleep(REST_SECONDS)
    at_rest = server.pss()
    with origin.expecting(0, f"{server.name}, idle connections"), ExitStack() as stack:
        clients = []
        for _ in range(CONNECTIONS):
            clients.append(stack.enter_context(Client(server)))
            clients[-1].expect(PAGES.path(), PAGES.body)
        time.sleep(REST_SECONDS)
        growth = server.pss() - at_rest
        closed = sum(not client.is_open() for client in clients)
        require(closed == 0, f"{server.name} closed {closed:,} idle connections")
    return at_rest, growth / CONNECTIONS
