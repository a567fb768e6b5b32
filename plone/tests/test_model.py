"""After each of many random changes, every page that is still cached equals a fresh render.

`MODEL_SEED` and `MODEL_CHANGES` choose another run, or a longer one.
"""

import difflib
import os
import time
from contextlib import closing

from front import is_hit
from intranet import comparable, serving
from people_model import PeopleModel
from rig import Cluster
from site_model import SITE_PAGES, SiteModel

SEED = int(os.environ.get("MODEL_SEED", "1"))
CHANGES = int(os.environ.get("MODEL_CHANGES", "25"))
ITEM_PAGES = 14
# Each person loads so many pages after each change.
PERSONAL_PAGES = 3
FROM_SCRATCH = {"Cache-Control": "no-store"}


class Copy:
    def __init__(self, worker, page, headers=None):
        self.response = worker.visit(page, headers=headers)
        lifetime = int(self.response.headers.get("Forecourt-Max-Age", 10**6))
        self.expires = time.monotonic() + lifetime
        self.lines = comparable(self.response)


def assert_same(page, got, fresh):
    assert got == fresh, "\n".join([page, *difflib.unified_diff(got, fresh, lineterm="")])


def test_every_cached_page_equals_a_fresh_render_after_any_change(home):
    with closing(Cluster(home)) as cluster:
        workers, control = cluster.start(), cluster.control
        site = SiteModel(workers[0], SEED)
        pages = [*SITE_PAGES, *(site.any_page() for _ in range(ITEM_PAGES))]
        copies, compared = {page: Copy(workers[1], page) for page in pages}, 0
        for step in range(CHANGES):
            control.forget()
            print(step, site.change(), len(control.hard), *control.fallbacks, flush=True)
            assert not control.fallbacks
            for page in pages:
                worker = site.random.choice(workers)
                copy, fresh = copies.get(page), Copy(worker, page, FROM_SCRATCH)
                if not copy or control.fate(copy.response) == "removed":
                    # This one is made with the pieces that the worker has kept.
                    copies[page] = Copy(worker, page)
                    assert_same(page, copies[page].lines, fresh.lines)
                elif copy.expires > time.monotonic():
                    compared += 1
                    assert_same(page, copy.lines, fresh.lines)
                assert "Forecourt-Fallback" not in fresh.response.headers, page
            copies.pop(pages.pop(len(SITE_PAGES)), None)
            pages.append(page := site.any_page())
            copies[page] = Copy(workers[1], page)
        print(f"{compared} of {CHANGES * len(pages)} copies were kept and compared")
        # A cache that drops everything would pass the comparisons too.
        assert compared > CHANGES * len(pages) / 2


def test_every_page_that_anybody_gets_equals_zopes_render_for_them_after_any_change(home):
    with serving(home) as intranet:
        site = PeopleModel(intranet, SEED)
        pages, hits = [site.any_page() for _ in range(PERSONAL_PAGES)], 0
        for step in range(CHANGES):
            print(step, site.change(), *pages, flush=True)
            for person in site.random.sample(site.people, len(site.people)):
                for page in pages:
                    got, fresh = person.get(page), person.from_zope(page)
                    hits += is_hit(got)
                    assert_same(f"{page} for {person.name}", comparable(got), comparable(fresh))
            pages = [*pages[1:], site.any_page()]
        visits = CHANGES * len(site.people) * PERSONAL_PAGES
        print(f"{hits} of {visits} visits were hits")
        # A server that shares nothing would pass the comparisons too.
        assert hits > visits / 4
