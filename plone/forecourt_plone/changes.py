"""Works out which cache tags a commit must purge.

Events say what was added, moved or edited. Scripts and some views send no events, so every object
that is about to be written is also traced to the item, setting or tool that it belongs to.
"""

from dataclasses import dataclass, field
from datetime import date
from itertools import islice
from typing import Any

import transaction
from DateTime import DateTime
from ZODB.blob import Blob
from zope.component import provideHandler
from zope.container.interfaces import IContainerModifiedEvent
from zope.globalrequest import getRequest
from zope.lifecycleevent.interfaces import IObjectModifiedEvent, IObjectMovedEvent

from . import active_requests, kinds, owners, revisions, withdrawals
from .active_requests import ActiveRequest
from .tags import Tags

MAX_NOTED = 1000
MAX_COMPARED = 20_000

# Attributes that change with an item's children, locks and keys, while the item does not.
BOOKKEEPING = frozenset(
    {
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
SCALES = "plone.scale"
# Annotations that likewise change while the item does not.
BOOKKEEPING_ANNOTATIONS = frozenset(
    {
        "plone.contentrules.localassignments",
        "plone.folder.ordered.order",
        "plone.folder.ordered.pos",
        "plone.locking",
        SCALES,
    }
)
# The types in which add-ons keep statistics of visits.
STATISTICS = (int, float, date, DateTime, dict, list, set)
# The suffixes of the attributes that say who may see an item, and when. Their values have the same
# types as statistics.
ACCESS_RULES = ("_Permission", "__ac_local_roles__", "effective_date", "expiration_date")


@dataclass
class Changes:
    """What one transaction changes, as far as visitors can see."""

    everything: bool = False
    listings: bool = False
    routine: bool = False
    # Something was written that is neither content, a setting, an index nor a known record.
    unknown: bool = False
    # The items are keyed by `id`, because a new item has no OID yet.
    items: dict[int, Any] = field(default_factory=dict)
    paths: set[tuple[str, ...]] = field(default_factory=set)
    # The OIDs of the folders for which an event has said which children came or went.
    folders: set[bytes] = field(default_factory=set)

    @classmethod
    def of(cls, txn: Any) -> "Changes":
        """The changes that are recorded on a transaction."""
        try:
            changes: Changes = txn.data(cls)
        except KeyError:
            txn.set_data(cls, changes := cls())
        return changes

    def note(self, obj: Any) -> None:
        """Notes a change to an item, to a part of one such as a comment, or to a setting."""
        if self.everything or len(self.items) >= MAX_NOTED or kinds.is_setting(obj):
            self.everything = True
        elif (item := kinds.item_of(obj)) is not None:
            self.items[id(item)] = item


def subscribe() -> None:
    """Registers the event handlers that record changes."""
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
    withdrawals.watch_catalogs()


def note_everything() -> None:
    """Makes the current transaction purge the whole site."""
    Changes.of(transaction.get()).everything = True


def _setting_changed(_: Any) -> None:
    note_everything()


def _routine(_: Any) -> None:
    Changes.of(transaction.get()).routine = True


def _modified(event: Any) -> None:
    changes = Changes.of(transaction.get())
    if IContainerModifiedEvent.providedBy(event):
        changes.listings |= kinds.is_item(event.object)
    else:
        changes.note(event.object)


def _moved(event: Any) -> None:
    changes = Changes.of(transaction.get())
    changes.note(event.object)
    parent = event.newParent
    if kinds.is_item(event.object):
        changes.folders.update(getattr(one, "_p_oid", b"") for one in (event.oldParent, parent))
        if not changes.everything and kinds.is_item(parent):
            changes.paths.add((*parent.getPhysicalPath()[1:], event.newName))


def tags_to_purge(connection: Any, txn: Any, tags: Tags) -> set[str]:
    """The tags that a commit must remove. If there are none, no page even becomes stale."""
    changes = Changes.of(txn)
    active = active_requests.current()
    withdraws = withdrawals.any_in(txn)
    changes.listings |= withdraws
    if not changes.everything:
        _Inspection(connection, changes, active).run()
    if active is None:
        changes.everything |= changes.unknown
    elif not (changes.everything or changes.items or changes.listings):
        # An unknown write that comes with an edit is taken for an add-on's record of that edit. An
        # unknown write by an anonymous visitor is no reason to empty the cache. In both cases it is
        # enough that the site goes stale.
        if changes.routine or active.is_lock_or_login:
            return set()
        if active.is_personal and (changes.unknown or active.manages_portlets):
            changes.everything = True
        elif active.only_reads:
            return set()
        elif active.is_personal and (item := _first_item(active.parents)) is not None:
            changes.note(item)
    if changes.everything:
        return {tags.site}
    hard = {tags.item(item._p_oid) for item in changes.items.values() if item._p_oid}
    if withdraws:
        hard.add(tags.listing)
    return {tags.absent, *hard, *map(tags.path, changes.paths)}


def _first_item(parents: list[Any]) -> Any:
    return next((one for one in parents if kinds.is_item(one) and not kinds.is_root(one)), None)


class _Inspection:
    """Adds to `changes` what the objects that are about to be written reveal."""

    def __init__(self, connection: Any, changes: Changes, active: ActiveRequest | None) -> None:
        self.connection = connection
        self.changes = changes
        self.is_read = bool(active and active.only_reads)
        # A counter that every view raises must not purge the page that was just rendered.
        self.is_anonymous_read = bool(active and active.only_reads and not active.is_personal)
        self.declared_harmless = _declared_harmless() if self.is_read else set()

    def run(self) -> None:
        written = list(islice(revisions.rewritten(self.connection), MAX_COMPARED + 1))
        if len(written) > MAX_COMPARED:
            self.changes.everything = True
            return
        if self.is_anonymous_read:
            written = [one for one in written if isinstance(one, Blob) or kinds.is_owner(one)]
        for part, chains in owners.trace(self.connection, written, kinds.is_owner):
            if not chains:
                self.changes.unknown = True
                # Plone would answer 304 for a stale copy of its file, so that must be removed.
                self.changes.everything |= isinstance(part, Blob)
            for chain in chains:
                self._note(chain)
            if self.changes.everything:
                return

    def _note(self, chain: owners.OwnerChain) -> None:
        obj, owner = chain[0], chain[-1]
        if kinds.is_index(owner):
            self.changes.listings |= not self.is_anonymous_read
        elif kinds.is_record(owner):
            # Plone's history of versions shares blobs with the items.
            self.changes.everything |= isinstance(obj, Blob)
        elif not self._is_change(chain):
            return
        elif obj is not owner and kinds.is_root(owner):
            self.changes.unknown = True
        elif kinds.is_setting(owner) or kinds.item_of(owner) is not None:
            self.changes.note(owner)
        elif obj._p_oid not in self.declared_harmless:
            self.changes.unknown = True

    def _is_change(self, chain: owners.OwnerChain) -> bool:
        obj, owner = chain[0], chain[-1]
        if obj is owner:
            differences = revisions.changed_attributes(self.connection, obj)
            return any(self._matters(obj, name, new) for name, (_, new) in differences.items())
        if obj._p_oid in self.declared_harmless:
            return False
        owner._p_activate()
        attributes = getattr(owner, "__dict__", {})
        annotations = attributes.get("__annotations__", {})

        def is_within(container: Any) -> bool:
            return any(step is container for step in chain)

        if is_within(attributes.get("_tree")):
            return owner._p_oid not in self.changes.folders
        if obj is annotations:
            return self._annotations_differ(annotations)
        if obj is annotations.get(SCALES):
            return self._loses_scales(obj)
        if isinstance(obj, Blob):
            return not (self.is_read and is_within(annotations.get(SCALES)))
        bookkeeping = [*map(attributes.get, BOOKKEEPING)]
        bookkeeping += map(annotations.get, BOOKKEEPING_ANNOTATIONS - {SCALES})
        if any(map(is_within, bookkeeping)):
            return False
        return bool(revisions.changed_attributes(self.connection, obj))

    def _matters(self, owner: Any, name: str, new: Any) -> bool:
        if name == "__annotations__" and new is not revisions.MISSING:
            is_harmless = self.is_anonymous_read or owner._p_oid in self.declared_harmless
            return not is_harmless and not BOOKKEEPING_ANNOTATIONS.issuperset(new)
        if name.endswith(ACCESS_RULES):
            return True
        is_statistic = isinstance(new, STATISTICS) and not isinstance(new, bool)
        return name not in BOOKKEEPING and not (self.is_anonymous_read and is_statistic)

    def _annotations_differ(self, annotations: Any) -> bool:
        entries = revisions.changed_entries(self.connection, annotations)
        if entries is None:
            return True
        return any(
            key not in BOOKKEEPING_ANNOTATIONS or (key == SCALES and old is not revisions.MISSING)
            for key, (old, _) in entries.items()
        )

    def _loses_scales(self, scales: Any) -> bool:
        """Whether a finished scale is dropped or replaced. A view drops only outdated ones."""
        if self.is_read:
            return False
        entries = revisions.changed_entries(self.connection, scales)
        return entries is None or any(
            old is not revisions.MISSING and old.get("data") is not None
            for old, _ in entries.values()
        )


def _declared_harmless() -> set[bytes]:
    """The objects that Plone writes as a side effect of reading, and has passed to `safeWrite`."""
    return set(getattr(getRequest(), "environ", {}).get("plone.protect.safe_oids", ()))
