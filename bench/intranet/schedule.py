"""The seeded visits and changes of a working day, which are the same for every contender."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from random import Random

from bench.day.content import Change, Content, Item, Kind
from bench.day.plone import NEWS
from bench.day.schedule import NEW_RANK, VISITS_PER_CHANGE, zipf
from bench.intranet.layout import (
    FOLDERS,
    GROUPS,
    LAYOUT,
    PEOPLE,
    READERS,
    Person,
    closed_to_all_but,
    owner,
)

DAY_SECONDS = 8 * 3600
# Every ten changes are these, in a random order.
MIX = [*[Kind.EDIT] * 6, Kind.RETITLE, Kind.NEW_ITEM, Kind.PUBLISH, Kind.RETRACT]
PAGES_PER_SITTING = 5
SECONDS_PER_PAGE = 30
# How many visits of each period are drawn to be checked, beside those that follow its change.
SAMPLED = 2


@dataclass(frozen=True)
class Visit:
    person: Person
    path: str
    # When it would happen on a real day.
    second: float
    is_checked: bool = False


@dataclass(frozen=True)
class Period:
    """A change, and the visits until the next one."""

    change: Change
    # The visits that come at once, to see the change.
    first: list[Visit]
    # In a sitting, one person reads a few pages in a row. Nobody has two in a period.
    sittings: list[list[Visit]]

    @property
    def visits(self) -> list[Visit]:
        return [*self.first, *(visit for sitting in self.sittings for visit in sitting)]


def plan(visits: int, seed: int) -> list[Period]:
    count, planner = visits // VISITS_PER_CHANGE, _Planner(Random(seed))
    seconds = DAY_SECONDS / count
    return [planner.period(number * seconds, seconds) for number in range(count)]


def people_in(periods: Iterable[Period]) -> list[Person]:
    return list(dict.fromkeys(visit.person for period in periods for visit in period.visits))


class _Planner:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._content = Content(LAYOUT)
        self._numbers = {item.path: item.number for item in LAYOUT.items}
        others = [*FOLDERS, *(item.path for item in LAYOUT.items if item.is_public)]
        random.shuffle(others)
        # The paths that readers may see, with the most popular first.
        self._ranking = ["/", NEWS, *others]
        self._drafts = [item.number for item in LAYOUT.items if not item.is_public]
        self._kinds: list[Kind] = []
        self._last_readers: dict[str, Person] = {}

    def period(self, start: float, seconds: float) -> Period:
        change = self._next_change()
        item = change.item
        self._content.apply(change)
        self._numbers[item.path] = item.number
        first = [
            Visit(owner(item), item.path, start, is_checked=True),
            Visit(self._reader_of(item.path), item.path, start, is_checked=True),
            Visit(self._reader_of(item.group), item.group, start, is_checked=True),
        ]
        period = Period(change, first, self._sittings(len(first), start, seconds))
        readings = (visit for visit in period.visits if not visit.person.is_editor)
        self._last_readers |= {visit.path: visit.person for visit in readings}
        return period

    def _sittings(self, taken: int, start: float, seconds: float) -> list[list[Visit]]:
        random, places = self._random, range(VISITS_PER_CHANGE - taken)
        rankings = {
            group: [path for path in self._ranking if closed_to_all_but(path) in (None, group)]
            for group in GROUPS
        }
        people = random.sample(PEOPLE, len(places[::PAGES_PER_SITTING]))
        visits = []
        for place in places:
            sitting, page = divmod(place, PAGES_PER_SITTING)
            person = people[sitting]
            second = start + seconds * sitting / len(people) + page * SECONDS_PER_PAGE
            visits.append(Visit(person, zipf(random, rankings[person.group]), second))
        for place in random.sample(places, SAMPLED):
            visits[place] = replace(visits[place], is_checked=True)
        return [visits[at : at + PAGES_PER_SITTING] for at in places[::PAGES_PER_SITTING]]

    def _reader_of(self, path: str) -> Person:
        """Whoever read the page last, since a cache may have kept it for them, or else anybody."""
        able = [reader for reader in READERS if reader.may_enter(path)]
        return self._last_readers.get(path) or self._random.choice(able)

    def _next_change(self) -> Change:
        self._kinds = self._kinds or self._random.sample(MIX, len(MIX))
        kind = self._kinds.pop()
        change = self._content.change(kind, self._item_for(kind))
        if kind in (Kind.NEW_ITEM, Kind.PUBLISH):
            self._ranking.insert(NEW_RANK, change.item.path)
        elif kind is Kind.RETRACT:
            self._ranking.remove(change.item.path)
        return change

    def _item_for(self, kind: Kind) -> Item:
        items = self._content.items
        if kind is Kind.PUBLISH:
            return items[self._drafts.pop()]
        ranking = [items[self._numbers[path]] for path in self._ranking if path in self._numbers]
        if kind is Kind.RETRACT:
            # In a group's section, every item is private already.
            ranking = [item for item in ranking if not closed_to_all_but(item.path)]
        elif kind is Kind.NEW_ITEM and self._random.random() < 0.5:
            ranking = [item for item in ranking if item.group == NEWS]
        return zipf(self._random, ranking)
