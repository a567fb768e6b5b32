"""Works out when a query for a range of dates gives other results, although nothing is written.

A query does not say whether its dates are fixed or move with the present, so all are taken to move.
A date with the present minute moves steadily, as in "upcoming events" or "the last seven days". Any
other is taken to jump once a day at its own time of day, as "since midnight" does.
"""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import date, datetime, timezone
from typing import Any

from DateTime import DateTime

MINUTE, HOUR, DAY = 60, 3600, 86_400
# How long before a query its date may have been read from the clock.
SLACK = 60
# The lifetime of a page that compares with a range of dates, other than by Plone's own rules.
UNKNOWN_RANGE = 5 * MINUTE


def of(index: Any, part: Any, now: float) -> Iterator[float]:
    """The deadlines for one part of a query on an index of dates."""
    if not (part.get("range") or part.get("usage")):
        return
    for moment in map(_seconds, part.keys):
        if moment is None:
            continue
        if (now - moment) % DAY > SLACK:
            yield now + (moment - now) % DAY
        if (now - moment) % HOUR <= SLACK and (wait := _until_next(index, moment)) is not None:
            yield now + max(wait - (now - moment) % HOUR, 0)


def _until_next(index: Any, moment: float) -> float | None:
    """The seconds until a moving date reaches or leaves the next indexed minute, a day at most."""

    def indexed(minutes: int) -> int:
        later = datetime.fromtimestamp(moment + minutes * MINUTE, timezone.utc)
        value: int = index._convert(later)
        return value

    try:
        following = index._index.minKey(indexed(0))
    except ValueError:
        return None
    minutes = bisect_left(range(DAY // MINUTE), following, key=indexed)
    return max(minutes, 1) * MINUTE - moment % MINUTE


def _seconds(value: Any) -> float | None:
    if isinstance(value, str) and value:
        value = DateTime(value)
    if isinstance(value, DateTime):
        return float(value.timeTime())
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, date):
        return datetime(value.year, value.month, value.day).timestamp()
    return float(value) if isinstance(value, (int, float)) else None
