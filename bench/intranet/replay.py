"""Plays the day on one contender, a period at a time, and measures what it costs Zope."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle, islice
from random import Random
from typing import TypeVar

from bench.checks import require
from bench.day.content import Change, Content, Kind
from bench.day.plone import NEWS
from bench.day.replay import VISITORS
from bench.intranet import actions, judge
from bench.intranet.browser import Answer, Browser, Entrance
from bench.intranet.layout import FOLDERS, LAYOUT, TESTER, Person, owner
from bench.intranet.schedule import Period, Visit
from bench.intranet.site import Contender

T = TypeVar("T")

WARMING_PAGES = 60
WARMING_LOGINS = 6
IDLE_SECONDS = 0.1


@dataclass
class Part:
    """What a part of the day has cost: the logins, or a period."""

    title: str
    cpu_seconds: float = 0
    # The lines that count_renders.py has logged.
    requests: list[str] = field(default_factory=list)
    checked: int = 0
    wrong: list[str] = field(default_factory=list)

    @property
    def renders(self) -> int:
        return sum(line.startswith("page ") for line in self.requests)


class Replay:
    def __init__(self, contender: Contender) -> None:
        self._site, self._entrances = contender.site, contender.entrances
        self._reference = contender.reference
        self._browsers: dict[Person, Browser] = {}
        self._identities = judge.Identities()
        # The CPU time and the number of requests up to which everything is counted or left out.
        self._settled = 0.0, 0
        self.logins = Part("the logins")
        self.periods: list[Part] = []
        # The visits that Forecourt answered from its cache.
        self.hits: set[Visit] = set()

    def warm_up(self) -> None:
        """Warms Zope's processes, and proves that the check of pages can fail."""
        places = ["/", NEWS, *FOLDERS, *(item.path for item in LAYOUT.items if item.is_public)]
        paths = Random(0).sample(list(filter(TESTER.may_enter, places)), WARMING_PAGES)
        # Forecourt chooses a worker by the login's cookie, so it takes several to warm them all.
        logins = [actions.log_in(TESTER, self._entrances[0]) for _ in range(WARMING_LOGINS)]
        jobs = list(zip(cycle(logins), paths))
        self._in_parallel(lambda job, way: Browser(way, job[0].cookies).get(job[1]), jobs)
        self._prove_the_check(logins[0])

    def _prove_the_check(self, tester: Browser) -> None:
        item = next(item for item in LAYOUT.items if TESTER.may_enter(item.path))
        editor = actions.log_in(owner(item), self._entrances[0])

        def is_rejected(page: Answer, browser: Browser) -> bool:
            return judge.fault(page, item.path, browser, self._reference) is not None

        old = tester.open(item.path)
        require(is_rejected(old, editor), "the check accepts another person's page")
        actions.make(Content(LAYOUT).change(Kind.EDIT, item), editor)
        self._site.await_idle(IDLE_SECONDS)
        require(is_rejected(old, tester), "the check accepts a page from before an edit")
        # The day expects the first version of every text.
        actions.make(Change(Kind.EDIT, item), editor)

    def log_in(self, people: Sequence[Person]) -> None:
        def arrive(person: Person, entrance: Entrance) -> None:
            self._browsers[person] = actions.log_in(person, entrance)

        self._leave_out_the_past()
        with self._measuring(self.logins):
            self._in_parallel(arrive, people)

    def play(self, period: Period) -> None:
        change, to_check = period.change, list[tuple[Visit, Answer]]()
        part = Part(f"{change.kind.value}: {change.item.path}")

        def read(sitting: list[Visit], entrance: Entrance) -> None:
            for visit in sitting:
                page = self._visit(visit, entrance)
                if visit.is_checked:
                    to_check.append((visit, page))
                else:
                    _note(part, visit, self._identities.fault(page, visit.person))

        with self._measuring(part):
            actions.make(change, self._browsers[owner(change.item)])
            read(period.first, self._entrances[0])
            self._in_parallel(read, period.sittings)
        # Nothing has changed since these pages were sent.
        for visit, page in to_check:
            fault = judge.fault(page, visit.path, self._browsers[visit.person], self._reference)
            _note(part, visit, fault or self._identities.fault(page, visit.person))
        part.checked = len(to_check)
        self._leave_out_the_past()
        self.periods.append(part)

    def _visit(self, visit: Visit, entrance: Entrance) -> Answer:
        browser = self._browsers[visit.person]
        # A sitting may reach into the next period, and a browser's clock must not go back.
        browser.entrance, browser.now = entrance, max(browser.now, visit.second)
        page = browser.open(visit.path)
        if page.is_hit:
            self.hits.add(visit)
        return page

    def _in_parallel(self, work: Callable[[T, Entrance], object], jobs: Sequence[T]) -> None:
        remaining = iter(jobs)

        def lane(entrance: Entrance) -> None:
            for job in remaining:
                work(job, entrance)

        with ThreadPoolExecutor(VISITORS) as pool:
            list(pool.map(lane, islice(cycle(self._entrances), VISITORS)))

    @contextmanager
    def _measuring(self, part: Part) -> Iterator[None]:
        """Counts the block, and what Zope has done by itself since the last part or check."""
        yield
        self._site.await_idle(IDLE_SECONDS)
        (cpu_before, count_before), log = self._settled, self._site.rendered()
        self._settled = self._site.cpu_seconds(), len(log)
        part.cpu_seconds, part.requests = self._settled[0] - cpu_before, log[count_before:]

    def _leave_out_the_past(self) -> None:
        self._site.await_idle(IDLE_SECONDS)
        self._settled = self._site.cpu_seconds(), len(self._site.rendered())


def _note(part: Part, visit: Visit, fault: str | None) -> None:
    if fault:
        part.wrong.append(f"{visit.path} for {visit.person.login} {fault}")
