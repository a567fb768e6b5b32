"""What a commit changes, as far as a visitor can see.

Events say what was added, moved or edited. Scripts often send none, so the objects about to be
written are compared with their stored state too.
"""

import io
import pickle
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import transaction
from Acquisition import aq_base, aq_inner, aq_parent
from OFS.interfaces import IApplication
from persistent import Persistent
from ZODB.utils import z64
from zope.component import provideHandler
from zope.container.interfaces import IContainerModifiedEvent
from zope.lifecycleevent.interfaces import IObjectModifiedEvent, IObjectMovedEvent

from . import visits
from .tags import Tags

MAX_NOTED = 1000
MAX_COMPARED = 20_000
MAX_DEPTH = 64

# Objects of these modules shape every page.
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
# Attributes that change with an item's children, locks, scales and keys, while the item does not.
BOOKKEEPING = frozenset(
    {
        "__annotations__",
        "_count",
        "_dav_writelocks",
        "_EtagSupport__etag",
        "_key_manager",
        "_mt_index",
        "_objects",
        "_tree",
        "cmf_uid",
        "modification_date",
    }
)


@dataclass
class Changes:
    everything: bool = False
    listings: bool = False
    routine: bool = False
    items: list[Any] = field(default_factory=list)
    paths: set[tuple[str, ...]] = field(default_factory=set)

    @classmethod
    def of(cls, txn: Any) -> "Changes":
        try:
            changes: Changes = txn.data(cls)
        except KeyError:
            txn.set_data(cls, changes := cls())
        return changes

    def note(self, thing: Any) -> None:
        """Notes a change to an item, to a part of one such as a comment, or to a setting."""
        if self.everything or len(self.items) >= MAX_NOTED or _is_setting(thing):
            self.everything = True
        elif (item := _item_of(thing)) is not None:
            self.items.append(item)


def subscribe() -> None:
    from plone.dexterity.interfaces import IEditBegunEvent, IEditCancelledEvent
    from plone.registry.interfaces import IRecordEvent
    from plone.resource.interfaces import IPloneResourceCreatedEvent, IPloneResourceModifiedEvent
    from Products.CMFCore.interfaces import IActionSucceededEvent
    from Products.PluggableAuthService.interfaces import events as users

    provideHandler(_moved, [IObjectMovedEvent])
    provideHandler(_modified, [IObjectModifiedEvent])
    provideHandler(_modified, [IActionSucceededEvent])
    for event in (IRecordEvent, IPloneResourceCreatedEvent, IPloneResourceModifiedEvent):
        provideHandler(_setting_changed, [event])
    logins = (users.IUserLoggedInEvent, users.IUserLoggedOutEvent)
    for event in (*logins, IEditBegunEvent, IEditCancelledEvent):
        provideHandler(_routine, [event])


def note_everything() -> None:
    Changes.of(transaction.get()).everything = True


def _setting_changed(_: Any) -> None:
    note_everything()


def _routine(_: Any) -> None:
    Changes.of(transaction.get()).routine = True


def _modified(event: Any) -> None:
    changes = Changes.of(transaction.get())
    if IContainerModifiedEvent.providedBy(event):
        changes.listings |= _is_item(event.object)
    else:
        changes.note(event.object)


def _moved(event: Any) -> None:
    changes = Changes.of(transaction.get())
    changes.note(event.object)
    parent = event.newParent
    if not changes.everything and _is_item(event.object) and _is_item(parent):
        changes.paths.add((*parent.getPhysicalPath()[1:], event.newName))


def _is_item(thing: Any) -> bool:
    from Products.CMFCore.interfaces import IContentish, ISiteRoot

    return any(kind.providedBy(thing) for kind in (IContentish, ISiteRoot, IApplication))


def _is_root(thing: Any) -> bool:
    from Products.CMFCore.interfaces import ISiteRoot

    return bool(ISiteRoot.providedBy(thing) or IApplication.providedBy(thing))


def _is_setting(thing: Any) -> bool:
    kinds = type(aq_base(thing)).__mro__
    fits = any(f"{kind.__module__}.".startswith(SETTINGS) for kind in kinds)
    return fits and not _is_item(thing) and not _is_dashboard(thing)


def _is_dashboard(thing: Any) -> bool:
    """A user's own portlets. Everyone who registers gets some, and no visitor sees them."""
    from plone.app.portlets.interfaces import IUserPortletAssignmentMapping

    return any(map(IUserPortletAssignmentMapping.providedBy, (thing, aq_parent(thing))))


def _item_of(thing: Any) -> Any:
    """The item that this is, or belongs to. A site's tools do not count as its parts."""
    for depth in range(MAX_DEPTH):
        if thing is None or (depth and _is_root(thing)):
            break
        if _is_item(thing):
            return aq_base(thing)
        thing = aq_parent(aq_inner(thing))
    return None


def tags_to_purge(connection: Any, txn: Any, tags: Tags) -> set[str]:
    """The tags to remove. With none, not even listings are stale."""
    changes = Changes.of(txn)
    visit = visits.current()
    # A counter that every view raises must not purge the page that was just rendered.
    if not (visit and visit.only_reads and not visit.is_personal):
        _compare_written(connection, changes)
    if not (changes.everything or changes.items or changes.listings):
        if changes.routine or (visit and visit.is_routine):
            return set()
        # Something was written, but nothing says what. It probably concerns where it was asked.
        if visit and visit.is_personal and visit.manages_portlets:
            changes.everything = True
        elif visit and visit.is_personal and (item := _first_item(visit.parents)) is not None:
            changes.items.append(item)
    if changes.everything:
        return {tags.site}
    items = {tags.item(item._p_oid) for item in changes.items if item._p_oid}
    return {tags.absent, *items, *map(tags.path, changes.paths)}


def _first_item(parents: list[Any]) -> Any:
    return next((aq_base(one) for one in parents if _is_item(one) and not _is_root(one)), None)


def _compare_written(connection: Any, changes: Changes) -> None:
    for count, thing in enumerate(_rewritten(connection)):
        changes.everything |= count >= MAX_COMPARED
        if changes.everything:
            return
        is_visible = _is_setting(thing) or (_is_placed(thing) and _item_of(thing) is not None)
        if is_visible and _differs(connection, thing):
            changes.note(thing)


def _is_placed(thing: Any) -> bool:
    """Spares loading the many objects, such as a catalog's, that cannot know their item."""
    return hasattr(type(thing), "getPhysicalPath")


def _rewritten(connection: Any) -> Iterator[Any]:
    """The objects that existed before this transaction and are written by it."""
    saved = connection._savepoint_storage
    new = saved.creating if saved is not None else {}
    oids = {thing._p_oid for thing in connection._registered_objects if thing._p_serial != z64}
    oids.update(saved.index if saved is not None else ())
    return (connection.get(oid) for oid in oids if oid not in new)


def _differs(connection: Any, thing: Any) -> bool:
    record, _ = connection._normal_storage.load(thing._p_oid)
    thing._p_activate()
    old, new = connection._reader.getState(record), thing.__getstate__()
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return True
    names = (old.keys() | new.keys()) - BOOKKEEPING
    return any(
        name not in old or name not in new or not _same(old[name], new[name]) for name in names
    )


def _same(old: Any, new: Any) -> bool:
    """Many values define no equality, so their pickles decide."""
    try:
        return old is new or _fingerprint(old) == _fingerprint(new)
    except (pickle.PicklingError, TypeError, ValueError, RecursionError):
        return False


class _Fingerprinter(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, Persistent):
            return id(aq_base(value))
        # Equal sets need not list their members in the same order.
        if type(value) in (set, frozenset):
            return sorted(map(_fingerprint, value))
        return None


def _fingerprint(value: Any) -> bytes:
    output = io.BytesIO()
    pickler = _Fingerprinter(output)
    # Without a memo, equal parts give the same bytes as identical ones.
    pickler.fast = True
    pickler.dump(value)
    return output.getvalue()
