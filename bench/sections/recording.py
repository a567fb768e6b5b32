"""What it costs a Plone worker to record what a render reads."""

import json
import os
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench import plone
from bench.checks import require
from bench.options import Options
from bench.report import Figure, Table
from bench.rig import Rig

BENCH = Path(__file__).resolve().parent.parent
RENDERS_PER_ROUND = 15
TARGET_PERCENT = 3


def run(rig: Rig, options: Options) -> Iterator[Table]:
    instance = plone.install(rig)
    plone.Cluster(rig, instance, "workers = 1", [rig.server_core])
    python = instance / json.loads((instance / "instance.json").read_text())["python"]
    renders = options.rounds * RENDERS_PER_ROUND
    done = subprocess.run(
        [python, "-P", BENCH / "recording_cost.py", instance, str(renders)],
        env={**os.environ, "PYTHONPATH": str(BENCH.parent / "plone")},
        stdout=subprocess.PIPE,
    )
    require(done.returncode == 0, "the renders failed")
    report, rows = json.loads(done.stdout), {}
    for page, (plain, recorded) in report["seconds"].items():
        ratio = statistics.median(one / other for one, other in zip(recorded, plain, strict=True))
        rows[f"`{page}`"] = {
            "Not recorded": Figure(statistics.median(plain) * 1000, "ms"),
            "Recording adds": Figure((ratio - 1) * 100, "%", at_most=TARGET_PERCENT),
        }
    yield Table(
        "Recording what a Plone page reads",
        f"The CPU of a render, as the median of {renders} pairs in one process, with "
        f"{report['objects']:,} objects in the connection's cache.",
        rows,
    )
