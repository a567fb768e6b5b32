"""A day on a site: what visits and changes cost a real Plone and a real WordPress."""

import hashlib
import json
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from bench.day import contenders, schedule
from bench.day.contenders import BASELINE, OURS, TITLES
from bench.day.plone import Plone
from bench.day.replay import PeriodResult, Replay, Result
from bench.day.schedule import Day
from bench.day.wordpress import WordPress
from bench.options import Options
from bench.report import Figure, Table, progress
from bench.rig import Rig

Application = type[Plone] | type[WordPress]

CASES: dict[str, Application] = {"plone": Plone, "wordpress": WordPress}
DEFAULT_VISITS = 2000


def run(rig: Rig, options: Options) -> Iterator[Table]:
    for application in options.cases_of(CASES):
        day = schedule.plan(application.layout, options.visits or DEFAULT_VISITS, options.seed)
        folder = _folder_of_results(rig, application, day)
        chosen = [name for name in _chosen(options) if contenders.applies(name, application)]
        for name in chosen:
            result = _measure(rig, options, application, day, name)
            (folder / f"{name}.json").write_text(json.dumps(asdict(result), indent=1) + "\n")
        progress(f"Each render and each outdated answer is listed in {folder}")
        files = {name: folder / f"{name}.json" for name in TITLES}
        results = {name: _load(file) for name, file in files.items() if file.exists()}
        earlier = [name for name in results if name not in chosen]
        yield _table(application, day, results, earlier)
        yield _targets(application, results)


def _chosen(options: Options) -> list[str]:
    def is_chosen(name: str) -> bool:
        if name == BASELINE:
            return options.baseline is not None
        return (OURS if name == OURS else "chain") in options.only

    return [name for name in options.contenders if name in TITLES and is_chosen(name)]


def _measure(rig: Rig, options: Options, application: Application, day: Day, name: str) -> Result:
    binary = {OURS: rig.binary, BASELINE: options.baseline}.get(name)
    start = time.monotonic()
    with rig.scope():
        site = application(rig)
        result = Replay(site, contenders.start(name, site, binary)).run(day)
    progress(
        f"{application.title}, {name}: {result.renders:,} renders and {result.outdated:,} outdated "
        f"answers, measured in {time.monotonic() - start:.0f} s"
    )
    return result


def _folder_of_results(rig: Rig, application: Application, day: Day) -> Path:
    """Each day has its own, so that only results of the same visits and changes are compared."""
    digest = hashlib.sha256(repr(day).encode()).hexdigest()[:8]
    folder = rig.scratch / f"day/results/{application.title.lower()}-{digest}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _load(file: Path) -> Result:
    fields = json.loads(file.read_text())
    periods = [PeriodResult(**period) for period in fields.pop("periods")]
    return Result(**fields, periods=periods)


def _table(
    application: Application, day: Day, results: dict[str, Result], earlier: list[str]
) -> Table:
    visits = sum(len(period.visits) for period in day.periods)
    note = f"{visits:,} visits and {len(day.periods)} changes, from a warm cache."
    if earlier:
        note += f" Kept from an earlier run: {', '.join(earlier)}."
    rows = {
        TITLES[name]: {
            "The application's CPU": Figure(result.cpu_seconds, "s"),
            "Renders": Figure(result.renders, digits=0),
            "Caused by changes": Figure(result.renders_for_changes, digits=0),
            "95th percentile": Figure(result.p95_seconds * 1000, "ms"),
            "Outdated answers": Figure(
                result.outdated, digits=0, at_most=0 if name == OURS else None
            ),
        }
        for name, result in results.items()
    }
    return Table(f"A day on a {application.title} site", note, rows)


def _targets(application: Application, results: dict[str, Result]) -> Table:
    rows = {}
    if ours := results.get(OURS):
        if baseline := results.get(BASELINE):
            ratio = ours.renders_for_changes / max(1, baseline.renders_for_changes)
            rows["Renders caused by changes, to the baseline build's"] = Figure(
                ratio, digits=2, at_most=0.1
            )
        as_fresh = [
            result.cpu_seconds
            for name, result in results.items()
            if name not in (OURS, BASELINE) and result.outdated <= ours.outdated
        ]
        if as_fresh:
            rows["CPU, to that of the cheapest chain that is as fresh"] = Figure(
                ours.cpu_seconds / min(as_fresh), digits=2, at_most=1
            )
    return Table(
        f"Forecourt's share on {application.title}",
        "Our figure divided by the other's. Below 1, we cost less.",
        {title: {"Ratio": figure} for title, figure in rows.items()},
    )
