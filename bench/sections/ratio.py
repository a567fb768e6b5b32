"""The hit ratio when popular pages compete with a crawler, beside that of LRU."""

import random
from collections import OrderedDict
from collections.abc import Iterator
from itertools import accumulate

from bench import wrk
from bench.checks import require
from bench.forecourt import Forecourt
from bench.options import Options
from bench.origin import Origin, Pages
from bench.report import Figure, Table, progress
from bench.rig import Rig
from bench.servers import OURS

PAGES = Pages("public", 4_000)
LIMIT = "64MB"
SEED = 1
POPULATION = 100_000
EXPONENT = 0.9
PHASES = 10
VISITS_PER_PHASE = 50_000
SCAN_LENGTH = 20_000


def run(rig: Rig, options: Options) -> Iterator[Table]:
    if OURS not in options.only:
        return
    origin = Origin(rig, PAGES)
    ours = Forecourt(rig, origin.server, memory=LIMIT, disk="0")
    trace = _trace()
    distinct = len(set(trace))

    progress(f"Replaying {len(trace):,} requests")
    origin.verify(ours.server, PAGES, "before", hit=False)
    before = origin.requests()
    wrk.replay(rig, ours.server, PAGES, trace)
    misses = origin.requests() - before
    origin.verify(ours.server, PAGES, "after", hit=False)
    require(distinct <= misses <= len(trace), f"{misses:,} misses for {distinct:,} URLs")
    held = ours.cache_status("entries")
    require(0 < held < distinct, f"forecourt holds {held:,} of {distinct:,} objects")

    def row(misses: int, objects: int) -> dict[str, Figure]:
        return {
            "Hit ratio": Figure(100 * (1 - misses / len(trace)), "%"),
            "Objects held": Figure(objects, digits=0),
        }

    yield Table(
        f'Hit ratio with `memory = "{LIMIT}"` and no disk',
        f"{PHASES} times over: a scan of {SCAN_LENGTH:,} new URLs, then {VISITS_PER_PHASE:,} "
        f"visits to {POPULATION:,} pages of {PAGES.size:,} B (Zipf, exponent {EXPONENT}). "
        "Misses are counted at the origin, and include the scans.",
        {
            "Forecourt": row(misses, held),
            "LRU, simulated": row(_lru_misses(trace, held), held),
            "A cache without a limit": row(distinct, distinct),
        },
    )


def _trace() -> list[int]:
    generator = random.Random(SEED)
    weights = list(accumulate(rank**-EXPONENT for rank in range(1, POPULATION + 1)))
    trace: list[int] = []
    for phase in range(PHASES):
        first = POPULATION + phase * SCAN_LENGTH
        trace += range(first, first + SCAN_LENGTH)
        trace += generator.choices(range(POPULATION), cum_weights=weights, k=VISITS_PER_PHASE)
    return trace


def _lru_misses(trace: list[int], capacity: int) -> int:
    cache: OrderedDict[int, None] = OrderedDict()
    misses = 0
    for page in trace:
        misses += page not in cache
        cache[page] = None
        cache.move_to_end(page)
        if len(cache) > capacity:
            cache.popitem(last=False)
    return misses
