"""Turns what the contenders have played into figures for the whole day."""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter

from bench.day.schedule import VISITS_PER_CHANGE
from bench.intranet import lifetimes
from bench.intranet.replay import Part, Replay
from bench.intranet.schedule import DAY_SECONDS, Period, people_in
from bench.intranet.site import TITLES
from bench.report import Figure, Table
from bench.servers import OURS

TARGET = 0.1
# The shares of the day after which the ratio is shown.
POINTS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)

Measure = Callable[[Part], float]
CPU: Measure = attrgetter("cpu_seconds")
RENDERS: Measure = attrgetter("renders")


def until(count: int, measure: Measure, replay: Replay, day: Sequence[Period]) -> float:
    """The total for all of the day's logins and its first `count` periods.

    A contender that has played only a part of the day is charged its mean for each login and for
    each period.
    """
    played = replay.periods
    logins = measure(replay.logins) * len(people_in(day)) / len(people_in(day[: len(played)]))
    if len(played) == len(day):
        return logins + sum(map(measure, played[:count]))
    return logins + sum(map(measure, played)) * count / len(played)


def costs(replays: Mapping[str, Replay], day: Sequence[Period]) -> Table:
    rows = {}
    for name, replay in replays.items():
        parts, visits = replay.periods, len(replay.periods) * VISITS_PER_CHANGE
        wrong = sum(len(part.wrong) for part in parts)
        others = sum(len(part.requests) - part.renders for part in parts)
        rows[TITLES[name]] = {
            "Visits played": Figure(visits, digits=0),
            "CPU for a login": Figure(
                replay.logins.cpu_seconds / len(people_in(day[: len(parts)])) * 1000, "ms", 0
            ),
            "CPU for a visit": Figure(sum(map(CPU, parts)) / visits * 1000, "ms"),
            "Renders for 100 visits": Figure(sum(map(RENDERS, parts)) / visits * 100),
            "Other requests for 100 visits": Figure(others / visits * 100),
            "CPU for the day": Figure(until(len(day), CPU, replay, day), "s", 0),
            "Pages compared": Figure(sum(part.checked for part in parts), digits=0),
            "Wrong pages": Figure(wrong, digits=0, at_most=0 if name == OURS else None),
        }
    note = (
        f"{len(people_in(day))} people log in, and make {len(day) * VISITS_PER_CHANGE:,} visits "
        f"and {len(day)} changes. The CPU is that of Zope and ZEO. For a contender that played "
        "only the first visits, the day's CPU is calculated from its means."
    )
    return Table("A day on an intranet", note, rows)


def ratios(replays: Mapping[str, Replay], day: Sequence[Period]) -> Table:
    ours, rows = replays[OURS], {}
    for count in sorted({max(1, round(len(day) * point)) for point in POINTS}):
        cpu, is_end = until(count, CPU, ours, day), count == len(day)
        rows[f"After {count * VISITS_PER_CHANGE:,} visits"] = {
            "Our CPU": Figure(cpu, "s", 0),
            "Our renders": Figure(until(count, RENDERS, ours, day), digits=0),
            **_to_peers(cpu, count, replays, day, TARGET if is_end else None),
        }

    expired = lifetimes.expiries((visit for period in day for visit in period.visits), ours.hits)
    each = sum(map(CPU, ours.periods)) / sum(map(RENDERS, ours.periods))
    cpu = until(len(day), CPU, ours, day) + expired.pages * each
    rows[f"Calculated for {DAY_SECONDS // 3600} real hours"] = {
        "Our CPU": Figure(cpu, "s", 0),
        "Our renders": Figure(until(len(day), RENDERS, ours, day) + expired.pages, digits=0),
        **_to_peers(cpu, len(day), replays, day, None),
    }
    note = (
        "Our CPU since the morning, with all logins, divided by the other's. The last row adds a "
        f"render for each of the {expired.pages:,} hits on a page that would have expired. It "
        f"leaves out {expired.sessions:,} requests to renew a session, which render nothing."
    )
    return Table("Forecourt's share along the day", note, rows)


def _to_peers(
    cpu: float,
    count: int,
    replays: Mapping[str, Replay],
    day: Sequence[Period],
    target: float | None,
) -> dict[str, Figure]:
    return {
        TITLES[name]: Figure(
            cpu / until(count, CPU, replay, day),
            digits=3,
            at_most=target if name == "chain" else None,
        )
        for name, replay in replays.items()
        if name != OURS
    }
