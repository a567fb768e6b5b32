"""The traffic: strangers and members who read, and an editor who writes and purges."""

import random
import threading
import time
from contextlib import suppress
from http.client import HTTPConnection

from soak.clients import ADDRESS, BROKEN, HOST, PATIENCE_SECONDS, PROTOCOLS, Ask, Connection, Ports
from soak.content import KINDS, PAGES, TAGS
from soak.judge import Judge

BATCH = 6
# Of batches, so that connections come and go.
NEW_CONNECTION_EVERY = 30
EDIT_PAUSE_SECONDS = 0.05


def visit(protocol: str, ports: Ports, judge: Judge, seed: str, done: threading.Event) -> None:
    chance = random.Random(seed)
    connection: Connection | None = None
    while not done.is_set():
        asks = [_ask(chance) for _ in range(BATCH)]
        floors, began = [judge.floor(ask) for ask in asks], time.monotonic()
        # Like a browser, it tries a new connection if one that it had kept was being closed.
        for is_last_try in (False, True)[connection is None :]:
            try:
                connection = connection or PROTOCOLS[protocol](ports)
                replies = connection.fetch(asks)
            except BROKEN as error:
                connection = _closed(connection)
                if is_last_try:
                    judge.lost(began, f"{protocol}: {error!r}")
                else:
                    judge.count("tried again on a new connection")
                continue
            for ask, floor, reply in zip(asks, floors, replies, strict=True):
                if reply.headers[":status"] == "200":
                    judge.check(ask, floor, reply)
                else:
                    judge.lost(began, f"{protocol}: {ask} {reply.headers}")
            judge.count(protocol, len(asks))
            break
        if chance.randrange(NEW_CONNECTION_EVERY) == 0:
            connection = _closed(connection)
    _closed(connection)


def edit(ports: Ports, versions: "memoryview[int]", judge: Judge, done: threading.Event) -> None:
    chance = random.Random("editor")
    while not done.wait(EDIT_PAUSE_SECONDS):
        page = _page(chance)
        versions[page] += 1
        ways: list[list[tuple[str, dict[str, str]]]] = [
            [(f"/{kind}/{page}", {}) for kind in KINDS],
            [("/", {"Surrogate-Key": f"page-{page}"})],
            [("/", {"Surrogate-Key": f"group-{page % TAGS}"})],
            [(f"/{kind}/*", {}) for kind in KINDS],
            [(f"/({'|'.join(KINDS)})/{page}$", {"X-Purge-Method": "regex"})],
        ]
        purges = chance.choices(ways, weights=[100, 100, 5, 1, 20])[0]
        if all(_purge(ports, path, headers) for path, headers in purges):
            judge.purged[page] = versions[page]
            judge.count("purges acknowledged")
        else:
            judge.count("purges not acknowledged")


def _purge(ports: Ports, path: str, headers: dict[str, str]) -> bool:
    connection = HTTPConnection(ADDRESS, ports.plain, timeout=PATIENCE_SECONDS)
    try:
        connection.request("PURGE", path, headers={"Host": HOST} | headers)
        return connection.getresponse().status == 200
    except BROKEN:
        return False
    finally:
        connection.close()


def _ask(chance: random.Random) -> Ask:
    headers = {"accept-encoding": chance.choice(("gzip", "identity"))}
    cookies = [f"_ga={chance.randrange(1 << 30)}"] * (chance.random() < 0.3)
    cookies += [f"user=member{chance.randrange(20)}"] * (chance.random() < 0.2)
    headers |= {"cookie": "; ".join(cookies)} if cookies else {}
    return Ask(f"/{chance.choice(KINDS)}/{_page(chance)}", headers)


def _page(chance: random.Random) -> int:
    """A few are asked for so often that their fetches and purges meet."""
    return int(PAGES * chance.random() ** 4)


def _closed(connection: Connection | None) -> Connection | None:
    with suppress(*BROKEN):
        if connection:
            connection.close()
    return None
