"""What a worker says about itself, without Zope or the database."""

import json
import logging
import select
import sys
import threading
import time
import traceback
from collections import OrderedDict
from typing import Any

from . import probe, visits
from .databases import Databases

MAX_CONFLICT_URLS = 100
MAX_STACK = 60
# A large commit keeps ZEO from answering anyone, so its own author waits longer.
COMMIT_PATIENCE = 120

log = logging.getLogger(__name__)


class Conflicts:
    """Counts for the URLs that met a conflict most recently."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: OrderedDict[str, dict[str, int]] = OrderedDict()

    def count(self, url: str, *, retried: bool) -> None:
        with self._lock:
            counts = self._counts.setdefault(url, {"conflicts": 0, "retries": 0, "failed": 0})
            counts["conflicts"] += 1
            counts["retries" if retried else "failed"] += 1
            self._counts.move_to_end(url)
            if len(self._counts) > MAX_CONFLICT_URLS:
                self._counts.popitem(last=False)

    def by_url(self) -> dict[str, dict[str, int]]:
        with self._lock:
            return {url: dict(counts) for url, counts in self._counts.items()}


class Watch:
    """Keeps asking ZEO, so that no request has to find out by waiting."""

    def __init__(self, databases: Databases) -> None:
        self.databases = databases
        self.state = probe.State.UP
        self._last_up = time.monotonic()

    @property
    def trouble(self) -> str | None:
        state = self.state
        return None if state is probe.State.UP else f"The database is down: ZEO {state.value}."

    def start(self) -> None:
        self._note(probe.ask(self.databases.instance))
        threading.Thread(target=self._run, name="watch", daemon=True).start()

    def _run(self) -> None:
        while True:
            try:
                self._look()
            except Exception:
                log.exception("Watching ZEO failed")
                time.sleep(1)

    def _look(self) -> None:
        with probe.connect(self.databases.instance) as (state, line):
            self._note(state)
            if state is probe.State.UP:
                self.databases.close_replaced()
                # The line closes when ZEO dies, which ends this wait early.
                waiting = select.poll()
                waiting.register(line, select.POLLIN)
                waiting.poll(1000)
                return
        if state is probe.State.SILENT:
            self._release_waiters()
        time.sleep(0.1)

    def _note(self, state: probe.State) -> None:
        if state is not self.state:
            log.log(
                logging.INFO if state is probe.State.UP else logging.ERROR, "ZEO %s", state.value
            )
        if state is probe.State.UP:
            self._last_up = time.monotonic()
        self.state = state

    def _release_waiters(self) -> None:
        overdue = time.monotonic() - self._last_up > COMMIT_PATIENCE
        for database in self.databases.opened():
            if overdue or not database.storage.is_committing():
                database.storage.hang_up()


def status(watch: Watch, conflicts: Conflicts, threads: list[int], stuck_after: float) -> str:
    doing = [_describe(thread, stuck_after) for thread in threads]
    busy = any(thread["request"] for thread in doing)
    state = "database-down" if watch.trouble else "busy" if busy else "idle"
    return json.dumps({"state": state, "threads": doing, "conflicts": conflicts.by_url()})


def _describe(thread: int, stuck_after: float) -> dict[str, Any]:
    visit = visits.in_thread(thread)
    if visit is None:
        return {"request": None, "seconds": 0.0, "stack": None}
    seconds = time.monotonic() - visit.began
    stack = None
    if seconds >= stuck_after and (frame := sys._current_frames().get(thread)):
        calls = traceback.extract_stack(frame, MAX_STACK)
        stack = [f"{call.filename}:{call.lineno} in {call.name}" for call in calls]
    return {"request": f"{visit.method} {visit.path}", "seconds": round(seconds, 3), "stack": stack}
