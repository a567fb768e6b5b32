"""Works out who a request's credentials belong to, and with whom that person may share pages."""

import hmac
import logging
import time
from base64 import urlsafe_b64encode
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import islice
from typing import Any

from Acquisition import aq_base
from transaction.interfaces import TransientError
from zope.component import provideHandler
from zope.component.hooks import setSite

from .. import active_requests, application, stock
from ..dependencies import facts, recording
from ..dependencies.facts import Fact
from ..dependencies.patching import Function, around
from ..dependencies.transactions import is_writing
from ..responses import Environ
from . import markers

LIFETIME = 600
# A change in a directory such as LDAP makes no commit, so nothing would end the session.
OUTSIDE_LIFETIME = 60
# Someone who owns more items that strangers may not see is a class of one.
MAX_OWN_ITEMS = 500
LOGIN_COOKIES = ("__ac", "auth_token")
# It says whether the toolbar is folded, which Plone writes into the page.
TOOLBAR_COOKIE = "plone-toolbar"
# The fields of a profile that are settings and say nothing about the person.
SETTINGS = ("ext_editor", "language", "timezone", "visible_ids", "wysiwyg_editor")

_PLONE_USER = "Products.PlonePAS.plugins.ufactory.PloneUser"
# The plugins of these packages keep their users in the database, or keep none.
_STOCK_PLUGINS = (
    *("borg.localrole.", "plone.restapi.pas.", "plone.session."),
    *("Products.PlonePAS.", "Products.PluggableAuthService.", "Products.PluginRegistry."),
)
# These two of them give rights by the request, such as by its address.
_REQUEST_PLUGINS = ("DomainAuthHelper", "DynamicGroupsPlugin")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rights:
    """All that decides what a visitor sees. Those who agree in it are a class."""

    site: str
    roles: tuple[str, ...]
    groups: tuple[str, ...]
    settings: tuple[tuple[str, Any], ...]
    # Plone shows the ID of a user who has no full name.
    has_name: bool
    # The form for comments offers a notification only to those who have an address.
    has_email: bool
    # The user's menu links to their member folder, if they have one.
    has_home: bool
    toolbar: str
    # The `person` of a visitor who is a class of one.
    only: str | None

    @property
    def id(self) -> str:
        return _digest(self)


@dataclass
class Session:
    """What is known about the visitor who sent some credentials."""

    rights: Rights
    person: str
    user_id: str
    login: str
    name: str
    # The ID of the visitor's member folder, or "".
    home: str
    # Why the visitor is a class of one.
    alone: str | None
    # The newest key for form tokens. It outlasts the others when the ring rotates.
    key: str = field(repr=False)
    expires: float
    # The facts of all user accounts. The visitor's own pages depend on them too.
    accounts: set[Fact]

    @property
    def facts(self) -> set[Fact]:
        """The facts whose change ends the session."""
        return self.accounts | {facts.holder(self.user_id)}

    @property
    def about(self) -> str:
        roles = [role for role in self.rights.roles if role != "Authenticated"]
        groups = [group for group in self.rights.groups if group != "AuthenticatedUsers"]
        parts = [f"one person, who {self.alone}"] if self.alone else []
        parts += [
            f"roles: {' + '.join(roles) or 'none'}",
            f"groups: {' + '.join(groups) or 'none'}",
        ]
        return "; ".join(parts)

    def token_of(self, login: str) -> str:
        """The form token that `plone.protect` makes for a user."""
        return hmac.new(self.key.encode(), login.encode(), "sha1").hexdigest()


def person(site: str, user_id: str) -> str:
    """The name by which Forecourt knows one of a site's users."""
    return _digest((site, user_id))


def _digest(value: object) -> str:
    return urlsafe_b64encode(blake2b(ascii(value).encode(), digest_size=15).digest()).decode()


def cookies(environ: Environ, is_wanted: Callable[[str], bool]) -> str:
    """A request's `Cookie` header with only some cookies, whose names are read as Forecourt does.

    Zope finds further cookies inside a quoted value, which Forecourt knows nothing of.
    """
    pairs = [pair.strip(" \t") for pair in environ.get("HTTP_COOKIE", "").split(";")]
    return "; ".join(pair for pair in pairs if pair and is_wanted(pair.partition("=")[0]))


def identify(database: Any, site_id: str, environ: Environ) -> Session | None:
    """The session of a request, or `None` if it is not clearly that of one user."""
    reads = recording.Recording()
    # Forecourt finds a session by the credentials alone, so nothing else may say whose it is.
    credentials = {name: environ[name] for name in environ.keys() & {"HTTP_AUTHORIZATION"}}
    credentials["HTTP_COOKIE"] = cookies(environ, LOGIN_COOKIES.__contains__)
    try:
        with recording.recorded(reads), application.opened(database, credentials) as app:
            session = _of_request(app, site_id, environ)
            has_effects = is_writing() or app.REQUEST.response.cookies
    except TransientError:
        raise
    except Exception:
        log.exception("A visitor's pages are not shared, since looking up the account failed")
        return None
    if session is None or has_effects or reads.page.fallbacks or session.expires < time.time() + 5:
        return None
    session.accounts |= reads.finish().facts
    return session


def _of_request(app: Any, site_id: str, environ: Environ) -> Session | None:
    from plone.protect.authenticator import _getKeyring

    site = app._getOb(site_id, None)
    if not hasattr(aq_base(site), "acl_users"):
        return None
    setSite(site)
    folders = [site.acl_users, app.acl_users]
    if not all(hasattr(aq_base(folder), "_extractUserIds") for folder in folders):
        return None
    # Zope asks the site first, and then the user folder of its root.
    claims = ((one, set(one._extractUserIds(app.REQUEST, one.plugins))) for one in folders)
    folder, found = next((claim for claim in claims if claim[1]), (None, set()))
    if folder is None or len(found) > 1:
        return None
    [(user_id, login)] = found
    # A plugin may give roles by the visitor's address or by a header.
    request = application.request_of(environ)
    user = folder._findUser(folder.plugins, user_id, login, request=request)
    member = site.portal_membership.wrapUser(user)
    name = member.getProperty("fullname", "") or ""
    folders_of_members = site.portal_membership.getMembersFolder()
    home = site.portal_membership._getSafeMemberId(user_id)
    home = home if folders_of_members is not None and home in folders_of_members else ""
    own = person("" if folder is folders[1] else site_id, user_id)
    alone = "is a user of Zope's root" if folder is folders[1] else _why_alone(site, user, name)
    rights = Rights(
        site_id,
        tuple(sorted(user.getRoles())),
        tuple(sorted(user.getGroups())),
        tuple((setting, member.getProperty(setting, None)) for setting in SETTINGS),
        bool(name),
        member.getProperty("email", "") != "",
        bool(home),
        cookies(environ, TOOLBAR_COOKIE.__eq__),
        own if alone else None,
    )
    plugins = [plugin for one in folders for plugin in one.objectValues()]
    accounts = {facts.logins(user_id), *(facts.stored(plugin._p_oid) for plugin in plugins)}
    expires = min(_ends(folder, app.REQUEST))
    login = user.getUserName()
    key = _getKeyring(login).current
    return Session(rights, own, user_id, login, name, home, alone, key, expires, accounts)


def _why_alone(site: Any, user: Any, name: str) -> str | None:
    if stock.class_of(user) != _PLONE_USER:
        return "is an add-on's kind of user"
    if not markers.can_stand_for(name, user.getId()):
        return "has a name that is too long or unusual to fill in"
    if recording.unrecorded(_finds_more_than_class, site, user):
        return "owns or was given an item that their roles and groups may not see"
    return None


def _finds_more_than_class(site: Any, user: Any) -> bool:
    """Whether searches show a user an item by a local role alone.

    What such a role lets them do besides is found for each page, by `StandIn.allowed`.
    """
    index = site.portal_catalog._catalog.indexes["allowedRolesAndUsers"]
    of_class = {*user.getRoles(), *(f"user:{group}" for group in user.getGroups())}
    own = index._index.get(f"user:{user.getId()}", ())
    rids = [own] if isinstance(own, int) else list(islice(own, MAX_OWN_ITEMS + 1))
    return len(rids) > MAX_OWN_ITEMS or any(
        of_class.isdisjoint(index._unindex[rid]) for rid in rids
    )


def _ends(folder: Any, request: Any) -> Iterator[float]:
    """The times at which the session must be confirmed again."""
    from plone.restapi.pas.plugin import JWTAuthenticationPlugin
    from plone.session.plugins.session import SessionPlugin
    from plone.session.tktauth import splitTicket

    yield time.time() + LIFETIME
    for plugin in folder.objectValues():
        kind = stock.class_of(plugin)
        if not kind.startswith(_STOCK_PLUGINS) or kind.endswith(_REQUEST_PLUGINS):
            yield time.time() + OUTSIDE_LIFETIME
        if isinstance(plugin, SessionPlugin) and (timeout := plugin.getProperty("timeout")):
            ticket = plugin.extractCredentials(request).get("cookie")
            if ticket and plugin._validateTicket(ticket):
                yield splitTicket(ticket)[-1] + timeout
        if isinstance(plugin, JWTAuthenticationPlugin):
            token = (plugin.extractCredentials(request) or {}).get("token")
            if end := token and (plugin._decode_token(token) or {}).get("exp"):
                yield end


def watch() -> None:
    from plone.keyring.keyring import Keyring
    from Products.PluggableAuthService.interfaces.events import IUserLoggedOutEvent

    around(Keyring, "random")(_choose_key)
    provideHandler(_note_logout, [IUserLoggedOutEvent])


def _choose_key(choose: Function, ring: Any) -> Any:
    """Plone signs each token with any key of the ring, of which the oldest may go at any time."""
    active = active_requests.current()
    return active.session.key if active and active.session else choose(ring)


def _note_logout(event: Any) -> None:
    if (active := active_requests.current()) and (user_id := event.principal.getId()):
        active.logged_out = user_id
