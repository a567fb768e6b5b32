"""Answers a request that Forecourt would like to share, and says who may get the answer."""

import math
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from AccessControl import getSecurityManager
from AccessControl.PermissionRole import rolesForPermissionOn
from transaction.interfaces import TransientError

from .. import kinds, tags
from ..active_requests import ActiveRequest
from ..dependencies import recording
from ..dependencies.recording import Dependencies
from ..reports import phrase
from ..responses import Environ, Headers, Response
from . import markers, sessions
from .sessions import Session
from .stand_in import WRITES, StandIn

# The values of `Forecourt-Share`.
WANTED = SESSION, PAGE, OWN = "session", "page", "own"
MAX_EXCEPTED = 64
# How long a view stays personal for a reason that may pass with no purge, such as a first write.
RETRY_AFTER = 10
_OF_VISITOR = frozenset(
    {"HTTP_AUTHORIZATION", "HTTP_FORWARDED", "HTTP_X_CSRF_TOKEN", "HTTP_X_FORWARDED_FOR"}
    | {"HTTP_CF_CONNECTING_IP", "HTTP_TRUE_CLIENT_IP", "HTTP_X_REAL_IP", "REMOTE_HOST"}
)
# The names of scripts, such as `curl`, are shorter, and may well stand in a page.
_MIN_BROWSER_NAME = 30
_READING = ("View", "Access contents information")
_TEXT = ("text/", "application/json", "application/xml", "application/rss+xml", "application/atom")

Render = Callable[[Environ, Dependencies], tuple[Response, Dependencies]]


class NotForStandIn(BaseException):
    """Ends a stand-in's request before the view runs. Zope would render a page for an error."""


def answer(
    wanted: str, active: ActiveRequest, environ: Environ, site: tags.Tags, render: Render
) -> Response:
    """Answers a request whose `active.session` is known."""
    session: Session = active.session
    # Plone's ETags name the user, so a shared page has none.
    environ.pop("HTTP_IF_NONE_MATCH", None)
    if wanted == SESSION:
        response = Response.empty(("Forecourt-Audience", "session"))
    elif wanted == OWN or session.alone:
        response = _for_person("own" if wanted == OWN else "class", active, environ, render)
    else:
        response = _for_class(active, environ, render)
    if response.code != 503:
        response.headers += _describe(session, site)
    return response


def _describe(session: Session, site: tags.Tags) -> Headers:
    fields = {
        "class": session.rights.id,
        "person": session.person,
        "max-age": str(max(math.floor(session.expires - time.time()), 1)),
        "about": phrase(session.about),
        "cookies": sessions.TOOLBAR_COOKIE,
    }
    token = session.token_of(session.login)
    values = (
        {} if session.alone else markers.values(session.name, session.user_id, session.home, token)
    )
    encoded = {name: quote(value, safe="") for name, value in values.items()}
    keys = [*site.of_every_page, *sorted(map(site.of, session.facts))]
    return [
        ("Forecourt-Session", _listed(fields)),
        ("Forecourt-Session-Tags", " ".join(keys)),
        ("Forecourt-Values", _listed(encoded)),
    ]


def _listed(fields: dict[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in fields.items())


def _for_person(audience: str, active: ActiveRequest, environ: Environ, render: Render) -> Response:
    response, read = render(environ, Dependencies(set(active.session.accounts)))
    if reason := WRITES if active.has_written else _why_not_kept(active, response, read):
        response.headers.append(("Forecourt-Personal", phrase(reason)))
    else:
        response.headers.append(("Forecourt-Audience", audience))
    return response


def _for_class(active: ActiveRequest, environ: Environ, render: Render) -> Response:
    session: Session = active.session
    active.stand_in = user = StandIn(session.rights, session.token_of)
    response, read = render(_without_visitor(environ, user), Dependencies())
    if response.code == 503 and not active.has_failed:
        return response
    if reason := _why_not_kept(active, response, read):
        return _personal(response, reason, RETRY_AFTER)
    if len(read.excepted) > MAX_EXCEPTED:
        read.personal.append(f"more than {MAX_EXCEPTED} people have rights of their own on it")
    agent = environ.get("HTTP_USER_AGENT", "")
    if reason := next(iter(read.personal), None) or _mark(response, user, agent):
        return _personal(response, reason)
    response.headers.append(("Forecourt-Audience", "class"))
    if people := sorted(sessions.person(session.rights.site, one) for one in read.excepted):
        response.headers.append(("Forecourt-Except", " ".join(people)))
    return response


def _without_visitor(environ: Environ, user: StandIn) -> Environ:
    """The request as the stand-in sends it."""
    kept = {name: value for name, value in environ.items() if name not in _OF_VISITOR}
    return kept | {
        "HTTP_COOKIE": sessions.cookies(environ, lambda name: name not in sessions.LOGIN_COOKIES),
        # The real one may hold the visitor's token. A page that shows this one becomes personal.
        "HTTP_REFERER": f"/{user._identity.secret}",
        "REMOTE_ADDR": "0.0.0.0",
    }


def _why_not_kept(active: ActiveRequest, response: Response, read: Dependencies) -> str | None:
    """Why a response must not be kept even for one person."""
    if read.unstorable:
        return read.unstorable[0]
    if response.code != 304 and (active.has_failed or response.code >= 400):
        return "the view failed or was refused"
    if response.values("set-cookie"):
        return "the view sets a cookie"
    if any("no-store" in value.lower() for value in response.values("cache-control")):
        return "the view forbids storing it"
    return None


def _mark(response: Response, user: StandIn, agent: str) -> str | None:
    """Puts markers in the place of the stand-in's name and token, or says why that fails."""
    identity, reason = (
        user._identity,
        "the view changes the visitor's name to show it, or shows where they came from",
    )
    if identity.shows_in(repr(response.headers).encode()):
        return "the view puts the visitor's name or token into a header"
    is_text = "".join(response.values("content-type")).startswith(_TEXT)
    is_readable = is_text and not response.values("content-encoding") and response.code != 206
    if not is_readable or not isinstance(response.body, (list, tuple)):
        return reason if user._is_named else None
    body, found = identity.mark(b"".join(response.body))
    if identity.shows_in(body):
        return reason
    # The stand-in keeps this header, since a site may have copies for each kind of device.
    if len(agent) >= _MIN_BROWSER_NAME and agent.encode("latin-1") in body:
        return "the view shows the visitor's browser"
    if found:
        response.take("content-length")
        response.headers += [
            ("Content-Length", str(len(body))),
            ("Forecourt-Markers", _listed(found)),
        ]
        response.body = [body]
    return None


def _personal(thrown_away: Response, reason: str, lifetime: int | None = None) -> Response:
    """The answer by which Forecourt remembers that each member of the class needs their own."""
    thrown_away.discard()
    response = Response.empty(
        ("Forecourt-Audience", "class"),
        ("Forecourt-Except", "*"),
        ("Forecourt-Personal", phrase(reason)),
        *(("Surrogate-Key", keys) for keys in thrown_away.values("surrogate-key")),
    )
    if lifetime:
        response.headers.append(("Forecourt-Max-Age", str(lifetime)))
    return response


def traverse(find: Callable[[], Any], request: Any, active: ActiveRequest) -> Any:
    """Finds the view for a request that may be shared, and notes if that view must not be."""
    try:
        published = find()
    except TransientError:
        raise
    except Exception:
        _refuse(active, "the address is not found, or the visitor may not see it")
        raise
    user = getSecurityManager().getUser()
    if user is None or (active.stand_in is None and user.getId() != active.session.user_id):
        _refuse(active, "Zope takes the visitor for somebody else here")
    elif not _is_for_readers(request, published):
        _refuse(active, "the view needs more than the right to see its item")
    return published


def _refuse(active: ActiveRequest, reason: str) -> None:
    recording.note(Dependencies(unstorable=[reason]))
    if active.stand_in:
        raise NotForStandIn


def _is_for_readers(request: Any, published: Any) -> bool:
    """Whether all who may see the item may see the view.

    Other views are forms and control panels, which show much that is not in the database, such as
    the error log.
    """
    if request.roles is None:
        return True
    # The REST API hides the items among the parents in wrappers.
    above = [getattr(published, "context", None), *request["PARENTS"]]
    item = next(filter(kinds.is_item, above), None)
    allowed = set(request.roles) if isinstance(request.roles, (list, tuple)) else set()
    readers = (rolesForPermissionOn(permission, item) for permission in _READING)
    return "Anonymous" in allowed or any(map(allowed.issuperset, filter(None, readers)))
