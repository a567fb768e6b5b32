"""What a page that is in no cache costs in our worker, beside a Zope with nothing of ours."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from bench import procfs
from bench.checks import require
from bench.intranet import actions, judge, layout
from bench.intranet.browser import Answer, Browser
from bench.intranet.site import Contender, Intranet, with_forecourt
from bench.report import Figure, Table, progress
from bench.rig import Rig

PAIRS_PER_ROUND = 10
MAX_PAIRS = 120
WARMING_PAIRS = 25
TARGET = 0.7
# Zope finishes a request a little after it has answered.
SETTLE_SECONDS = 0.02
OPEN_SECTION = layout.OPEN_SECTIONS[0]
# The Plone profile passes every request that has this cookie, and Plone ignores it.
BYPASS_COOKIE = {"_ZopeId": "1"}
SHARED = "Logged in, rendered for the class"


class _WithOneWorker(Intranet):
    workers = 1


@dataclass(frozen=True)
class _Row:
    title: str
    cookies: dict[str, str]
    # The first few are for warming.
    paths: list[str]


def measure(rig: Rig, rounds: int) -> Table:
    pairs = min(rounds * PAIRS_PER_ROUND, MAX_PAIRS)
    site = _WithOneWorker(rig)
    site.open_to_strangers(OPEN_SECTION)
    served = with_forecourt(site)
    reader = layout.READERS[0]
    cookies = actions.log_in(reader, served.entrances[0]).cookies

    items = [item.path for item in layout.LAYOUT.items if item.is_public]
    paths = list(filter(reader.may_enter, [*layout.FOLDERS, *items]))
    Random(0).shuffle(paths)
    public = [path for path in paths if path.startswith(OPEN_SECTION)]
    closed = [path for path in paths if path not in public]
    rows = [
        _Row(SHARED, cookies, closed[::2]),
        _Row("Logged in, passed for the person", cookies | BYPASS_COOKIE, closed[1::2]),
        _Row("A stranger", {}, public),
    ]

    samples: dict[str, list[Sequence[float]]] = {row.title: [] for row in rows}
    for number in range(WARMING_PAIRS + pairs):
        for row in rows:
            samples[row.title].append(_pair(served, row, number))
    _require_shared(served, rows[0].paths[WARMING_PAIRS + pairs - 1], reader)
    return Table(
        "A first render",
        f"The CPU of Zope and ZEO for a page, as the mean of {pairs} different pages that each "
        "side renders once, in turn.",
        {title: _figures(title, costs[WARMING_PAIRS:]) for title, costs in samples.items()},
    )


def _pair(served: Contender, row: _Row, number: int) -> Sequence[float]:
    """The milliseconds for one page in our worker and in bare Zope, which take turns to begin."""
    path, sides = row.paths[number], [served.entrances[0], served.reference]
    order = sides if number % 2 else sides[::-1]
    results = {side: _render(served, Browser(side, row.cookies), path) for side in order}
    (ours, our_cost), (bare, bare_cost) = (results[side] for side in sides)
    require(bare.path == path and bare.status == 200, f"{row.title}: {path} is refused")
    fault = judge.difference(ours, bare)
    require(not fault, f"{row.title}: {path} {fault}")
    if number >= WARMING_PAIRS:
        progress(f"{row.title}: {our_cost:.1f} ms, and {bare_cost:.1f} ms in bare Zope")
    return our_cost, bare_cost


def _render(served: Contender, browser: Browser, path: str) -> tuple[Answer, float]:
    """Counts both Zopes, since the one that is not asked is idle."""

    def cpu_seconds() -> float:
        bare = sum(map(procfs.cpu_seconds_with_children, served.reference.server.roots))
        return bare + served.site.cpu_seconds()

    logged, before = len(served.site.rendered()), cpu_seconds()
    page = browser.get(path)
    time.sleep(SETTLE_SECONDS)
    cost = (cpu_seconds() - before) * 1000
    require(f"page 200 {path}" in served.site.rendered()[logged:], f"{path} was not rendered")
    return page, cost


def _require_shared(served: Contender, path: str, reader: layout.Person) -> None:
    colleague = next(one for one in layout.READERS if one.group == reader.group and one != reader)
    page = actions.log_in(colleague, served.entrances[0]).get(path)
    require(page.is_hit, f"{path} was not rendered for the class: a colleague got no hit")


def _figures(title: str, pairs: list[Sequence[float]]) -> dict[str, Figure]:
    ours, bare = (list(costs) for costs in zip(*pairs, strict=True))
    target = TARGET if title == SHARED else None
    return {
        "Our worker": Figure(sum(ours) / len(ours), "ms", samples=ours),
        "Bare Zope": Figure(sum(bare) / len(bare), "ms", samples=bare),
        "Ratio": Figure(sum(ours) / sum(bare), digits=2, at_most=target),
    }
