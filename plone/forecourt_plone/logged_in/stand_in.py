"""The made-up user for whom a shared page is rendered.

It has the rights of a class and nothing else, so the page cannot hold anybody's personal data.
What remains is to notice when a real member of the class would have got another page:

- Code that asks who the user is may do anything with the answer. Unless we know that code, the
  page becomes personal.
- Where a person has a right that the stand-in lacks, that person is excepted from the page.
"""

import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from AccessControl.class_init import InitializeClass
from Acquisition import aq_base
from plone.app.layout.viewlets.common import PersonalBarViewlet
from plone.protect.authenticator import createToken
from Products.PlonePAS.plugins.ufactory import PloneUser
from transaction import Transaction

from .. import active_requests
from ..dependencies import recording
from ..dependencies.patching import Function, around
from ..dependencies.recording import Dependencies
from ..dependencies.transactions import is_writing
from .markers import Identity
from .sessions import Rights

WRITES = "the view writes"

# Below, a function is named by its module and its own name. `*` is any function of the module.
# These hand the answer on, so what counts is who called them.
_GO_BETWEENS = {
    "AccessControl.users": {"__str__", "__repr__"},
    "forecourt_plone.dependencies.patching": {"*"},
    "plone.protect.authenticator": {"_getUserName"},
    "Products.CMFCore.MemberDataTool": {"__str__", "getId", "getMemberId", "getUserName"},
    "Products.PlonePAS.plugins.ufactory": {"getName", "getProperty", "getUserId"},
    "Products.PlonePAS.tools.memberdata": {"getProperty", "getUserId", "hasProperty"},
    "Products.PlonePAS.tools.membership": {"getMemberInfo"},
    "Products.PluggableAuthService.PropertiedUser": {"getId", "getUserName"},
    __name__: {"_id", "_login", "_member_id", "_ask", "getProperty"},
}
# These only test whether somebody is logged in, or do what the rest of this module accounts for.
_HARMLESS = {
    "AccessControl.users": {"allowed"},
    "borg.localrole.workspace": {"_get_principal_ids", "clra_cache_key"},
    "forecourt_plone.dependencies.folders": {"_find_neighbour"},
    "forecourt_plone.publisher": {"_note_traversal"},
    "plone.app.portlets.portletcontext": {"_getUserId"},
    "plone.protect.authenticator": {"isAnonymousUser"},
    "Products.CMFCore.ActionInformation": {"__init__"},
    "Products.CMFCore.MemberDataTool": {"__init__"},
    "Products.CMFCore.MembershipTool": {"isAnonymousUser"},
    "Products.CMFPlone.CatalogTool": {"_listAllowedRolesAndUsers"},
    "Products.PlonePAS.plugins.ufactory": {"allowed"},
    "Products.PlonePAS.tools.memberdata": {"__init__"},
    "ZPublisher.utils": {"recordMetaData"},
    "ZPublisher.WSGIPublisher": {"publish_module"},
}
# This prints the user's name, or for lack of one the ID.
_PERSONAL_BAR = PersonalBarViewlet.update.__code__
# These lead a link's creator to the item, and everybody else to its target.
_COMPARERS = {
    "Products.CMFPlone.browser.navigation": {"topLevelTabs"},
    "Products.CMFPlone.browser.navtree": {"__init__"},
}
# This only tests whether the user has an e-mail address.
_EMAIL_TESTERS = {"plone.app.discussion.browser.comments": {"updateWidgets"}}


def current() -> "StandIn | None":
    """The stand-in for whom the calling thread is rendering, if any."""
    active = active_requests.current()
    return active.stand_in if active else None


class StandIn(PloneUser):  # type: ignore[misc]
    """A user with the rights of a class. Zope would publish any attribute without an underscore."""

    def __init__(self, rights: Rights, token_of: Callable[[str], str]) -> None:
        self._rights = rights
        self._identity = Identity(token_of, has_name=rights.has_name)
        self._roles = dict.fromkeys(rights.roles, 1)
        self._groups = dict.fromkeys(rights.groups, 1)
        self._propertysheets = {"profile": _Profile(self)}
        self._answers: dict[tuple[Any, ...], tuple[Any, list[str]]] = {}
        self._local_roles: dict[int, tuple[Any, dict[str, set[str]]]] = {}
        # A name or a token has been handed out, so the page may hold it.
        self._is_named = False

    @property
    def _id(self) -> str:
        asker = self._ask("ID")
        is_compared = _is_among(asker, _COMPARERS)
        return (_ComparedId if is_compared else str)(self._identity.user_id)

    @property
    def _login(self) -> str:
        self._ask("login name")
        return self._identity.login

    def _ask(self, what: str, also_known: dict[str, set[str]] | None = None) -> FrameType:
        """Makes the page personal unless the code that asks is known, and returns that code."""
        asker = sys._getframe()
        while asker.f_back and _is_among(asker, _GO_BETWEENS):
            asker = asker.f_back
        if asker.f_code is _PERSONAL_BAR or _makes_plain_token(asker):
            aq_base(self)._is_named = True
        elif not any(
            _is_among(asker, known) for known in (_HARMLESS, _COMPARERS, also_known or {})
        ):
            # The module of a compiled template has a digest for a name.
            name = asker.f_globals.get("__filename", asker.f_globals.get("__name__", "a script"))
            make_personal(f"{name.rpartition('/')[2]} asks for the visitor's {what}")
        return asker

    def allowed(self, object: Any, object_roles: Any = None) -> Any:
        oid = getattr(aq_base(object), "_p_oid", None)
        if not isinstance(object_roles, (list, tuple, set)):
            return super().allowed(object, object_roles)
        # A page asks the same about the same folders a hundred times.
        key = (oid, *object_roles)
        if not oid or key not in self._answers:
            is_allowed = super().allowed(object, object_roles)
            holders = {} if is_allowed else self._holders(object)
            others = [one for one, roles in holders.items() if not roles.isdisjoint(object_roles)]
            self._answers[key] = is_allowed, others
        is_allowed, others = self._answers[key]
        _except(others)
        return is_allowed

    def getRolesInContext(self, object: Any) -> Any:  # noqa: N802
        own = super().getRolesInContext(object)
        _except(one for one, roles in self._holders(object).items() if not roles.issubset(own))
        return own

    def _holders(self, obj: Any) -> dict[str, set[str]]:
        """The local roles that count on an object, by user or group."""
        # Holding the object keeps its `id` valid.
        if id(obj) not in self._local_roles:
            self._local_roles[id(obj)] = obj, self._getPAS()._getAllLocalRoles(obj)
        return self._local_roles[id(obj)][1]


InitializeClass(StandIn)


class _Profile:
    """The stand-in's property sheet. It has the settings of the class, and a made-up name."""

    def __init__(self, user: StandIn) -> None:
        self._user = user
        self._settings = dict(user._rights.settings)

    def hasProperty(self, _: str) -> bool:  # noqa: N802
        return True

    def getProperty(self, name: str, _: Any = None) -> Any:  # noqa: N802
        if name in self._settings:
            return self._settings[name]
        if name == "fullname":
            self._user._is_named = True
            return self._user._identity.name
        asker = self._user._ask(name, _EMAIL_TESTERS if name == "email" else None)
        has_email = self._user._rights.has_email and _is_among(asker, _EMAIL_TESTERS)
        return self._user._identity.secret if has_email else ""

    def __getattr__(self, name: str) -> Any:
        """Whatever else a sheet can do lists its fields, or changes them."""
        if name.startswith("_"):
            raise AttributeError(name)
        make_personal("the view reads the visitor's profile")
        return lambda *_, **__: ()


class _Home:
    """The stand-in's member folder, of which a shared page can have only the address."""

    def __init__(self, address: str) -> None:
        self._address = address

    def absolute_url(self) -> str:
        return self._address

    def __getattr__(self, name: str) -> Any:
        make_personal("the view looks into the visitor's member folder")
        raise AttributeError(name)


class _ComparedId(str):
    """The stand-in's ID. Whoever it is compared with would have got the other answer."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        _except([other] if isinstance(other, str) else [])
        return False

    def __ne__(self, other: object) -> bool:
        return not self.__eq__(other)


def _is_among(frame: FrameType, functions: dict[str, set[str]]) -> bool:
    names = functions.get(frame.f_globals.get("__name__", ""), ())
    return frame.f_code.co_name in names or "*" in names


def _makes_plain_token(frame: FrameType) -> bool:
    """A token that signs something besides the user's name has no marker."""
    return frame.f_code is createToken.__code__ and not frame.f_locals["extra"]


def make_personal(reason: str) -> None:
    recording.note(Dependencies(personal=[reason]))


def _except(user_ids: Iterable[str]) -> None:
    if excepted := set(user_ids):
        recording.note(Dependencies(excepted=excepted))


def watch() -> None:
    from plone.portlets.retriever import PlacelessPortletRetriever, PortletRetriever
    from Products.CMFPlone.CatalogTool import CatalogTool
    from Products.PlonePAS.tools.memberdata import MemberData
    from Products.PlonePAS.tools.membership import MembershipTool
    from Products.PluggableAuthService.PluggableAuthService import PluggableAuthService
    from Products.ZCatalog.Catalog import Catalog

    around(PluggableAuthService, "validate")(_log_in)
    around(PluggableAuthService, "getUserById", "getUser")(_find_user)
    around(MembershipTool, "getHomeFolder")(_find_home)
    around(CatalogTool, "_listAllowedRolesAndUsers")(_list_principals)
    around(Catalog, "search")(_search)
    for retriever in (PortletRetriever, PlacelessPortletRetriever):
        around(retriever, "getPortlets")(_find_portlets)
    around(Transaction, "commit", "abort")(_end_transaction)
    MemberData.id = property(_member_id, _set_member_id)


def _log_in(validate: Function, folder: Any, request: Any, *args: Any, **options: Any) -> Any:
    if (user := current()) is None:
        return validate(folder, request, *args, **options)
    if folder.getPhysicalPath()[1:-1] != (user._rights.site,):
        make_personal("another user folder than the site's decides who may see it")
        return None
    context = folder._getObjectContext(request["PUBLISHED"], request)
    return user.__of__(folder) if folder._authorizeUser(user, *context, *args[1:]) else None


def _find_user(find: Function, folder: Any, *args: Any, **options: Any) -> Any:
    user = current()
    if user and args and args[0] in (user._identity.user_id, user._identity.login):
        return user.__of__(folder)
    return find(folder, *args, **options)


def _find_home(find: Function, tool: Any, *args: Any, **options: Any) -> Any:
    """With any argument, it looks for somebody else's folder or checks a permission."""
    if (user := current()) is None or any((*args, *options.values())):
        return find(tool, *args, **options)
    if not user._rights.has_home:
        return None
    user._is_named = True
    return _Home(f"{tool.getMembersFolder().absolute_url()}/{user._identity.home}")


def _member_id(member: Any) -> Any:
    """Plone copies a user's ID into this attribute, where nobody would see it being read."""
    return member._user.getId() if isinstance(member._user, StandIn) else vars(member)["id"]


def _set_member_id(member: Any, user_id: Any) -> None:
    vars(member)["id"] = user_id


def _list_principals(list_all: Function, tool: Any, user: Any) -> Any:
    """No item is given to the stand-in, and its new ID would make every query a new one."""
    principals = list_all(tool, user)
    if made_up := current():
        return [one for one in principals if one != f"user:{made_up._identity.user_id}"]
    return principals


def _search(search: Function, catalog: Any, query: Any, *args: Any, **options: Any) -> Any:
    if (user := current()) and user._identity.secret in repr(query):
        make_personal("the view searches for the visitor's name")
    return search(catalog, query, *args, **options)


def _find_portlets(find: Function, retriever: Any) -> Any:
    if current():
        _except(retriever.storage.get("user", ()))
    return find(retriever)


def _end_transaction(end: Function, txn: Any) -> Any:
    """Nothing that the stand-in does is committed, and neither is a mail that it sends."""
    if current() is None:
        return end(txn)
    if is_writing(txn):
        recording.note(Dependencies(unstorable=[WRITES]))
    return Transaction.abort.__wrapped__(txn)
