"""The WSGI application that the workers run. Each page states its version and whom it is for."""

import random
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from wsgiref.types import StartResponse, WSGIEnvironment

from soak import sharing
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
    if user and sharing.is_shared(path):
        return _for_member(path, user, request.get("HTTP_FORECOURT_SHARE", ""), start)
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


def _for_member(path: str, user: str, share: str, start: StartResponse) -> Iterable[bytes]:
    page = page_of(path)
    version, profile = versions[page], versions[sharing.profile_of(user)]
    # A purge that comes now finds the old session in flight.
    time.sleep(random.choice((0, 0, 0, 0.002, 0.03)))
    if share == "session":
        start("204 No Content", [*sharing.session(user, profile), ("Forecourt-Audience", share)])
        return []
    owner, signature, head = sharing.page(path, user, profile, share)
    head += [
        ("Content-Type", "text/plain"),
        ("Cache-Control", "private, max-age=3600"),
        ("Surrogate-Key", f"page-{page} group-{page % TAGS}"),
    ]
    start("200 OK", head)
    return _in_pieces(Stamp(path, owner, version).body() + signature)


def _in_pieces(body: bytes) -> Iterator[bytes]:
    for at in range(0, len(body), 30_000):
        yield body[at : at + 30_000]
