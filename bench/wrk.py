"""Generates HTTP/1.1 load with wrk, and checks that no request failed."""

import json
import subprocess
from collections.abc import Iterable
from pathlib import Path

from bench.checks import require
from bench.client import Client
from bench.origin import Pages
from bench.rig import HOST, Rig, Server

CONNECTIONS = 64
SCRIPTS = Path(__file__).parent / "lua"
SLOWEST_REPLAY_PER_SECOND = 1000


class Load:
    description = f"`wrk -t1 -c{CONNECTIONS}`"

    def verify(self, server: Server, pages: Pages) -> None:
        with Client(server) as client:
            client.expect(pages.path(), pages.body)

    def run(self, server: Server, pages: Pages, seconds: int) -> int:
        return count(server, pages.path(), pages.size, seconds)


class ConditionalLoad(Load):
    """Conditional requests, each with the `ETag` that this very server gave. All must get 304."""

    def run(self, server: Server, pages: Pages, seconds: int) -> int:
        with Client(server) as client:
            response = client.send("GET", pages.path())
            response.read()
            etag = response.headers.get("ETag", "")
            client.send("GET", pages.path(), {"If-None-Match": etag}, status=304)
        totals = summary(server, pages.path(), 0, seconds, [f"If-None-Match: {etag}"])
        # wrk does not tell a 304 from a 200, but a 304's head is shorter than the body alone.
        require(totals["bytes"] < totals["requests"] * pages.size, f"{server.name} sent bodies")
        return totals["requests"]


def count(server: Server, path: str, size: int, seconds: int) -> int:
    """Requests one page, whose body has this size, and returns how many were answered."""
    return summary(server, path, size, seconds)["requests"]


def summary(
    server: Server, path: str, size: int, seconds: int, headers: Iterable[str] = ()
) -> dict[str, int]:
    """Requests one page, and returns all that summary.lua prints. Times are in microseconds."""
    flags = [f"--header={line}" for line in headers]
    return _run(server, (path, size), seconds, "summary.lua", *flags)


def roam(server: Server, pages: Pages, count: int, seconds: int) -> dict[str, int]:
    """Like `summary`, for the pages named 0 to `count` - 1, repeated in a shuffled order."""
    return _run(server, (pages.path(""), pages.size), seconds, "roam.lua", str(count))


def replay(rig: Rig, server: Server, pages: Pages, names: Iterable[object]) -> int:
    """Requests each of the named pages once, in order, and returns how many were answered."""
    paths = [pages.path(name) for name in names]
    with rig.scope():
        file = rig.folder("replay") / "paths"
        file.write_text("\n".join(paths) + "\n")
        seconds = 30 + len(paths) // SLOWEST_REPLAY_PER_SECOND
        answered = _run(
            server, (pages.path(), pages.size), seconds, "replay.lua", str(file), str(len(paths))
        )["requests"]
    require(answered == len(paths), f"{server.name} answered {answered:,} of {len(paths):,}")
    return answered


def _run(
    server: Server, page: tuple[str, int], seconds: int, script: str, *arguments: str
) -> dict[str, int]:
    path, size = page
    command = [
        *("setpriv", "--pdeathsig", "TERM"),
        *("wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout", "10s", "-s", script),
        *(f"http://{HOST}:{server.port}{path}", *arguments),
    ]
    run = subprocess.run(command, cwd=SCRIPTS, capture_output=True, text=True, timeout=seconds + 30)
    # After an error in its script, wrk complains and carries on.
    require(run.returncode == 0 and not run.stderr, f"wrk failed: {run.stderr.strip()}")
    totals: dict[str, int] = json.loads(run.stdout.splitlines()[-1])
    requests, context = totals["requests"], f"{server.name}, {path}, {totals}"
    require(requests > 0, f"no answers: {context}")
    require(totals["socket_errors"] + totals["bad_statuses"] == 0, f"errors: {context}")
    # wrk counts a redirect or an empty 200 as a success.
    require(totals["bytes"] > requests * size, f"short bodies: {context}")
    return totals
