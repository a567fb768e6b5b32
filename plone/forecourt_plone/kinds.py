"""What a stored object means for visitors: content, a setting, or a record that no page shows."""

from functools import cache
from typing import Any

from Acquisition import aq_base, aq_inner, aq_parent
from OFS.interfaces import IApplication

MAX_DEPTH = 64

# Each tuple holds the beginnings of the full names of classes. Subclasses count too.
# Settings shape every page.
SETTINGS = (
    "five.customerize.",
    "OFS.Image.",
    "plone.app.portlets.",
    "plone.app.viewletmanager.",
    "plone.dexterity.fti.",
    "plone.portlets.",
    "plone.registry.",
    "Products.CMFCore.ActionInformation.",
    "Products.PageTemplates.",
    "Products.PythonScripts.",
)
# Indexes shape listings.
INDEXES = (
    "plone.folder.nogopip.",
    "Products.ExtendedPathIndex.",
    "Products.PluginIndexes.",
    "Products.ZCatalog.",
    "Products.ZCTextIndex.",
    "zc.relation.",
)
# Records are what Plone notes down beside edits, logins and errors.
RECORDS = (
    "five.intid.",
    "plone.app.redirector.",
    "plone.keyring.",
    # It says who has portlets. Each new user is entered, for the sake of the dashboard.
    "plone.portlets.storage.PortletCategoryMapping",
    "Products.CMFCore.MemberDataTool.",
    "Products.CMFEditions.",
    "Products.CMFPlone.PasswordResetTool.",
    "Products.CMFUid.",
    "Products.PlonePAS.",
    "Products.PluggableAuthService.",
    "Products.SiteErrorLog.",
    "Products.Transience.",
    "Products.ZopeVersionControl.",
    "zope.intid.",
)


def is_item(thing: Any) -> bool:
    from Products.CMFCore.interfaces import IContentish

    return bool(IContentish.providedBy(thing)) or is_root(thing)


def is_root(thing: Any) -> bool:
    from Products.CMFCore.interfaces import ISiteRoot

    return bool(ISiteRoot.providedBy(thing) or IApplication.providedBy(thing))


def lists_items(item: Any) -> bool:
    from plone.app.contenttypes.behaviors.collection import ISyndicatableCollection
    from Products.CMFCore.interfaces import IFolderish

    return bool(IFolderish.providedBy(item) or ISyndicatableCollection.providedBy(item))


def is_setting(thing: Any) -> bool:
    return _is_among(thing, SETTINGS) and not is_record(thing)


def is_index(thing: Any) -> bool:
    return _is_among(thing, INDEXES)


def is_record(thing: Any) -> bool:
    return _is_among(thing, RECORDS) or (_is_among(thing, SETTINGS) and _is_dashboard(thing))


def is_owner(thing: Any) -> bool:
    """Whether it has a meaning of its own. A blob or a BTree has only that of what holds it."""
    kind: type = type(thing)
    return hasattr(kind, "getPhysicalPath") or _inherits(kind, SETTINGS + INDEXES + RECORDS)


def item_of(thing: Any) -> Any:
    """The item that this is, or names as its parent. A site's tools do not count as its parts."""
    for depth in range(MAX_DEPTH):
        if thing is None or (depth and is_root(thing)):
            break
        if is_item(thing):
            return aq_base(thing)
        thing = aq_parent(aq_inner(thing))
    return None


def _is_dashboard(thing: Any) -> bool:
    """A user's own portlets. Everyone who registers gets some, and no visitor sees them."""
    from plone.app.portlets.interfaces import IUserPortletAssignmentMapping

    return any(map(IUserPortletAssignmentMapping.providedBy, (thing, aq_parent(thing))))


def _is_among(thing: Any, names: tuple[str, ...]) -> bool:
    kind: type = type(aq_base(thing))
    return _inherits(kind, names) and not is_item(thing)


@cache
def _inherits(kind: type, names: tuple[str, ...]) -> bool:
    return any(f"{base.__module__}.{base.__name__}".startswith(names) for base in kind.__mro__)
