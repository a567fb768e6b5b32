"""A Zope worker: waitress on a listening socket that the keeper passes to it."""

import io
import logging
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import Any

from chameleon.template import BaseTemplate
from waitress import wasyncore
from waitress.server import create_server
from waitress.task import ThreadedTaskDispatcher

from . import application, dates, health
from .databases import Databases
from .instance import Instance
from .node import NodeInstance, NodeOutbox
from .publisher import RECONNECT_TIMEOUT, Publisher
from .reports import REPORT_TIMEOUT, Outbox
from .responses import Environ, Response

OWN_PATHS = "/_forecourt/"
STOP_TIMEOUT = 30
WARM_PAGES = ("", "login", "search", "sitemap", "no-such-page", "++api++/")

log = logging.getLogger(__name__)


@dataclass
class Settings:
    """A worker's options from the command line."""

    threads: int
    stuck_after: float


def load(instance: Instance) -> Publisher:
    """Starts Zope, and warms it with the first site's pages."""
    application.start(instance)
    _serialise_compiling()
    outbox = Outbox(instance, REPORT_TIMEOUT)
    if isinstance(instance, NodeInstance):
        outbox = NodeOutbox(instance)
    databases = Databases(instance, outbox, RECONNECT_TIMEOUT)
    databases.install()
    publisher = Publisher(databases)
    for site, name in list(instance.read().sites.items())[:1]:
        if publisher.monitor.reaches(name):
            _warm(publisher, site)
    return publisher


def _serialise_compiling() -> None:
    """Lets one thread compile templates at a time.

    Python 3.11's parser can fail when two threads are in it, and Zope remembers the failure.
    """
    lock, cook = threading.RLock(), BaseTemplate.cook

    def locked_cook(*args: Any, **options: Any) -> Any:
        with lock:
            return cook(*args, **options)

    BaseTemplate.cook = locked_cook


def anonymous_request(site: str, page: str) -> Environ:
    """A visitor's GET, as Forecourt would pass it on. `page` has no leading slash."""
    path = f"/VirtualHostBase/http/localhost:80/{site}/VirtualHostRoot/{page}"
    return {
        "REQUEST_METHOD": "GET",
        "PATH_INFO": path.encode().decode("latin-1"),
        "SERVER_NAME": "localhost",
        "SERVER_PORT": "80",
        "SERVER_PROTOCOL": "HTTP/1.1",
        "HTTP_ACCEPT": "text/html",
        "wsgi.input": io.BytesIO(),
        "wsgi.url_scheme": "http",
    }


def _warm(publisher: Publisher, site: str) -> None:
    """Requests a few pages. The first cost a second or more, mostly for shared templates."""
    for page in WARM_PAGES:
        try:
            if publisher.respond(anonymous_request(site, page)).code == 503:
                return
        except Exception:
            log.exception("/%s/%s failed while warming up", site, page)


def _is_own(path: str, headers: Container[str]) -> bool:
    """Whether a request is Forecourt's health or status check.

    A visitor's request has a proxy's header, even where no prefix is put before its path.
    """
    return path.startswith(OWN_PATHS) and not ("VIA" in headers or "X_FORWARDED_FOR" in headers)


class _Dispatcher:
    """Waitress's dispatcher, with a separate thread for health and status checks."""

    def __init__(self, threads: int) -> None:
        before = set(threading.enumerate())
        self.zope = ThreadedTaskDispatcher()
        self.zope.set_thread_count(threads)
        self.threads = sorted(one.ident or 0 for one in set(threading.enumerate()) - before)
        self.own = ThreadedTaskDispatcher()
        self.own.set_thread_count(1)

    def add_task(self, channel: Any) -> None:
        request = channel.requests[0]
        is_own = _is_own(getattr(request, "path", ""), request.headers)
        (self.own if is_own else self.zope).add_task(channel)


class Worker:
    """The WSGI application and the server loop of one worker."""

    def __init__(self, publisher: Publisher, settings: Settings) -> None:
        self.publisher = publisher
        self.settings = settings
        self.stopping = False

    def __call__(self, environ: Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if _is_own(path, [name.removeprefix("HTTP_") for name in environ]):
            response = self._answer_probe(path.removeprefix(OWN_PATHS))
        else:
            response = self.publisher.respond(environ)
        return response.send(environ, start_response)

    def _answer_probe(self, name: str) -> Response:
        monitor, conflicts = self.publisher.monitor, self.publisher.conflicts
        if name == "health":
            outage = monitor.outage
            return Response.unavailable(outage) if outage else Response.plain("200 OK", "OK")
        if name == "status":
            text = health.status(
                monitor, conflicts, self.dispatcher.threads, self.settings.stuck_after
            )
            return Response.plain("200 OK", text, "application/json")
        return Response.plain("404 Not Found", "Ask for health or status.")

    def serve(self, listener: socket.socket) -> None:
        """Returns after SIGTERM, when every request that had arrived is answered."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        self.dispatcher = _Dispatcher(self.settings.threads)
        self.publisher.monitor.start()
        dates.DateWatcher(self.publisher.databases, self.publisher.monitor).start()
        self.publisher.databases.outbox.keep_delivering()
        channels: dict[int, Any] = {}
        server = create_server(
            self,
            map=channels,
            _dispatcher=self.dispatcher,
            sockets=[listener],
            ident="Zope",
            connection_limit=1000,
            # Forecourt closes idle connections itself, and limits the size of uploads.
            channel_timeout=3600,
            max_request_body_size=sys.maxsize,
            trusted_proxy="*",
            trusted_proxy_headers="x-forwarded-for",
        )
        if listener.family == socket.AF_UNIX:
            # Waitress would give the socket's path, where Zope needs a number.
            server.effective_port = 80
        while not self.stopping:
            wasyncore.loop(timeout=0.25, use_poll=True, map=channels, count=1)
        server.accepting = False
        deadline = time.monotonic() + STOP_TIMEOUT
        while time.monotonic() < deadline:
            wasyncore.loop(timeout=0.02, use_poll=True, map=channels, count=1)
            if not any(map(_is_busy, list(server.active_channels.values()))):
                return
        log.warning("Giving up on requests that did not end within %d s", STOP_TIMEOUT)

    def _stop(self, *_: object) -> None:
        self.stopping = True


def _is_busy(channel: Any) -> bool:
    return bool(channel.request or channel.requests or channel.total_outbufs_len)
