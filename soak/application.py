"""The WSGI application that the workers run. Each page states its version and whom it is for."""

import random
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from wsgiref.types import StartResponse, WSGIEnvironment

from soak.content import ANONYMOUS, CACHE_CONTROL, TAGS, Stamp, page_of
from soak.versions import open_versions

versions = open_versions(Path())


def application(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
    path = request["PATH_INFO"]
    if path == "/":
        start("200 OK", [])
        return [b"ready"]
    kind, page = path.split("/")[1], page_of(path)
    user = request.get("HTTP_COOKIE", "").partition("user=")[2]
    owner = user if user and kind in ("forced", "mixed") else ANONYMOUS
    stamp = Stamp(path, owner, versions[page])
    # A purge that comes now finds the old version in flight.
    time.sleep(random.choice((0, 0, 0, 0.002, 0.03)))
    tag = f'"{owner}-{stamp.version}"'
    head = [
        ("Content-Type", "text/plain"),
        ("Cache-Control", CACHE_CONTROL[kind] if owner == ANONYMOUS else "private"),
        ("Surrogate-Key", f"page-{page} group-{page % TAGS}"),
        ("ETag", tag),
        *[("Vary", "Cookie")] * (kind == "mixed"),
    ]
    if request.get("HTTP_IF_NONE_MATCH") == tag:
        start("304 Not Modified", head)
        return []
    body = stamp.body()
    if page % 2:
        start("200 OK", head)
        return _in_pieces(body)
    start("200 OK", [*head, ("Content-Length", str(len(body)))])
    return [body]


def _in_pieces(body: bytes) -> Iterator[bytes]:
    for at in range(0, len(body), 30_000):
        yield body[at : at + 30_000]
