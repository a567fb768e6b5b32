"""`schedule`: runs commands at intervals, and remembers when each last succeeded."""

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
# The clock may be set, or the machine suspended, during a longer sleep.
LONGEST_SLEEP = 60

log = logging.getLogger(__name__)


@dataclass
class Job:
    command: str
    options: list[str]
    every: float
    not_before: float = 0


def run(instance: Instance, jobs: list[Job]) -> None:
    if not instance.lock("schedule").take():
        raise CommandError(f"a schedule already runs for {instance.root}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    path = instance.var / "schedule.json"
    try:
        last = {job: float(when) for job, when in json.loads(path.read_bytes()).items()}
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        last = {}
    # A first backup cannot come too early. A first pack can: it destroys history.
    last.setdefault("pack", time.time())

    def due(job: Job) -> float:
        done = last.get(job.command, 0)
        return max(0 if done > time.time() else done + job.every, job.not_before)

    files.write(path, json.dumps(last))
    while True:
        now = time.time()
        job = min(jobs, key=due)
        if due(job) > now:
            time.sleep(min(due(job) - now, LONGEST_SLEEP))
        elif _perform(instance, job):
            last[job.command] = now
            files.write(path, json.dumps(last))
        else:
            delay = min(job.every, RETRY_AFTER)
            job.not_before = time.time() + delay
            log.error("The scheduled %s failed, and is tried again in %d s", job.command, delay)


def _perform(instance: Instance, job: Job) -> bool:
    line = [*environment.command(instance.python(), job.command, instance), *job.options]
    with subprocess.Popen(line, env=environment.variables()) as process:
        try:
            return process.wait() == 0
        finally:
            process.terminate()
