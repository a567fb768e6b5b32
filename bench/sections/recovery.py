"""How long visitors wait when the server is killed, upgraded or reloaded."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from bench import procfs
from bench.checks import wait_until
from bench.client import Client
from bench.forecourt import Forecourt
from bench.options import Options
from bench.origin import Origin, Pages
from bench.report import Figure, Table
from bench.rig import Rig
from bench.servers import OURS

PAGES = Pages("public", 468)
TARGET_MILLISECONDS = 1_000
# A server that keeps dying is started more and more slowly, so each round has its own.
ROUNDS_EACH = 3


def run(rig: Rig, options: Options) -> Iterator[Table]:
    origin = Origin(rig, PAGES)
    events: dict[str, Callable[[Forecourt], float]] = {
        "kill -9 of the server": _after_kill,
        "upgrade": lambda forecourt: _longest_during(forecourt, "upgrade"),
        "reload": lambda forecourt: _longest_during(forecourt, "reload"),
    }
    rows = {}
    for name, event in events.items() if OURS in options.only else ():
        waits = [_round(rig, origin, event) for _ in range(ROUNDS_EACH * options.rounds)]
        rows[name] = {
            "Median": Figure(median(waits), "ms", 0, samples=waits),
            "Worst": Figure(max(waits), "ms", 0, at_most=TARGET_MILLISECONDS),
        }
    yield Table(
        "The longest wait",
        "For a cached page on a new connection: from the kill until it has arrived, or the slowest "
        "of those asked for without a pause while the command runs. None may fail.",
        rows,
    )


def _round(rig: Rig, origin: Origin, event: Callable[[Forecourt], float]) -> float:
    with rig.scope():
        forecourt = Forecourt(rig, origin.server)
        _visit(forecourt)
        return event(forecourt)


def _after_kill(forecourt: Forecourt) -> float:
    server, start = forecourt.status()["server_pid"], time.perf_counter()
    os.kill(server, signal.SIGKILL)
    wait_until(lambda: server not in procfs.family(forecourt.server.roots[0]), "it is still there")
    _visit(forecourt)
    return (time.perf_counter() - start) * 1000


def _longest_during(forecourt: Forecourt, verb: str) -> float:
    with ThreadPoolExecutor(1) as pool:
        command, waits = pool.submit(forecourt.command, verb), [_visit(forecourt)]
        while not command.done():
            waits.append(_visit(forecourt))
        command.result()
    return max(waits)


def _visit(forecourt: Forecourt) -> float:
    start = time.perf_counter()
    with Client(forecourt.server) as client:
        client.expect(PAGES.path(), PAGES.body)
    return (time.perf_counter() - start) * 1000
