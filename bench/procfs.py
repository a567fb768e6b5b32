"""Reads a process's descendants, CPU time and memory from the kernel."""

import os
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

CPUCLOCK_SCHED = 2


def family(root: int) -> list[int]:
    """A process and all its descendants."""
    children = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(FileNotFoundError, ProcessLookupError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children[parent].append(int(stat.parent.name))

    def below(pid: int) -> list[int]:
        return [pid, *(member for child in children[pid] for member in below(child))]

    return below(root)


def cpu_ns(pid: int) -> int:
    """CPU time of all the threads of a process, including those that have ended."""
    # The id that clock_getcpuclockid(3) gives, for which Python has no wrapper.
    return time.clock_gettime_ns((~pid << 3) | CPUCLOCK_SCHED)


def cpu_seconds_with_children(pid: int) -> float:
    """CPU time of a process and of its children that have ended, or 0 if it has ended itself."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        own = cpu_ns(pid) / 1e9
    except OSError:
        return 0
    user_ticks, system_ticks = map(int, fields[13:15])
    return own + (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")


def size(file: Path, field: str) -> int:
    """The bytes in a line such as `Pss: 120 kB`."""
    fields = dict(line.split(":", 1) for line in file.read_text().splitlines())
    return int(fields[field].split()[0]) * 1024
