"""The `schedule` command. It runs commands at intervals, and remembers when each last succeeded."""

import json
import logging
import signal
import subprocess
import sys
import time
from dataclasses import dataclass

from . import environment, files
from .console import CommandError
from .instance import Instance

RETRY_AFTER = 600
# A sleep does not count the time for which the machine is suspended.
LONGEST_SLEEP = 60

log = logging.getLogger(__name__)


@dataclass
class Job:
    """A command that runs every so many seconds."""

    command: str
    options: list[str]
    every: float
    # When the job runs next, as a value of `_uptime`.
    due: float = 0


def run(instance: Instance, jobs: list[Job]) -> None:
    """Runs the jobs as they become due, until SIGTERM."""
    if not instance.lock("schedule").take():
        raise CommandError(f"a schedule already runs for {instance.root}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    path = instance.var / "schedule.json"
    try:
        last = {job: float(when) for job, when in json.loads(path.read_bytes()).items()}
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        last = {}
    # A first backup cannot come too early. A first pack can: it destroys history.
    now = time.time()
    last["pack"] = min(last.get("pack", now), now)
    for job in jobs:
        done = last.get(job.command, 0)
        job.due = _uptime() + (0 if done > now else done + job.every - now)

    files.write(path, json.dumps(last))
    while True:
        started, started_by_clock = _uptime(), time.time()
        job = min(jobs, key=lambda job: job.due)
        if job.due > started:
            time.sleep(min(job.due - started, LONGEST_SLEEP))
        elif _perform(instance, job):
            _mark(instance, job, has_failed=False)
            job.due = started + job.every
            last[job.command] = started_by_clock
            files.write(path, json.dumps(last))
        else:
            _mark(instance, job, has_failed=True)
            delay = min(job.every, RETRY_AFTER)
            job.due = _uptime() + delay
            log.error("The scheduled %s failed, and is tried again in %d s", job.command, delay)


def _mark(instance: Instance, job: Job, *, has_failed: bool) -> None:
    """Leaves a file for the server's alerts. It is empty, so that it fits on a full disk."""
    if job.command != "backup":
        return
    marker = instance.root / "backup-failed"
    try:
        if has_failed:
            marker.touch()
        else:
            marker.unlink(missing_ok=True)
    except OSError as error:
        log.error("The alerts cannot be told how the backup went: %s", error)


def _uptime() -> float:
    """Seconds since boot. This clock never steps, and runs on while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _perform(instance: Instance, job: Job) -> bool:
    argv = [*environment.command(instance.python(), job.command, instance), *job.options]
    with subprocess.Popen(argv, env=environment.variables()) as process:
        try:
            return process.wait() == 0
        finally:
            process.terminate()
