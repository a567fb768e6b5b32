"""The seeded visits and changes of a day, which are the same for every contender."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from random import Random
from typing import TypeVar

from bench.day.content import DRAFTS, Change, Content, Item, Kind, Layout

T = TypeVar("T")

VISITS_PER_CHANGE = 200
# Every ten changes are these, in a random order. A short day then has the same mix as a long one.
MIX = [
    *[Kind.EDIT] * 3,
    *[Kind.COMMENT] * 2,
    *(Kind.RETITLE, Kind.NEW_DRAFT, Kind.SAVE_DRAFT, Kind.PUBLISH, Kind.RETRACT),
]
# One draft must be left to edit.
MAX_VISITS = (DRAFTS - 1) * len(MIX) * VISITS_PER_CHANGE
# The percentages of visits that go to items, listings, searches and feeds.
SHARES = (70, 20, 5, 5)
# The place in the order of popularity at which a newly published item enters.
NEW_RANK = 4


@dataclass(frozen=True)
class Period:
    """A change, and the paths that are visited until the next one."""

    change: Change
    visits: list[str]


@dataclass(frozen=True)
class Day:
    # Each of these is fetched once, to fill the cache.
    warming: list[str]
    # The visits of the day before, which has no change. They tell a cache what is popular.
    eve: list[str]
    periods: list[Period]


def plan(layout: Layout, visits: int, seed: int) -> Day:
    planner = _Planner(layout, Random(seed))
    eve = [planner.visit() for _ in range(visits)]
    periods = [planner.period() for _ in range(visits // VISITS_PER_CHANGE)]

    # To save renders, leave out the items that are not visited today and were not popular before.
    items = {item.path: item for item in layout.items}
    today = dict.fromkeys(path for period in periods for path in period.visits)
    counts = Counter(eve)
    eve = [path for path in eve if path not in items or path in today or counts[path] > 1]
    warming = [path for path in dict.fromkeys([*eve, *today]) if _existed(path, items)]
    return Day(warming, eve, periods)


def _existed(path: str, items: dict[str, Item]) -> bool:
    return path not in items or items[path].is_public


class _Planner:
    def __init__(self, layout: Layout, random: Random) -> None:
        self._layout, self._random = layout, random
        self._content = Content(layout)
        # The numbers of the public items, with the most popular first.
        self._ranking = [item.number for item in layout.items if item.is_public]
        self._drafts = [item.number for item in layout.items if not item.is_public]
        self._kinds: list[Kind] = []
        random.shuffle(self._ranking)
        random.shuffle(self._drafts)

    def visit(self) -> str:
        layout = self._layout
        kinds = [None, layout.listings, layout.searches, layout.feeds]
        listings = self._random.choices(kinds, SHARES)[0]
        return (zipf(self._random, listings) if listings else self._popular_item()).path

    def period(self) -> Period:
        change = self._next_change()
        listing_before = self._listing_with(change.item)
        self._content.apply(change)
        visits = []
        if change.kind.is_visible:
            # Someone looks at the result at once: at the item, and at a listing that had or has it.
            visits = [change.item.path, *(listing_before or self._listing_with(change.item))]
        visits += [self.visit() for _ in range(VISITS_PER_CHANGE - len(visits))]
        return Period(change, visits)

    def _next_change(self) -> Change:
        self._kinds = self._kinds or self._random.sample(MIX, len(MIX))
        kind = self._kinds.pop()
        if kind is Kind.PUBLISH:
            item = self._content.items[self._drafts.pop()]
            self._ranking.insert(NEW_RANK, item.number)
        elif kind is Kind.SAVE_DRAFT:
            item = self._content.items[self._drafts[-1]]
        else:
            item = self._popular_item()
        if kind is Kind.RETRACT:
            self._ranking.remove(item.number)
        return self._content.change(kind, item)

    def _listing_with(self, item: Item) -> list[str]:
        """The most popular listing that shows the item, if there is one."""
        for listing in self._layout.listings:
            if any(listed.number == item.number for listed in self._content.listed(listing)):
                return [listing.path]
        return []

    def _popular_item(self) -> Item:
        return self._content.items[zipf(self._random, self._ranking)]


def zipf(random: Random, ranking: Sequence[T]) -> T:
    """Draws from a ranking that has the most popular first, by Zipf's law with exponent 1."""
    return random.choices(ranking, cum_weights=_zipf_weights(len(ranking)))[0]


@cache
def _zipf_weights(count: int) -> list[float]:
    return list(accumulate(1 / rank for rank in range(1, count + 1)))
