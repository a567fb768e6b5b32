"""Replays a day through one contender, and measures what it costs the application."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from statistics import quantiles

from bench.checks import require
from bench.day.contenders import Front
from bench.day.content import Content
from bench.day.schedule import Day, Period
from bench.day.site import DOMAIN, TIMEOUT, Site
from bench.rig import HOST

VISITORS = 2
# The most visits a second during the day. A visitor who waits for an answer makes no other visit.
PACE = 200
# For how many seconds the application must be idle before a change, and at both ends of the day.
IDLE_BETWEEN = 0.5
IDLE_AT_ENDS = 3
HEADERS = {"Host": DOMAIN, "Accept": "text/html,application/xml;q=0.9,*/*;q=0.8"}


@dataclass(frozen=True)
class Visit:
    path: str
    seconds: float
    # Why the answer was outdated, with the `Cache-Status` that it had.
    fault: str | None


@dataclass(frozen=True)
class PeriodResult:
    """What happened from one change to the next."""

    change: str
    rendered: list[str]
    outdated: list[str]


@dataclass(frozen=True)
class Result:
    cpu_seconds: float
    # The renders of the day before, with a warm cache and no change.
    quiet_renders: int
    p95_seconds: float
    periods: list[PeriodResult]

    @property
    def renders(self) -> int:
        return sum(len(period.rendered) for period in self.periods)

    @property
    def renders_for_changes(self) -> int:
        return self.renders - self.quiet_renders

    @property
    def outdated(self) -> int:
        return sum(len(period.outdated) for period in self.periods)


class Replay:
    def __init__(self, site: Site, front: Front) -> None:
        self._site, self._front = site, front
        self._content = Content(site.layout)
        self._waits: list[float] = []

    def run(self, day: Day) -> Result:
        self._visit_unchanged(day.warming)
        self._site.await_idle(IDLE_BETWEEN)
        warm = len(self._site.rendered())
        require(warm >= len(day.warming), f"only {warm} renders were counted for a cold cache")
        self._visit_unchanged(day.eve)
        self._site.await_idle(IDLE_AT_ENDS)
        quiet_renders, cpu_before = len(self._site.rendered()) - warm, self._site.cpu_seconds()
        periods = [self._play(period, period is day.periods[-1]) for period in day.periods]
        cpu_seconds = self._site.cpu_seconds() - cpu_before
        return Result(cpu_seconds, quiet_renders, quantiles(self._waits, n=20)[-1], periods)

    def _visit_unchanged(self, paths: Sequence[str]) -> None:
        """Before any change, an answer that seems outdated means that the model is wrong."""
        for visit in self._visit_all(paths, interval=0):
            require(not visit.fault, f"before any change, {visit.path} {visit.fault}")

    def _play(self, period: Period, is_last: bool) -> PeriodResult:
        change, before = period.change, len(self._site.rendered())
        self._site.make(change, self._front.server)
        self._front.after_change(change)
        self._content.apply(change)
        visits = self._visit_all(period.visits, interval=1 / PACE)
        self._waits += [visit.seconds for visit in visits]
        # Refills and refreshes must be paid for, and not be overtaken by the next purge.
        self._site.await_idle(IDLE_AT_ENDS if is_last else IDLE_BETWEEN)
        return PeriodResult(
            f"{change.kind.value}: {change.item.path}",
            rendered=self._site.rendered()[before:],
            outdated=[f"{visit.path} {visit.fault}" for visit in visits if visit.fault],
        )

    def _visit_all(self, paths: Sequence[str], interval: float) -> list[Visit]:
        """Makes the visits in order. A visitor takes the next one after they have an answer."""
        remaining = iter(paths)
        with ThreadPoolExecutor(VISITORS) as pool:
            jobs = [
                pool.submit(self._visitor, remaining, interval * VISITORS) for _ in range(VISITORS)
            ]
        return [visit for job in jobs for visit in job.result()]

    def _visitor(self, paths: Iterator[str], interval: float) -> list[Visit]:
        visits = []
        with closing(HTTPConnection(HOST, self._front.server.port, timeout=TIMEOUT)) as connection:
            for path in paths:
                visits.append(self._visit(connection, path))
                time.sleep(max(0, interval - visits[-1].seconds))
        return visits

    def _visit(self, connection: HTTPConnection, path: str) -> Visit:
        start = time.monotonic()
        connection.request("GET", path, headers=HEADERS)
        response = connection.getresponse()
        body = response.read()
        seconds = time.monotonic() - start
        require(response.status in (200, 302, 404), f"{path} gave {response.status}")
        fault = self._content.fault(path, response.status, body)
        status = response.getheader("Cache-Status")
        return Visit(path, seconds, f"{fault} ({status})" if fault and status else fault)
