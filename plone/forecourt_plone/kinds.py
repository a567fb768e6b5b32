"""Classifies stored objects for purging, as content, settings, indexes or internal records."""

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
    # This mapping says who has portlets. Each new user is added to it for the dashboard.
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


def is_item(obj: Any) -> bool:
    """Whether an object is content, a site or Zope's root."""
    from Products.CMFCore.interfaces import IContentish

    return bool(IContentish.providedBy(obj)) or is_root(obj)


def is_root(obj: Any) -> bool:
    """Whether an object is a site or Zope's root."""
    from Products.CMFCore.interfaces import ISiteRoot

    return bool(ISiteRoot.providedBy(obj) or IApplication.providedBy(obj))


def lists_items(item: Any) -> bool:
    """Whether an item is a folder or a collection."""
    from plone.app.contenttypes.behaviors.collection import ISyndicatableCollection
    from Products.CMFCore.interfaces import IFolderish

    return bool(IFolderish.providedBy(item) or ISyndicatableCollection.providedBy(item))


def is_setting(obj: Any) -> bool:
    return _is_among(obj, SETTINGS) and not is_record(obj)


def is_index(obj: Any) -> bool:
    return _is_among(obj, INDEXES)


def is_record(obj: Any) -> bool:
    return _is_among(obj, RECORDS) or (_is_among(obj, SETTINGS) and _is_dashboard(obj))


def is_owner(obj: Any) -> bool:
    """Whether an object has a meaning of its own, unlike a blob or a BTree, which are parts."""
    kind: type = type(obj)
    return hasattr(kind, "getPhysicalPath") or _inherits(kind, SETTINGS + INDEXES + RECORDS)


def item_of(obj: Any) -> Any:
    """The item that an object is, or lies within. A site's tools do not count as its parts."""
    for depth in range(MAX_DEPTH):
        if obj is None or (depth and is_root(obj)):
            break
        if is_item(obj):
            return aq_base(obj)
        obj = aq_parent(aq_inner(obj))
    return None


def _is_dashboard(obj: Any) -> bool:
    """Whether these are a user's own portlets, which every user has and no visitor sees."""
    from plone.app.portlets.interfaces import IUserPortletAssignmentMapping

    return any(map(IUserPortletAssignmentMapping.providedBy, (obj, aq_parent(obj))))


def _is_among(obj: Any, names: tuple[str, ...]) -> bool:
    kind: type = type(aq_base(obj))
    return _inherits(kind, names) and not is_item(obj)


@cache
def _inherits(kind: type, names: tuple[str, ...]) -> bool:
    return any(f"{base.__module__}.{base.__name__}".startswith(names) for base in kind.__mro__)
