"""A Plone on which everybody is logged in: what a working day costs Zope, and one first render."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

from bench.day.schedule import VISITS_PER_CHANGE
from bench.intranet import first_render, schedule, tables
from bench.intranet.layout import PEOPLE
from bench.intranet.replay import Replay
from bench.intranet.schedule import Period
from bench.intranet.site import STARTS, Intranet
from bench.options import Options
from bench.report import Table, progress
from bench.rig import Rig
from bench.servers import OURS

DEFAULT_VISITS = 100 * len(PEOPLE)
DEFAULT_PEER_VISITS = 600


def run(rig: Rig, options: Options) -> Iterator[Table]:
    for case in options.cases_of(CASES):
        with rig.scope():
            yield from case(rig, options)


def _first_render(rig: Rig, options: Options) -> Iterator[Table]:
    if OURS in options.only:
        yield first_render.measure(rig, options.rounds)


def _day(rig: Rig, options: Options) -> Iterator[Table]:
    day = schedule.plan(options.visits or DEFAULT_VISITS, options.seed)
    leading = day[: options.peer_visits // VISITS_PER_CHANGE]
    parts = {name: day if name == OURS else leading for name in _chosen(options)}
    replays = {name: Replay(STARTS[name](Intranet(rig))) for name in parts}
    for name, replay in replays.items():
        progress(f"{name}: warming up, and logging in")
        replay.warm_up()
        replay.log_in(schedule.people_in(parts[name]))
    for name, period in in_turn(parts):
        start = time.monotonic()
        replays[name].play(period)
        part = replays[name].periods[-1]
        progress(
            f"{name}, {part.title}: {part.renders} renders, {part.cpu_seconds:.1f} s of CPU and "
            f"{len(part.wrong)} wrong pages, in {time.monotonic() - start:.1f} s"
        )
    _save(rig, replays)
    yield tables.costs(replays, day)
    if OURS in replays:
        yield tables.ratios(replays, day)


def _chosen(options: Options) -> list[str]:
    return [
        name
        for name in STARTS
        if name in options.contenders and (OURS if name == OURS else "chain") in options.only
    ]


def in_turn(parts: Mapping[str, Sequence[Period]]) -> list[tuple[str, Period]]:
    """Spreads each contender's periods evenly over the run, because the machine's speed drifts."""
    turns = [
        ((number + 0.5) / len(periods), name, period)
        for name, periods in parts.items()
        for number, period in enumerate(periods)
    ]
    return [(name, period) for _, name, period in sorted(turns, key=lambda turn: turn[0])]


def _save(rig: Rig, replays: Mapping[str, Replay]) -> None:
    folder = rig.scratch / "day/results/intranet"
    folder.mkdir(parents=True, exist_ok=True)
    for name, replay in replays.items():
        parts = [asdict(part) for part in [replay.logins, *replay.periods]]
        (folder / f"{name}.json").write_text(json.dumps(parts, indent=1) + "\n")
    progress(f"Each request to Zope and each wrong page is listed in {folder}")


CASES = {"working-day": _day, "first-render": _first_render}
