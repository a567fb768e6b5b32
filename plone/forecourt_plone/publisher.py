"""The WSGI application around Zope.

It chooses the database, tags responses, and answers outages.
"""

from contextlib import suppress
from functools import partial
from typing import Any

from AccessControl import getSecurityManager
from Acquisition import aq_base, aq_chain, aq_inner
from ZEO.Exceptions import ClientDisconnected
from zExceptions import BadRequest
from ZODB.POSException import ConflictError
from zope.component import provideHandler
from zope.globalrequest import getRequest
from ZPublisher.httpexceptions import HTTPExceptionHandler
from ZPublisher.HTTPRequest import WSGIRequest
from ZPublisher.HTTPResponse import status_codes
from ZPublisher.interfaces import IPubAfterTraversal, IPubBeforeAbort
from ZPublisher.WSGIPublisher import publish_module

from . import active_requests, logged_in, pieces, stock, tags, validators
from .active_requests import ActiveRequest
from .commits import Database, UnwritableError
from .console import without_passwords
from .databases import Databases
from .dependencies import facts, headers, recording
from .dependencies.recording import Dependencies
from .health import Conflicts
from .logged_in import sessions, sharing
from .logged_in.sessions import Session
from .monitor import Monitor
from .reports import Purge
from .responses import Environ, Headers, Response

RECONNECT_TIMEOUT = 3
UNREACHABLE = "The database is down: it cannot be reached, or cannot open this site."
SHAREABLE = ("public", "s-maxage", "proxy-revalidate", "stale-", "private")
# Those of these that a logged-in request has go first in Forecourt's queue.
CREDENTIALS = ", ".join([*sessions.LOGIN_COOKIES, "Authorization"])


class _Request(WSGIRequest):  # type: ignore[misc]
    def processInputs(self, *args: Any, **options: Any) -> None:  # noqa: N802
        """Refuses a request that would leave its site.

        Zope appends a form's `:method` or `:action` to the path, where no proxy can see it.
        """
        super().processInputs(*args, **options)
        given = self.environ.get("PATH_INFO", "").rstrip("/")
        added = self.other.get("PATH_INFO", given).removeprefix(given).split("/")
        if any(map(active_requests.alters_virtual_host, added)) or ".." in given.split("/"):
            raise BadRequest(
                "The request tries to leave its site, or to change the site's address."
            )

    def traverse(self, *args: Any, **options: Any) -> Any:
        find, active = partial(super().traverse, *args, **options), active_requests.current()
        # A view may make requests of its own, which are copies of this one.
        if active is None or self is not getRequest() or "PARENT_REQUEST" in self.other:
            return find()
        published = sharing.traverse(find, self, active) if active.session else find()
        active.is_file = stock.is_file(published)
        return published


class Publisher:
    """Passes each request to Zope with the database of the request's site."""

    def __init__(self, databases: Databases) -> None:
        self.databases = databases
        self.monitor = Monitor(databases)
        self.conflicts = Conflicts()
        self._zope = HTTPExceptionHandler(partial(publish_module, _request_factory=_Request))
        provideHandler(_note_traversal, [IPubAfterTraversal])
        provideHandler(self._note_failure, [IPubBeforeAbort])
        validators.install()
        logged_in.watch()
        pieces.watch()
        # Zope answers these two bugs with 503, which would pass for an outage of the worker.
        status_codes.update(keyerror=500, nameerror=500)

    def respond(self, environ: Environ) -> Response:
        """Answers a request, and says what the response depends on."""
        active = ActiveRequest.of(environ)
        try:
            # Otherwise a node could render a page from a storage that has been replaced and purged.
            self.databases.instance.refresh()
        except ClientDisconnected:
            return Response.unavailable(UNREACHABLE)
        manifest = self.databases.manifest()
        name = manifest.storage_at(active.segments[0]) if active.segments else None
        if name is None and not active.is_proxied:
            name = next(iter(manifest.storages), None)
        if name is None:
            response = Response.plain("404 Not Found", "There is no such site.")
            _add_tags(response, [tags.unknown_site(manifest.id), tags.whole_instance(manifest.id)])
        elif active.only_reads:
            response = self._read(tags.Tags(manifest.id, name), active, environ)
        else:
            with active_requests.serving(active):
                response = self._serve_site(name, active, environ)
        if name and active.logged_out:
            self._end_sessions(tags.Tags(manifest.id, name), active.logged_out)
        if active.is_personal:
            _make_private(response)
        elif active.is_file and response.code == 200 and not active.has_failed:
            response.headers.append(("Forecourt-Audience", "everybody"))
        if active.is_logged_in:
            response.headers.append(("Forecourt-Login", CREDENTIALS))
        if active.has_written or not active.only_reads:
            changes = "wrote" if active.has_written else "reported"
            response.headers.append(("Forecourt-Changes", changes))
        return response

    def _read(self, site: tags.Tags, active: ActiveRequest, environ: Environ) -> Response:
        """Answers a request that only reads, for the visitor or for their whole class."""
        render = partial(self._render, site, active)
        wanted = environ.pop("HTTP_FORECOURT_SHARE", None)
        if wanted in sharing.WANTED and active.method == "GET" and active.segments:
            try:
                active.session = self._identify(site, active, environ)
            except ClientDisconnected:
                return Response.unavailable(UNREACHABLE)
        if active.session is None:
            return render(environ, Dependencies())[0]
        active.is_logged_in = active.is_personal = True
        return sharing.answer(wanted, active, environ, site, render)

    def _identify(self, site: tags.Tags, active: ActiveRequest, environ: Environ) -> Session | None:
        if self.monitor.outage_of(site.storage):
            return None
        with self.databases.using(site.storage) as database, suppress(ConflictError):
            database.storage.await_connection(RECONNECT_TIMEOUT)
            with active_requests.serving(active):
                return sessions.identify(database, active.segments[0], environ)
        return None

    def _end_sessions(self, site: tags.Tags, user_id: str) -> None:
        """A logout seldom commits anything, so it has a purge of its own."""
        outbox, hard = self.databases.outbox, [site.of(facts.logins(user_id))]
        outbox.send(outbox.write(Purge([site.site], hard, True, "a logout")))

    def _render(
        self, site: tags.Tags, active: ActiveRequest, environ: Environ, known: Dependencies
    ) -> tuple[Response, Dependencies]:
        """Renders a page, which depends on what it reads and on what is `known` beforehand."""
        reads = recording.Recording()
        reads.add_all(known)
        if etag := environ.get("HTTP_IF_NONE_MATCH"):
            environ["HTTP_IF_NONE_MATCH"] = headers.without_deadline(etag, reads.page)
        with active_requests.serving(active), recording.recorded(reads):
            try:
                response = self._serve_site(site.storage, active, environ)
            except sharing.NotForStandIn:
                response = Response.empty()
        read = reads.finish()
        if active.session and not active.stand_in:
            # `explain` would show them, and they may name the person.
            read.phrases = []
        _describe(response, read, site)
        return response, read

    def _serve_site(self, name: str, active: ActiveRequest, environ: Environ) -> Response:
        if outage := self.monitor.outage_of(name):
            return Response.unavailable(outage)
        try:
            with self.databases.using(name) as database:
                return self._publish(database, active, environ)
        except ClientDisconnected:
            return Response.unavailable(UNREACHABLE)
        except UnwritableError as error:
            return Response.unavailable(str(error))

    def _publish(self, database: Database, active: ActiveRequest, environ: Environ) -> Response:
        database.storage.await_connection(RECONNECT_TIMEOUT)
        generation = database.storage.generation
        response = Response("", [], [])

        def start_response(status: str, headers: Headers, _: object = None) -> None:
            response.status, response.headers = status, list(headers)

        try:
            response.body = self._zope(environ, start_response)
        except Exception as error:
            if database.storage.generation != generation:
                raise ClientDisconnected from error
            raise
        finally:
            active.parents = []
        # Plone renders around parts that fail, and such a page must not get into the cache.
        if database.storage.generation != generation and (
            active.only_reads or response.code >= 400
        ):
            active.refusal = UNREACHABLE
        if active.refusal is None:
            return response
        response.discard()
        return Response.unavailable(active.refusal)

    def _note_failure(self, event: Any) -> None:
        request, error = event.request, event.exc_info[1]
        if (active := active_requests.current()) is None:
            return
        if isinstance(error, (ClientDisconnected, UnwritableError)):
            # Zope would sleep and try again, although a commit that was cut off may have counted.
            request.retry_max_count = 0
            active.refusal = str(error) if isinstance(error, UnwritableError) else UNREACHABLE
        elif isinstance(error, ConflictError):
            self.conflicts.count(active.path, retried=event.retry)
        else:
            active.has_failed = True
            _note_traversal(event)
        # The site's error log is about to keep a copy of the request.
        for name in ("QUERY_STRING", "REQUEST_URI", "HTTP_REFERER"):
            if name in request.environ:
                request.environ[name] = without_passwords(request.environ[name])


def _note_traversal(event: Any) -> None:
    if (active := active_requests.current()) is None:
        return
    active.is_logged_in |= getSecurityManager().getUser().getUserName() != "Anonymous User"
    active.is_personal |= active.is_logged_in
    active.parents = list(event.request.get("PARENTS") or ())
    published = event.request.get("PUBLISHED")
    for parent in [published, *active.parents]:
        for obj in aq_chain(aq_inner(parent)):
            if isinstance(oid := getattr(aq_base(obj), "_p_oid", None), bytes):
                active.oids.add(oid)


def _describe(response: Response, read: Dependencies, site: tags.Tags) -> None:
    """Adds the tags and the lifetime that follow from what a render has read."""
    if read.deadlines:
        response.take("last-modified")
        etags = [headers.with_deadline(etag, read) for etag in response.take("etag")]
        response.headers += [*(("ETag", etag) for etag in etags), headers.lifetime(read)]
    if response.code == 304:
        # Nothing was rendered, so the stored page must keep the tags that it has.
        response.take("surrogate-key")
        return
    response.headers += headers.explanations(read)
    _add_tags(response, [*site.of_every_page, *sorted(map(site.of, read.facts))])


def _add_tags(response: Response, keys: list[str]) -> None:
    value = " ".join([*keys, *response.take("surrogate-key")])
    response.headers.append(("Surrogate-Key", value))


def _make_private(response: Response) -> None:
    given = [part.strip() for value in response.take("cache-control") for part in value.split(",")]
    kept = [part for part in given if part and not part.lower().startswith(SHAREABLE)]
    if given or response.code != 304:
        response.headers.append(("Cache-Control", ", ".join([*kept, "private"])))
    # A cache that overrides `private` for anonymous pages may not know every way to log in.
    response.take("surrogate-control")
    response.headers.append(("Surrogate-Control", "no-store"))
