"""Calculates what Forecourt's lifetimes would add if the day were not compressed."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from bench.intranet.layout import Person
from bench.intranet.schedule import Visit

# What the Plone profile and its workers say.
PAGE_SECONDS = 3600
SESSION_SECONDS = 600


@dataclass(frozen=True)
class Expiries:
    # The hits on a copy that would have expired, each of which would be a render.
    pages: int
    # The visits whose session would have expired, each of which would ask Zope who the visitor is.
    sessions: int


def expiries(visits: Iterable[Visit], hits: Collection[Visit]) -> Expiries:
    """Follows each copy and each session through the times that the visits have on a real day."""
    rendered: dict[tuple[str, bool, str], float] = {}
    renewed: dict[Person, float] = {}
    pages = sessions = 0
    for visit in visits:
        person, now = visit.person, visit.second
        copy = person.group, person.is_editor, visit.path
        if now - renewed.get(person, 0) > SESSION_SECONDS:
            sessions += 1
            renewed[person] = now
        has_expired = visit in hits and now - rendered.get(copy, 0) > PAGE_SECONDS
        pages += has_expired
        if has_expired or visit not in hits:
            rendered[copy] = renewed[person] = now
    return Expiries(pages, sessions)
