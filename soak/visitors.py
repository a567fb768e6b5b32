"""The soak's traffic: anonymous and logged-in readers, and an editor who writes and purges."""

import random
import threading
import time
from contextlib import suppress
from http.client import HTTPConnection

from soak import sharing
from soak.checker import Checker
from soak.clients import (
    ADDRESS,
    BROKEN,
    HOST,
    PROTOCOLS,
    TIMEOUT_SECONDS,
    Connection,
    Ports,
    Request,
)
from soak.content import KINDS, MEMBERS, PAGES, TAGS

BATCH = 6
# On average, a reader reconnects after this many batches.
NEW_CONNECTION_EVERY = 30
EDIT_PAUSE_SECONDS = 0.05


def visit(protocol: str, ports: Ports, checker: Checker, seed: str, done: threading.Event) -> None:
    rng = random.Random(seed)
    connection: Connection | None = None
    while not done.is_set():
        requests = [_random_request(rng) for _ in range(BATCH)]
        floors, began = [checker.floors(request) for request in requests], time.monotonic()
        # Like a browser, it tries a new connection if one that it had kept was being closed.
        for is_last_try in (False, True)[connection is None :]:
            try:
                connection = connection or PROTOCOLS[protocol](ports)
                replies = connection.fetch(requests)
            except BROKEN as error:
                connection = _closed(connection)
                if is_last_try:
                    checker.lost(began, f"{protocol}: {error!r}")
                else:
                    checker.count("tried again on a new connection")
                continue
            for request, (version, profile), reply in zip(requests, floors, replies, strict=True):
                if reply.headers[":status"] == "200":
                    checker.check(request, version, reply, profile)
                else:
                    checker.lost(began, f"{protocol}: {request} {reply.headers}")
            checker.count(protocol, len(requests))
            break
        if rng.randrange(NEW_CONNECTION_EVERY) == 0:
            connection = _closed(connection)
    _closed(connection)


def edit(
    ports: Ports, versions: "memoryview[int]", checker: Checker, done: threading.Event
) -> None:
    rng = random.Random("editor")
    while not done.wait(EDIT_PAUSE_SECONDS):
        if rng.random() < 0.1:
            _change_profile(f"member{rng.randrange(MEMBERS)}", ports, versions, checker)
        page = _page(rng)
        versions[page] += 1
        ways: list[list[tuple[str, dict[str, str]]]] = [
            [(f"/{kind}/{page}", {}) for kind in KINDS],
            [("/", {"Surrogate-Key": f"page-{page}"})],
            [("/", {"Surrogate-Key": f"group-{page % TAGS}"})],
            [(f"/{kind}/*", {}) for kind in KINDS],
            [(f"/({'|'.join(KINDS)})/{page}$", {"X-Purge-Method": "regex"})],
        ]
        purges = rng.choices(ways, weights=[100, 100, 5, 1, 20])[0]
        if all(_purge(ports, path, headers) for path, headers in purges):
            checker.purged[page] = versions[page]
            checker.count("purges acknowledged")
        else:
            checker.count("purges not acknowledged")


def _change_profile(user: str, ports: Ports, versions: "memoryview[int]", checker: Checker) -> None:
    profile = sharing.profile_of(user)
    versions[profile] += 1
    if _purge(ports, "/", {"Surrogate-Key": user}):
        checker.purged[profile] = versions[profile]
        checker.count("sessions purged")


def _purge(ports: Ports, path: str, headers: dict[str, str]) -> bool:
    connection = HTTPConnection(ADDRESS, ports.plain, timeout=TIMEOUT_SECONDS)
    try:
        connection.request("PURGE", path, headers={"Host": HOST} | headers)
        return connection.getresponse().status == 200
    except BROKEN:
        return False
    finally:
        connection.close()


def _random_request(rng: random.Random) -> Request:
    headers = {"accept-encoding": rng.choice(("gzip", "identity"))}
    cookies = [f"_ga={rng.randrange(1 << 30)}"] * (rng.random() < 0.3)
    kind = rng.choice(KINDS)
    is_logged_in = rng.random() < (0.9 if kind == "shared" else 0.2)
    cookies += [f"user=member{rng.randrange(MEMBERS)}"] * is_logged_in
    headers |= {"cookie": "; ".join(cookies)} if cookies else {}
    return Request(f"/{kind}/{_page(rng)}", headers)


def _page(rng: random.Random) -> int:
    """Picks a page. A few are picked so often that their fetches and purges overlap."""
    return int(PAGES * rng.random() ** 4)


def _closed(connection: Connection | None) -> Connection | None:
    with suppress(*BROKEN):
        if connection:
            connection.close()
    return None
