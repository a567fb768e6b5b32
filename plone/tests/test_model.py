"""After each of many random changes, every page that is still cached equals a fresh render.

`MODEL_SEED` and `MODEL_CHANGES` choose another run, or a longer one.
"""

import difflib
import gzip
import os
import re
import time
from contextlib import closing

from rig import Cluster
from site_model import SITE_PAGES, SiteModel

SEED = int(os.environ.get("MODEL_SEED", "1"))
CHANGES = int(os.environ.get("MODEL_CHANGES", "25"))
ITEM_PAGES = 14
# These differ between any two renders.
TOKENS = re.compile(r'(_authenticator(=|" value=")|data-token=")[0-9a-f]+')


class Copy:
    def __init__(self, worker, page):
        self.response = worker.visit(page)
        lifetime = int(self.response.headers.get("Forecourt-Max-Age", 10**6))
        self.expires = time.monotonic() + lifetime
        body = self.response.body
        text = (gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body).decode(errors="replace")
        head = f"{self.response.status} {self.response.headers['Location']}"
        self.lines = [head, *TOKENS.sub("", text).splitlines()]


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
                copy, fresh = copies.get(page), Copy(site.random.choice(workers), page)
                if not copy or control.fate(copy.response) == "removed":
                    copies[page] = fresh
                elif copy.expires > time.monotonic():
                    compared += 1
                    diff = difflib.unified_diff(copy.lines, fresh.lines, lineterm="")
                    assert copy.lines == fresh.lines, "\n".join([page, *diff])
                assert "Forecourt-Fallback" not in fresh.response.headers, page
            copies.pop(pages.pop(len(SITE_PAGES)), None)
            pages.append(page := site.any_page())
            copies[page] = Copy(workers[1], page)
        print(f"{compared} of {CHANGES * len(pages)} copies were kept and compared")
        # A cache that drops everything would pass the comparisons too.
        assert compared > CHANGES * len(pages) / 2
