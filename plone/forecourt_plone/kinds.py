"""Classifies stored objects by what a change to one of them means for cached pages."""

from enum import Enum, auto
from typing import Any

from OFS.interfaces import IApplication


class Kind(Enum):
    # Content, and whatever else has no other kind. The pages that used it are purged.
    DATA = auto()
    # A list, a tree or a blob. It counts as part of the object that holds it.
    PART = auto()
    # It shapes every page, so pages need no tag for it, and a change purges the whole site.
    SETTING = auto()
    # A catalog, or one of its indexes. Queries are recorded instead.
    INDEX = auto()
    # Histories, keys and member data. Changes to them during a login or a lock are ignored.
    HOUSEKEEPING = auto()
    # A list of users or groups, which matters only to the pages that looked somebody up.
    DIRECTORY = auto()
    # No page depends on it directly, or it is no stored object at all.
    UNSEEN = auto()


# Each tuple holds the beginnings of the full names of classes. Only these classes are parts, and
# their subclasses are not.
PARTS = (
    "BTrees.",
    "Persistence.mapping.",
    "persistent.dict.",
    "persistent.list.",
    "persistent.mapping.",
    "plone.app.textfield.",
    "plone.namedfile.",
    "plone.scale.",
    "ZODB.blob.",
)
# Here subclasses count too, and the first kind that fits is taken.
KINDS = {
    Kind.UNSEEN: ("five.intid.", "forecourt_plone.", "zc.relation.", "zope.intid."),
    Kind.SETTING: (
        "five.customerize.",
        "OFS.Image.",
        "plone.app.viewletmanager.",
        "plone.dexterity.fti.",
        "plone.portlets.manager.",
        "plone.registry.",
        "Products.CMFCore.ActionInformation.",
        "Products.CMFCore.ActionsTool.",
        "Products.CMFCore.DirectoryView.",
        "Products.CMFCore.Expression.",
        "Products.CMFCore.SkinsTool.",
        "Products.CMFCore.TypesTool.",
        "Products.CMFCore.URLTool.",
        "Products.CMFPlone.PloneTool.",
        "Products.MimetypesRegistry.",
        "Products.PageTemplates.",
        "Products.PluggableAuthService.PluggableAuthService.",
        "Products.PluginRegistry.",
        "Products.PortalTransforms.",
        "Products.PythonScripts.",
        "Products.Sessions.",
        "Products.SiteAccess.",
        "zope.component.persistentregistry.",
        "zope.ramcache.",
    ),
    Kind.INDEX: (
        "plone.folder.nogopip.",
        "Products.ExtendedPathIndex.",
        "Products.PluginIndexes.",
        "Products.ZCatalog.",
        "Products.ZCTextIndex.",
    ),
    Kind.DIRECTORY: ("Products.PluggableAuthService.plugins.BasePlugin.",),
    Kind.HOUSEKEEPING: (
        "OFS.LockItem.",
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
    ),
}

ORDER = "plone.folder.ordered.order"
SCALES = "plone.scale"
# Annotations that change with an item's children, locks and scales, while the item does not.
BOOKKEEPING_ANNOTATIONS = frozenset(
    {
        "plone.contentrules.localassignments",
        "plone.folder.ordered.pos",
        "plone.locking",
        ORDER,
        SCALES,
    }
)


class _ByClass(dict[type, Kind]):
    def __missing__(self, kind: type) -> Kind:
        from Products.CMFCore.interfaces import IContentish

        names = [f"{base.__module__}.{base.__name__}" for base in kind.__mro__]
        if not hasattr(kind, "_p_oid"):
            found = Kind.UNSEEN
        elif names[0].startswith(PARTS):
            found = Kind.PART
        elif IContentish.implementedBy(kind) or IApplication.implementedBy(kind):
            found = Kind.DATA
        else:
            fitting = (one for one in KINDS if any(name.startswith(KINDS[one]) for name in names))
            found = next(fitting, Kind.DATA)
        self[kind] = found
        return found


# The kind of each class. It is a dictionary because a render asks for thousands of objects.
BY_CLASS = _ByClass()


def of(obj: Any) -> Kind:
    """The kind of an object that is not wrapped for acquisition."""
    return BY_CLASS[type(obj)]


def is_owner(obj: Any) -> bool:
    """Whether an object has a meaning of its own, unlike a part."""
    return of(obj) is not Kind.PART


def has_profiles(obj: Any) -> bool:
    """Whether an object is the plugin that keeps the users' profiles."""
    from Products.PlonePAS.plugins.property import ZODBMutablePropertyProvider

    return isinstance(obj, ZODBMutablePropertyProvider)


def is_item(obj: Any) -> bool:
    """Whether an object is content, a site or Zope's root."""
    from Products.CMFCore.interfaces import IContentish, ISiteRoot

    return any(kind.providedBy(obj) for kind in (IContentish, ISiteRoot, IApplication))
