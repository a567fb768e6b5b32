"""Records how a render uses folders, and works out what changes when their children do.

A page uses all the folders above it, so a folder must not count as edited when it only gains or
loses a child. A page depends instead on each child that it found, on each name that it missed, and
on the whole list only if it asked for that.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import transaction
from Acquisition import aq_base
from zope.component import queryUtility

from .. import kinds, revisions
from . import facts, recording, scopes
from .entries import Entry
from .facts import Fact
from .patching import Function, around
from .transactions import PerTransaction

# Nearly every page looks for these names, so they get no tag. In the rare case that a child with
# such a name comes or goes, its whole folder counts as edited.
_ALWAYS_SOUGHT = re.compile(
    r"|[_+@].*|(aq|plone|portal|suppress|thumb_scale)_.*|(get|is)[A-Z].*|GET_.*|sort-\w+"
    r"|acl_users|index[_.]html?|FrontPage|default_page|layout|plone|static|theme|virtual_hosting"
)
# Plone sets these on a folder whenever a child comes or goes; `creators` only if it is empty.
STAMPS = ("modification_date", "creators")
_LISTS = (
    *("__iter__", "getOrdering", "items", "keys", "objectCount", "objectIds", "objectItems"),
    *("objectMap", "objectMetaTypes", "objectValues", "values"),
)


class Children(PerTransaction):
    """The children that one transaction has put into folders, or taken out."""

    def __init__(self) -> None:
        self.facts: set[Fact] = set()
        # The OIDs of their folders.
        self.folders: set[bytes] = set()

    def note(self, folder: Any, fact: Fact) -> None:
        # No page has read a folder that is not stored yet.
        if folder._p_oid:
            self.folders.add(folder._p_oid)
            self.facts.update((facts.children(folder._p_oid), fact))


def of_order(folder: Any, before: Sequence[str], after: Sequence[str]) -> set[Fact] | None:
    """The facts that change with the order of a folder's children, or `None` if that is unclear."""
    from plone.uuid.interfaces import IUUID
    from Products.CMFCore.interfaces import ISiteRoot

    changed = {facts.children(folder._p_oid)}
    if list(after[: len(before)]) == list(before):
        return changed
    if (site := queryUtility(ISiteRoot)) is None:
        return None
    catalog = site.portal_catalog._catalog
    if folder is aq_base(site):
        path = site.getPhysicalPath()[1:]
    elif (rid := catalog.indexes["UID"]._index.get(IUUID(folder, ""))) is not None:
        path = scopes.split(catalog.paths[rid])
    else:
        return None
    if (positions := catalog.indexes.get("getObjPositionInParent")) is not None:
        changed.add(facts.stored(positions._p_oid))
    kept = set(before) & set(after)
    old, new = ([name for name in names if name in kept] for names in (before, after))
    if old == new:
        return changed
    moved = {one for one, other in zip(old, new, strict=True) if one != other}
    public = {name for name in moved if Entry.is_public_at(catalog, "/".join(("", *path, name)))}
    # A public item that stays in place can still be passed by another.
    is_hidden_only = _without(old, moved - public) == _without(new, moved - public)
    for is_public in (False,) if is_hidden_only else (False, True):
        where = scopes.around((*path, ""), [scopes.ANY_TYPE])
        changed.update(facts.within(catalog._p_oid, is_public, one, scopes.ORDER) for one in where)
    return changed


def _without(names: list[str], unwanted: set[str]) -> list[str]:
    return [name for name in names if name not in unwanted]


class _Stamp:
    """Stands for one of an item's `STAMPS`, to notice who reads it."""

    def __init__(self, name: str, default: Any) -> None:
        self.name, self.default = name, default

    def __get__(self, item: Any, _: type | None = None) -> Any:
        value = self.default if item is None else vars(item).get(self.name, self.default)
        if value is revisions.MISSING:
            raise AttributeError(self.name)
        if item is not None and item._p_oid and (current := recording.current()):
            current.add(facts.modified(item._p_oid))
        return value

    def __set__(self, item: Any, value: Any) -> None:
        vars(item)[self.name] = value

    def __delete__(self, item: Any) -> None:
        del vars(item)[self.name]


def is_stamp(obj: Any, name: str) -> bool:
    """Whether the pages that read this attribute of an object are tagged for that."""
    found = (vars(kind)[name] for kind in type(obj).__mro__ if name in vars(kind))
    return isinstance(next(found, None), _Stamp)


def watch() -> None:
    from plone.app.dexterity.behaviors.nextprevious import NextPreviousBase
    from plone.app.portlets.portlets.news import Renderer as NewsPortlet
    from plone.dexterity.content import DexterityContent
    from plone.folder.ordered import OrderedBTreeFolderBase as OrderedFolder
    from Products.BTreeFolder2.BTreeFolder2 import BTreeFolder2Base as Folder

    Folder.__getattr__ = _child_as_attribute
    around(Folder, "_getOb", "__contains__", "has_key", "hasObject")(_look_up)
    around(OrderedFolder, "__contains__")(_look_up)
    for kind in (Folder, OrderedFolder):
        around(kind, *(name for name in _LISTS if name in vars(kind)))(_list)
    around(Folder, "_setOb")(_put)
    around(Folder, "_delOb")(_take_out)
    for name in STAMPS:
        default = getattr(DexterityContent, name, revisions.MISSING)
        setattr(DexterityContent, name, _Stamp(name, default))
    # These two list a whole folder on nearly every page, and use little or none of the list.
    # If that were recorded, every new draft would purge those pages.
    around(NextPreviousBase, "__init__")(recording.unrecorded)
    around(NextPreviousBase, "getNextItem", "getPreviousItem")(_find_neighbour)
    around(NewsPortlet, "all_news_link")(_find_news)


@lru_cache(maxsize=1024)
def _is_tagged(name: str) -> bool:
    return not _ALWAYS_SOUGHT.fullmatch(name)


def _note_lookup(name: str, child: Any) -> None:
    if (current := recording.current()) is None or id(child) in current.used.seen:
        return
    if fact := facts.absent(str(name)) if child is None else _of_child(child):
        current.add(fact)


def _of_child(child: Any) -> Fact | None:
    """Settings and catalogs get no tag. When one is removed, its folder counts as edited."""
    is_tagged = kinds.of(child) is kinds.Kind.DATA and child._p_oid
    return facts.stored(child._p_oid) if is_tagged else None


def _child_as_attribute(folder: Any, name: str) -> Any:
    """Replaces the original, and does not call it, since a render comes here hundreds of times."""
    child = folder._tree.get(name)
    if _is_tagged(name):
        _note_lookup(name, child)
    if child is None:
        raise AttributeError(name)
    return child


def _look_up(look_up: Function, folder: Any, *args: Any, **options: Any) -> Any:
    name = args[0] if args else options.get("id")
    if isinstance(name, str) and _is_tagged(name) and folder._tree is not None:
        _note_lookup(name, folder._tree.get(name))
    return look_up(folder, *args, **options)


def _list(list_children: Function, folder: Any, *args: Any, **options: Any) -> Any:
    if folder._p_oid and (current := recording.current()):
        current.add(facts.children(folder._p_oid))
    return list_children(folder, *args, **options)


def _put(put: Function, folder: Any, id: str, object: Any) -> None:
    fact = facts.absent(str(id)) if _is_tagged(id) else facts.stored(folder._p_oid)
    Children.of(transaction.get()).note(folder, fact)
    put(folder, id, object)


def _take_out(take_out: Function, folder: Any, id: str) -> None:
    children, fact = Children.of(transaction.get()), _of_child(folder._tree.get(id))
    if fact:
        children.note(folder, fact)
    if not fact or not _is_tagged(id):
        children.note(folder, facts.stored(folder._p_oid))
    take_out(folder, id)


def _find_neighbour(find: Function, provider: Any, obj: Any) -> Any:
    """The next or previous item is the nearest that the visitor may see, as in a query."""
    from AccessControl import getSecurityManager

    if (current := recording.current()) is None:
        return find(provider, obj)
    is_anonymous = getSecurityManager().getUser().getUserName() == "Anonymous User"
    with current.paused():
        found = find(provider, obj)
        for fact in _of_siblings(provider.context, (True,) if is_anonymous else (True, False)):
            current.add(fact)
    if found:
        # An add-on's own provider may leave the item out, and give only its name.
        neighbour = found.get("obj") or provider.context.get(found.get("id"))
        if neighbour is None:
            current.fall_back("an add-on chose the next or the previous item")
        else:
            current.add(facts.stored(neighbour._p_oid))
    return found


def _of_siblings(folder: Any, audiences: Sequence[bool]) -> Iterator[Fact]:
    catalog, scope = folder.portal_catalog._catalog, scopes.under(folder.getPhysicalPath()[1:], 1)
    for is_public in audiences:
        for aspect in (scopes.PLACE, scopes.ORDER):
            yield facts.within(catalog._p_oid, is_public, scope, aspect)


def _find_news(find: Function, portlet: Any) -> Any:
    """The news portlet links to the child `news` of the navigation's root, if there is one."""
    from plone.base.navigationroot import get_navigation_root_object
    from zope.component.hooks import getSite

    root = get_navigation_root_object(portlet.context, getSite())
    _note_lookup("news", aq_base(root._getOb("news", None)))
    return recording.unrecorded(find, portlet)
