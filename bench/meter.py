"""Measures the CPU time that all of a server's processes spend on each request."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from bench import procfs
from bench.checks import require
from bench.origin import Origin
from bench.rig import Server


def cpu_per_request(
    server: Server, origin: Origin, load: Callable[[], int], *, hits: bool
) -> float:
    """Runs a load, and returns the µs per request. Either all requests must be hits, or none."""
    pids = _lasting_pids(server)
    origin_before = origin.requests()
    cpu_before = sum(map(procfs.cpu_ns, pids))
    answered = load()
    spent = sum(map(procfs.cpu_ns, pids)) - cpu_before
    require(_lasting_pids(server) == pids, f"{server.name}'s processes changed under load")

    origin.settle()
    forwarded = origin.requests() - origin_before
    require(
        forwarded == 0 if hits else forwarded >= answered,
        f"{server.name}: {forwarded:,} of {answered:,} requests reached the origin, "
        f"but {'none' if hits else 'all'} should",
    )
    return spent / answered / 1000


def _lasting_pids(server: Server) -> set[int]:
    """The server's processes, except nginx's cache loader, which ends a minute after the start."""
    pids = set()
    for pid in server.pids():
        with suppress(FileNotFoundError, ProcessLookupError):
            title = Path(f"/proc/{pid}/cmdline").read_bytes()
            if title and not title.startswith(b"nginx: cache loader"):
                pids.add(pid)
    return pids
