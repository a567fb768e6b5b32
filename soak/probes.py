"""Single requests for the pages of `probe_origin`, each on a connection of its own."""

import socket
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from threading import Event

from soak.clients import ADDRESS, BROKEN, HOST, TIMEOUT_SECONDS, Reply
from soak.probe_origin import PAGE_BYTES, WEBSOCKET_KEY, made_at

POPULAR_PAGES = 40
MISSES = 60
MISSES_A_SECOND = 10
STREAMS = {
    "WebSockets": (
        "GET /probe/socket HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {WEBSOCKET_KEY}\r\n"
    ),
    "event streams": "GET /probe/events HTTP/1.1\r\nAccept: text/event-stream\r\n",
}


def send(
    port: int,
    method: str,
    path: str,
    headers: dict[str, str] | None = None,
    timeout: float = TIMEOUT_SECONDS,
) -> Reply:
    """If the exchange breaks off, the reply's status is the error."""
    try:
        with closing(HTTPConnection(ADDRESS, port, timeout=timeout)) as connection:
            connection.request(method, path, headers={"Host": HOST} | (headers or {}))
            response = connection.getresponse()
            fields = {name.lower(): value for name, value in response.getheaders()}
            return Reply(fields | {":status": str(response.status)}, response.read(), True)
    except BROKEN as error:
        return Reply({":status": repr(error)})


def new_page(lifetime: int = 3600) -> str:
    return f"/probe/page/{lifetime}/{uuid.uuid4().hex}"


def read(port: int, page: str) -> float | None:
    """Returns when the origin made the copy that is served, or `None` if the request fails."""
    reply = send(port, "GET", page)
    is_whole = reply.headers[":status"] == "200" and len(reply.body) == PAGE_BYTES
    return made_at(reply.body) if is_whole else None


def time_misses(port: int) -> list[float | None]:
    """How long each miss took, or `None` if it failed. A slow one does not hold up the next."""

    def miss() -> float | None:
        began = time.monotonic()
        return None if read(port, new_page()) is None else time.monotonic() - began

    with ThreadPoolExecutor(MISSES) as threads:
        misses = []
        for _ in range(MISSES):
            misses.append(threads.submit(miss))
            time.sleep(1 / MISSES_A_SECOND)
    return [one.result() for one in misses]


@contextmanager
def popular_pages(port: int) -> Iterator[set[str]]:
    """Keeps requesting some pages. The set gains those that the cache has lost meanwhile."""
    pages, lost, done = [new_page() for _ in range(POPULAR_PAGES)], set[str](), Event()
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(partial(read, port), pages * 3))
    warmed = time.monotonic()

    def look() -> None:
        for page in pages:
            made = read(port, page)
            if made is None or made > warmed:
                lost.add(page)

    def keep_looking() -> None:
        while not done.wait(0.2):
            look()
        look()

    with ThreadPoolExecutor(1) as thread:
        looking = thread.submit(keep_looking)
        try:
            yield lost
        finally:
            done.set()
        looking.result()


def open_stream(port: int, kind: str) -> socket.socket | None:
    """Opens a WebSocket or an event stream. Returns `None` if the server refuses it."""
    stream = socket.socket()
    stream.settimeout(TIMEOUT_SECONDS)
    try:
        stream.connect((ADDRESS, port))
        stream.sendall(f"{STREAMS[kind]}Host: {HOST}\r\n\r\n".encode())
        if stream.recv(4096).startswith((b"HTTP/1.1 101", b"HTTP/1.1 200")):
            return stream
    except OSError:
        pass
    stream.close()
    return None


def is_open(stream: socket.socket) -> bool:
    stream.setblocking(False)
    try:
        while stream.recv(4096):
            pass
    except BlockingIOError:
        return True
    except OSError:
        pass
    return False
