"""Measures Forecourt beside its peers, and prints Markdown tables.

Exit status: 0 measured, whether or not the targets were met; 1 a check failed; 2 wrong usage.
"""

import argparse
import json
import os
import resource
import signal
import sys
from collections.abc import Callable, Collection
from dataclasses import asdict
from http.client import HTTPException
from pathlib import Path
from subprocess import SubprocessError

from bench import logged_in_hit, machine
from bench.checks import BenchError
from bench.day import contenders
from bench.day.schedule import MAX_VISITS, VISITS_PER_CHANGE
from bench.intranet.site import STARTS
from bench.options import Options
from bench.report import Table
from bench.rig import Rig
from bench.sections import (
    agreement,
    cluster,
    cpu,
    crawl,
    day,
    flood,
    fragments,
    handshake,
    http2,
    http3,
    idle,
    intranet,
    memory,
    overhead,
    overload,
    plone,
    purge,
    ratio,
    recording,
    recovery,
    scale,
    static,
    traffic,
)
from bench.servers import NAMES, OURS

ROOT = Path(__file__).resolve().parent.parent
SECTIONS = {
    "cpu": cpu.run,
    "traffic": traffic.run,
    "static": static.run,
    "count": overhead.run_count,
    "guards": overhead.run_guards,
    "http2": http2.run,
    "http3": http3.run,
    "handshake": handshake.run,
    "idle": idle.run,
    "memory": memory.run,
    "scale": scale.run,
    "overload": overload.run,
    "purge": purge.run,
    "cluster": cluster.run,
    "ratio": ratio.run,
    "flood": flood.run,
    "crawl": crawl.run,
    "recovery": recovery.run,
    "plone": plone.run,
    "day": day.run,
    "intranet": intranet.run,
    "recording": recording.run,
    "fragments": fragments.run,
    "agreement": agreement.run,
}
CASES = [
    name
    for each in (
        cpu,
        logged_in_hit,
        traffic,
        static,
        http2,
        http3,
        handshake,
        fragments,
        day,
        intranet,
    )
    for name in each.CASES
]
CONTENDERS = list(dict.fromkeys([*contenders.TITLES, *STARTS]))
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main() -> int:
    arguments = _arguments()
    options = Options(
        arguments.rounds,
        arguments.seconds,
        arguments.only,
        arguments.case,
        arguments.baseline,
        arguments.contender,
        arguments.visits,
        arguments.seed,
        arguments.peer_visits,
    )
    rig = _rig(arguments.binary.resolve())
    description = machine.describe()
    print(f"{description}\n", flush=True)

    tables: dict[str, list[Table]] = {}
    failures = {}
    for name in arguments.sections or SECTIONS:
        tables[name] = []
        try:
            _run_section(name, rig, options, tables[name])
        except (BenchError, HTTPException, OSError, SubprocessError) as error:
            failures[name] = str(error) if isinstance(error, BenchError) else repr(error)
            print(f"**The {name} section failed:** {failures[name]}\n", flush=True)

    if arguments.json:
        report = {"machine": description, "sections": tables, "failures": failures}
        arguments.json.write_text(json.dumps(report, default=asdict, indent=2) + "\n")
    return 1 if failures else 0


def _run_section(name: str, rig: Rig, options: Options, tables: list[Table]) -> None:
    with rig.scope():
        for table in SECTIONS[name](rig, options):
            if table.rows:
                tables.append(table)
                print(table.markdown(), flush=True)


def _rig(binary: Path) -> Rig:
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("The benchmarks need two cores: one for the server and one for the load.")
    # wrk and our own clients inherit this, which keeps them off the server's core.
    os.sched_setaffinity(0, {cores[1]})
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for number in STOP_SIGNALS:
        signal.signal(number, _unwind)
    return Rig(ROOT / "target/bench", binary, server_core=cores[0], load_core=cores[1])


def _unwind(number: int, _frame: object) -> None:
    # A second Ctrl-C must not cut the clean-up short.
    for other in STOP_SIGNALS:
        signal.signal(other, signal.SIG_IGN)
    sys.exit(128 + number)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("sections", nargs="*", type=_one_of(SECTIONS), metavar="SECTION", help=_listed(SECTIONS))
    add("--rounds", type=_positive, default=7, metavar="N", help="rounds to a median (default: 7)")
    add("--seconds", type=_positive, default=1, metavar="S", help="of a timed round (default: 1)")
    for flag, names in ("--only", NAMES), ("--case", CASES), ("--contender", CONTENDERS):
        add(flag, type=_some_of(names), default=[*names], metavar="NAME,...", help=_listed(names))
    add("--json", type=Path, metavar="FILE", help="also write the figures to this file")
    built = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/forecourt"
    add("--binary", type=Path, default=built, metavar="PATH", help="measure this; build nothing")
    add(
        "--baseline",
        type=_program,
        metavar="PATH",
        help="another build, as a peer in `cpu` and `day`",
    )
    add(
        "--visits",
        type=_visits,
        metavar="N",
        help=f"in `day` and `intranet` (defaults: {day.DEFAULT_VISITS}, {intranet.DEFAULT_VISITS})",
    )
    add(
        "--peer-visits",
        type=_visits,
        default=intranet.DEFAULT_PEER_VISITS,
        metavar="N",
        help="how many of them the peers play in `intranet` (default: %(default)s)",
    )
    add("--seed", type=_positive, default=1, metavar="N", help="of the day (default: 1)")

    arguments = parser.parse_intermixed_args()
    if OURS in arguments.only and not os.access(arguments.binary, os.X_OK):
        parser.error(f"{arguments.binary} is not an executable")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"{arguments.json.parent} is not a folder")
    return arguments


def _listed(names: Collection[str]) -> str:
    return f"{', '.join(names)} (default: all)"


def _one_of(names: Collection[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in names:
            raise argparse.ArgumentTypeError(f"`{text}` is not one of {', '.join(names)}")
        return text

    return parse


def _some_of(names: Collection[str]) -> Callable[[str], list[str]]:
    return lambda text: list(dict.fromkeys(map(_one_of(names), text.split(","))))


def _program(text: str) -> Path:
    if not os.access(text, os.X_OK):
        raise argparse.ArgumentTypeError(f"{text} is not an executable")
    return Path(text).resolve()


def _visits(text: str) -> int:
    visits = _positive(text)
    if visits % VISITS_PER_CHANGE or visits > MAX_VISITS:
        raise argparse.ArgumentTypeError(
            f"`{text}` is not a multiple of {VISITS_PER_CHANGE} up to {MAX_VISITS}"
        )
    return visits


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"`{text}` is not a whole number above 0")
    return int(text)


if __name__ == "__main__":
    sys.exit(main())
