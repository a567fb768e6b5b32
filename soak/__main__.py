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
from soak.clients import PROTOCOLS
from soak.faults import ALL, GENTLE, PAUSE_SECONDS, Faults
from soak.judge import Judge
from soak.server import Usage
from soak.versions import open_versions

VISITORS_EACH = 2
MAX_MINUTES = 24 * 60
# What is not growth: connections and open bodies come and go, and the allocator keeps some slack.
SLACK = Usage(memory=4 << 20, descriptors=40)
# Before this, the cache is still filling.
LEAST_MINUTES_FOR_GROWTH = 10


def main() -> int:
    arguments = _arguments()
    folder, judge, done = Path(tempfile.mkdtemp(prefix="soak-")), Judge(), threading.Event()
    versions = open_versions(folder)
    with (
        server.running(arguments.binary.resolve(), folder) as ours,
        ThreadPoolExecutor(8) as threads,
    ):
        faults, traffic = Faults(ours, judge), []
        if not arguments.fault:
            # Only a young index needs new room on the disk even to evict a page.
            faults.inflict("full-disk")
        if arguments.visitors:
            traffic = [threads.submit(visitors.edit, ours.ports, versions, judge, done)] + [
                threads.submit(visitors.visit, name, ours.ports, judge, f"{name} {number}", done)
                for name in PROTOCOLS
                for number in range(VISITORS_EACH)
            ]
        # One that ends early has crashed, and the rest of the run would prove less.
        for thread in traffic:
            thread.add_done_callback(lambda _: done.set())
        try:
            usage = _torment(faults, arguments.fault, arguments.minutes * 60, done)
        finally:
            done.set()
        for thread in traffic:
            thread.result()
    if arguments.minutes >= LEAST_MINUTES_FOR_GROWTH and not arguments.fault:
        _judge_growth(usage, judge)
    if "panicked" in (folder / "log").read_text(errors="replace"):
        judge.fault("panics", "see the log")
    for what in (*PROTOCOLS, "hits", "purges acknowledged"):
        if arguments.visitors and not judge.counts[what]:
            judge.fault("nothing to judge", f"no {what}")
    return _report(judge, folder)


def _torment(
    faults: Faults, chosen: list[str] | None, seconds: float, done: threading.Event
) -> list[Usage]:
    """Gives the usage through the second half, in which the server stays one process."""
    phases = [chosen] if chosen else [list(ALL), list(GENTLE)]
    usage: list[Usage] = []
    for names in phases:
        end, usage = time.monotonic() + seconds / len(phases), []
        for number, name in enumerate(itertools.cycle(names)):
            if done.is_set() or (number >= len(names) and time.monotonic() > end):
                break
            time.sleep(PAUSE_SECONDS)
            usage.append(faults.server.usage())
            faults.inflict(name)
    return usage


def _judge_growth(usage: list[Usage], judge: Judge) -> None:
    """Compares the middle third of the second half with its last third."""
    third = len(usage) // 3
    for name, unit, scale in ("memory", "kB", 1024), ("descriptors", "open", 1):
        values = [getattr(sample, name) for sample in usage]
        before, after = median(values[third : 2 * third]), median(values[2 * third :])
        text = f"{name}: {before / scale:,.0f} {unit}, and later {after / scale:,.0f}"
        print(text)
        if after > before + getattr(SLACK, name):
            judge.fault("growth", text)


def _report(judge: Judge, folder: Path) -> int:
    for what, count in [*sorted(judge.counts.items()), *judge.faults.items()]:
        print(f"{count:>10,}  {what}")
    for what, seconds in judge.longest.items():
        print(f"{seconds:>8.3f} s  {what}")
    if judge.faults:
        print(*judge.examples, f"FAILED. The server's log is {folder / 'log'}.", sep="\n")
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
