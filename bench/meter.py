"""CPU time per request."""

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
    """In µs, for a load that must be all hits, or must all reach the origin."""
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
    """Without nginx's cache loader, which ends a minute after the start, in whatever round."""
    pids = set()
    for pid in server.pids():
        with suppress(FileNotFoundError, ProcessLookupError):
            title = Path(f"/proc/{pid}/cmdline").read_bytes()
            if title and not title.startswith(b"nginx: cache loader"):
                pids.add(pid)
    return pids
