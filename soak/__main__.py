"""Runs mixed traffic on loopback while it inflicts one fault after another on the server."""

import argparse
import itertools
import shutil
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from soak import server, visitors
from soak.checker import Checker
from soak.clients import PROTOCOLS
from soak.faults import ALL, KEEP_SERVER, PAUSE_SECONDS, Faults
from soak.server import Usage
from soak.versions import open_versions

VISITORS_EACH = 2
MAX_MINUTES = 24 * 60
# Growth within this is ignored: connections and open files come and go, and the allocator keeps
# some slack.
SLACK = Usage(memory=4 << 20, descriptors=40)
# Before this, the cache is still filling.
LEAST_MINUTES_FOR_GROWTH = 10


def main() -> int:
    arguments = _arguments()
    folder, checker, done = Path(tempfile.mkdtemp(prefix="soak-")), Checker(), threading.Event()
    versions = open_versions(folder)
    with (
        server.running(arguments.binary.resolve(), folder) as ours,
        ThreadPoolExecutor(8) as threads,
    ):
        faults, traffic = Faults(ours, checker), []
        if not arguments.fault:
            # Do this first, because only a new index needs more disk space even to evict a page.
            faults.inject("full-disk")
        if arguments.visitors:
            traffic = [threads.submit(visitors.edit, ours.ports, versions, checker, done)] + [
                threads.submit(visitors.visit, name, ours.ports, checker, f"{name} {number}", done)
                for name in PROTOCOLS
                for number in range(VISITORS_EACH)
            ]
        # A thread that ends early has crashed, and the rest of the run would prove less.
        for thread in traffic:
            thread.add_done_callback(lambda _: done.set())
        try:
            usage = _inject_faults(faults, arguments.fault, arguments.minutes * 60, done)
        finally:
            done.set()
        for thread in traffic:
            thread.result()
    if arguments.minutes >= LEAST_MINUTES_FOR_GROWTH and not arguments.fault:
        _check_growth(usage, checker)
    if "panicked" in (folder / "log").read_text(errors="replace"):
        checker.fail("panics", "see the log")
    for what in (*PROTOCOLS, "hits", "logged-in hits", "purges acknowledged"):
        if arguments.visitors and not checker.counts[what]:
            checker.fail("nothing to judge", f"no {what}")
    return _report(checker, folder)


def _inject_faults(
    faults: Faults, chosen: list[str] | None, seconds: float, done: threading.Event
) -> list[Usage]:
    """Returns the resource usage during the second half, in which the server is not replaced."""
    phases = [chosen] if chosen else [list(ALL), list(KEEP_SERVER)]
    usage: list[Usage] = []
    for names in phases:
        end, usage = time.monotonic() + seconds / len(phases), []
        for number, name in enumerate(itertools.cycle(names)):
            if done.is_set() or (number >= len(names) and time.monotonic() > end):
                break
            time.sleep(PAUSE_SECONDS)
            usage.append(faults.server.usage())
            faults.inject(name)
    return usage


def _check_growth(usage: list[Usage], checker: Checker) -> None:
    """Compares the middle third of the second half with its last third."""
    third = len(usage) // 3
    for name, unit, scale in ("memory", "kB", 1024), ("descriptors", "open", 1):
        values = [getattr(sample, name) for sample in usage]
        before, after = median(values[third : 2 * third]), median(values[2 * third :])
        text = f"{name}: {before / scale:,.0f} {unit}, and later {after / scale:,.0f}"
        print(text)
        if after > before + getattr(SLACK, name):
            checker.fail("growth", text)


def _report(checker: Checker, folder: Path) -> int:
    for what, count in [*sorted(checker.counts.items()), *checker.failures.items()]:
        print(f"{count:>10,}  {what}")
    for what, seconds in checker.longest.items():
        print(f"{seconds:>8.3f} s  {what}")
    if checker.failures:
        print(*checker.examples, f"FAILED. The server's log is {folder / 'log'}.", sep="\n")
        return 1
    shutil.rmtree(folder)
    print("No wrong byte, no one else's page, no purged page, and no request lost.")
    return 0


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/soak", description=__doc__, allow_abbrev=False)
    parser.add_argument("--minutes", type=float, default=20, help="(default: 20)")
    parser.add_argument("--binary", type=Path, required=True, help="run this; build nothing")
    parser.add_argument(
        "--fault",
        action="append",
        choices=ALL,
        metavar="NAME",
        help=f"inflict only this fault; can be repeated. One of: {', '.join(ALL)}",
    )
    parser.add_argument(
        "--no-visitors",
        dest="visitors",
        action="store_false",
        help="send only the requests that judge each fault",
    )
    arguments = parser.parse_args()
    if not 0 <= arguments.minutes <= MAX_MINUTES:
        parser.error(f"--minutes must be from 0 to {MAX_MINUTES}")
    if not shutil.which(arguments.binary):
        parser.error(f"{arguments.binary} is not an executable")
    return arguments


if __name__ == "__main__":
    sys.exit(main())
