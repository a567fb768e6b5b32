"""A worker's status report, which is made without Zope or the database."""

import json
import sys
import threading
import time
import traceback
from collections import OrderedDict
from contextlib import suppress
from typing import Any

from . import active_requests, drivers
from .console import CommandError
from .monitor import Monitor

MAX_CONFLICT_URLS = 100
MAX_STACK = 60


class Conflicts:
    """Counts of write conflicts, for the URLs that had one most recently."""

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


def status(monitor: Monitor, conflicts: Conflicts, threads: list[int], stuck_after: float) -> str:
    """The JSON for `/_forecourt/status`: outages, each thread's request, and conflicts."""
    doing = [_describe(thread, stuck_after) for thread in threads]
    busy = any(thread["request"] for thread in doing)
    outages = monitor.outages()
    state = "database-down" if outages else "busy" if busy else "idle"
    fields: dict[str, Any] = {
        "state": state,
        "outages": outages,
        "threads": doing,
        "conflicts": conflicts.by_url(),
    }
    # `convert` compares these, so that it moves no site to a server that workers cannot reach.
    with suppress(CommandError):
        fields["postgres"] = drivers.settings()
    return json.dumps(fields)


def _describe(thread: int, stuck_after: float) -> dict[str, Any]:
    active = active_requests.in_thread(thread)
    if active is None:
        return {"request": None, "seconds": 0.0, "stack": None}
    seconds = time.monotonic() - active.began
    stack = None
    if seconds >= stuck_after and (frame := sys._current_frames().get(thread)):
        calls = traceback.extract_stack(frame, MAX_STACK)
        stack = [f"{call.filename}:{call.lineno} in {call.name}" for call in calls]
    return {
        "request": f"{active.method} {active.path}",
        "seconds": round(seconds, 3),
        "stack": stack,
    }
