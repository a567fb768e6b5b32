"""Readers and editors on several fronts, who never try again, and note all that they see."""

import http.client
import math
import re
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from rig import until

MAX_ROUNDS = 20_000
JSON = {"Accept": "application/json"}


@dataclass
class Read:
    front: str
    began: float
    ended: float
    version: int | None
    failure: str | None


class Traffic:
    """An edit adds a page, or gives the watched page its next version. Fronts take turns."""

    def __init__(self, visitors, page, lease):
        self.visitors, self.page, self.lease = visitors, page, lease
        self.reads, self.added, self.refused = [], [], 0
        # By version, when its edit was acknowledged.
        self.edited = {0: -math.inf}
        # Two editors at once would conflict in the catalog, and one of them might give up.
        self.editing = threading.Lock()
        self._partitions = []
        self._slowness = 1
        self._is_over = threading.Event()
        jobs = [(self._edit, 0.5)]
        for front in visitors:
            jobs.append((lambda _, front=front: self._read(front, ""), 0.05))
            jobs.append((lambda count, front=front: self._read(front, f"?fresh={count}"), 0.3))
        self._threads = [threading.Thread(target=self._repeat, args=job) for job in jobs]
        self._rounds = dict.fromkeys(self._threads, 0)
        for thread in self._threads:
            thread.start()

    def flows(self):
        """Returns when each has had some more turns, and two more edits have been acknowledged."""
        rounds, edits = dict(self._rounds), len(self.edited)
        until(lambda: len(self.edited) >= edits + 2, "edits to be acknowledged")
        until(lambda: all(self._rounds[one] >= rounds[one] + 3 for one in rounds), "more answers")
        self.check()

    @contextmanager
    def thinned(self):
        """Leaves the cores to workers that are starting."""
        self._slowness = 5
        yield
        self._slowness = 1

    @contextmanager
    def partition(self):
        """Some front does not hear of purges meanwhile."""
        span = [time.monotonic(), math.inf]
        self._partitions.append(span)
        yield
        span[1] = time.monotonic()

    def outlasts_lease(self):
        """Returns when each front has been asked later than the limit after a further edit."""
        self.flows()
        limit = self._limit(max(self.edited.values()), list(self.reads))
        late = {read.front for read in self.reads if read.began > limit}
        while late != set(self.visitors):
            self.flows()
            late = {read.front for read in self.reads if read.began > limit}

    def check(self):
        reads, edited = list(self.reads), dict(self.edited)
        failed = [read for read in reads if read.failure]
        assert not failed, failed[:5]
        for version, acknowledged in edited.items():
            limit = self._limit(acknowledged, reads)
            old = [read for read in reads if read.began > limit and read.version < version]
            assert not old, f"version {version} was acknowledged at {acknowledged}: {old[:5]}"

    def close(self):
        self._is_over.set()
        for thread in self._threads:
            thread.join()

    def _limit(self, acknowledged, reads):
        """From when on no front may show what the edit has replaced."""
        if not any(began <= acknowledged <= ended for began, ended in self._partitions):
            return acknowledged
        lapse = acknowledged + self.lease
        return max([lapse, *(read.ended for read in reads if read.began <= lapse)])

    def _repeat(self, job, pause):
        thread = threading.current_thread()
        while self._rounds[thread] < MAX_ROUNDS and not self._is_over.wait(pause * self._slowness):
            job(self._rounds[thread])
            self._rounds[thread] += 1

    def _read(self, front, query):
        began, version, failure = time.monotonic(), None, None
        try:
            response = self.visitors[front].get(self.page + query, JSON)
            if response.status == 200:
                version = int(re.fullmatch(r"version (\d+)", response.json["title"])[1])
            else:
                failure = f"{response.status} {response.headers['Cache-Status']} {response.text}"
        except (OSError, http.client.HTTPException) as error:
            failure = repr(error)
        self.reads.append(Read(front, began, time.monotonic(), version, failure))

    def _edit(self, count):
        """One that is cut off may fail, as a POST is never sent twice."""
        editor = list(self.visitors.values())[count % len(self.visitors)]
        with self.editing, suppress(AssertionError):
            self.refused += 1
            if count % 3 == 2:
                self.added.append(editor.add("", "Document", publish=False))
            else:
                editor.api("PATCH", self.page, {"title": f"version {count + 1}"})
                self.edited[count + 1] = time.monotonic()
            self.refused -= 1
