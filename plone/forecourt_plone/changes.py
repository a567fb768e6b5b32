"""Works out what a commit must purge.

Scripts and some views send no events, so every object that is about to be written is compared with
its stored revision, and traced to the item, setting or tool that it belongs to.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import islice
from typing import Any

import transaction
from Acquisition import aq_base
from DateTime import DateTime
from ZODB.blob import Blob
from zope.component import provideHandler
from zope.container.interfaces import IContainerModifiedEvent
from zope.globalrequest import getRequest
from zope.lifecycleevent.interfaces import IObjectModifiedEvent

from . import active_requests, kinds, owners, revisions
from .active_requests import ActiveRequest
from .dependencies import entries, facts, folders, locks, relations
from .dependencies.facts import Fact
from .dependencies.transactions import PerTransaction
from .kinds import BOOKKEEPING_ANNOTATIONS, ORDER, SCALES, Kind
from .reports import Purge
from .tags import Tags

MAX_COMPARED = 20_000
TOO_LARGE = "a commit was too large to look into"

# Attributes that change with an item's children, locks and keys, while the item does not.
BOOKKEEPING = frozenset(
    {
        "_count",
        "_dav_writelocks",
        "_EtagSupport__etag",
        "_key_manager",
        "_mt_index",
        "_tree",
        "cmf_uid",
    }
)
# The types in which add-ons keep statistics of visits.
STATISTICS = (int, float, date, DateTime, dict, list, set)
# The suffixes of the attributes that say who may see an item, and when. Their values have the same
# types as statistics.
ACCESS_RULES = ("_Permission", "__ac_local_roles__", "effective_date", "expiration_date")


@dataclass
class Changes(PerTransaction):
    """What one transaction changes, as far as visitors can see."""

    facts: set[Fact] = field(default_factory=set)
    # The changes that only logged-in visitors see. See `facts.OF_SESSIONS`.
    of_sessions: set[Fact] = field(default_factory=set)
    # The class of a setting that changed, which shapes every page.
    setting: str | None = None
    # Why the whole site is purged, although no setting changed.
    fallback: str | None = None
    # The class of a written part whose owner was not found.
    unknown: str | None = None
    # The transaction is a login, a logout, or the opening or closing of an edit form.
    is_routine: bool = False

    def note(self, owner: Any) -> None:
        """Notes a change to an object that is no part of another."""
        if kinds.of(owner) is Kind.SETTING:
            self.setting = self.setting or type(owner).__name__
        elif oid := getattr(owner, "_p_oid", None):
            self.facts.add(facts.stored(oid))


def subscribe() -> None:
    """Registers the event handlers that record changes."""
    from plone.dexterity.interfaces import IEditBegunEvent, IEditCancelledEvent
    from plone.registry.interfaces import IRecordEvent
    from plone.resource.interfaces import IPloneResourceCreatedEvent, IPloneResourceModifiedEvent
    from Products.CMFCore.interfaces import IActionSucceededEvent
    from Products.PluggableAuthService.interfaces import events as users

    provideHandler(_modified, [IObjectModifiedEvent])
    provideHandler(_modified, [IActionSucceededEvent])
    for event in (IRecordEvent, IPloneResourceCreatedEvent, IPloneResourceModifiedEvent):
        provideHandler(_setting_changed, [event])
    provideHandler(_profile_changed, [users.IPropertiesUpdatedEvent])
    logins = (users.IUserLoggedInEvent, users.IUserLoggedOutEvent)
    for event in (*logins, IEditBegunEvent, IEditCancelledEvent):
        provideHandler(_routine, [event])


def note_setting(name: str) -> None:
    """Makes the current transaction purge the whole site."""
    Changes.of(transaction.get()).setting = name


def _setting_changed(event: Any) -> None:
    note_setting(getattr(getattr(event, "record", None), "__name__", None) or "a file of the theme")


def _routine(_: Any) -> None:
    Changes.of(transaction.get()).is_routine = True


def _profile_changed(event: Any) -> None:
    """A plugin for single sign-on does this during a login, whose writes are ignored."""
    Changes.of(transaction.get()).of_sessions.add(facts.logins(event.principal.getId()))


def _modified(event: Any) -> None:
    if not IContainerModifiedEvent.providedBy(event):
        Changes.of(transaction.get()).note(aq_base(event.object))


def to_purge(connection: Any, txn: Any, tags: Tags) -> Purge | None:
    """What a commit must purge, or `None` if no page can have changed."""
    purge = _to_purge_for_all(connection, txn, tags)
    if hard := set(map(tags.of, Changes.of(txn).of_sessions | locks.Changed.of(txn))):
        purge = purge or Purge([tags.site], (), True, active_requests.cause())
        return replace(purge, hard={*purge.hard, *hard})
    return purge


def _to_purge_for_all(connection: Any, txn: Any, tags: Tags) -> Purge | None:
    changes, touched = Changes.of(txn), entries.Touched.of(txn)
    active, cause = active_requests.current(), active_requests.cause()
    changes.is_routine |= bool(active and active.is_lock_or_login)
    if touched.is_too_many:
        changes.fallback = TOO_LARGE
    if not (changes.setting or changes.fallback):
        changes.facts |= touched.facts() | folders.Children.of(txn).facts
        changes.facts |= relations.Changed.of(txn)
        _Inspection(connection, txn, active).run()
    is_anonymous = bool(active and not active.is_personal)
    is_read = bool(active and active.only_reads)
    if changes.setting:
        is_odd = is_anonymous or is_read
        fallback = f"a visit changed a setting ({changes.setting})" if is_odd else None
        return Purge.of_all([tags.site], f"{cause} changed {changes.setting}", fallback)
    if changes.fallback:
        return Purge.of_all([tags.site], cause, changes.fallback)
    unknown = changes.unknown and f"an object of unknown use was written ({changes.unknown})"
    if not changes.facts and (changes.is_routine or (is_anonymous and is_read)):
        return None
    # An unknown write that comes with an edit is taken for an add-on's record of that edit. An
    # unknown write by an anonymous visitor is no reason to empty the cache. In both cases it is
    # enough that the site goes stale.
    if unknown and not changes.facts and not is_anonymous:
        return Purge.of_all([tags.site], cause, unknown)
    if not changes.facts and not unknown:
        return None
    cause = f"{cause}: {touched.summary}" if touched.summary else cause
    return Purge([tags.site], tags_of(changes.facts, connection, tags), not unknown, cause, unknown)


def tags_of(changed: set[Fact], connection: Any, tags: Tags) -> set[str]:
    """The tags that a change to these facts removes."""
    older = tags.older_pages(connection.root()["Application"]._p_oid)
    return {older, tags.of(facts.ANYTHING), *map(tags.of, changed)}


class _Inspection:
    """Adds to a transaction's changes what the objects that are about to be written reveal."""

    def __init__(self, connection: Any, txn: Any, active: ActiveRequest | None) -> None:
        self.connection = connection
        self.changes = Changes.of(txn)
        self.catalogs = entries.Touched.of(txn).catalogs
        self.known_folders = folders.Children.of(txn).folders
        self.is_read = bool(active and active.only_reads)
        # A counter that every view raises must not purge the page that was just rendered.
        self.is_anonymous_read = bool(active and active.only_reads and not active.is_personal)
        self.declared_harmless = _declared_harmless() if self.is_read else set()

    def run(self) -> None:
        written = list(islice(revisions.rewritten(self.connection), MAX_COMPARED + 1))
        if len(written) > MAX_COMPARED:
            self.changes.fallback = TOO_LARGE
            return
        if self.is_anonymous_read:
            written = [one for one in written if isinstance(one, Blob) or kinds.is_owner(one)]
        for part, chains in owners.trace(self.connection, written, kinds.is_owner):
            if not chains:
                self.changes.unknown = type(part).__name__
            if not chains and isinstance(part, Blob):
                # Plone would answer 304 for a stale copy of its file, so that must be removed.
                self.changes.fallback = "a file's bytes were changed, and its item was not found"
            for chain in chains:
                self._note(chain)
            if self.changes.setting or self.changes.fallback:
                return

    def _note(self, chain: owners.OwnerChain) -> None:
        obj, owner = chain[0], chain[-1]
        kind = kinds.of(owner)
        is_housekeeping = kind in (Kind.HOUSEKEEPING, Kind.DIRECTORY)
        # A login notes its time in the profile. Whatever else it does to accounts counts, such as
        # the groups that a plugin for single sign-on brings along.
        is_routine = kind is Kind.HOUSEKEEPING or (is_housekeeping and kinds.has_profiles(owner))
        if kind is Kind.UNSEEN or (is_routine and self.changes.is_routine):
            return
        if kind is Kind.INDEX:
            self._note_index(obj, owner)
        elif is_housekeeping and isinstance(obj, Blob):
            self.changes.fallback = "a file's bytes were changed, which its history shares"
        elif obj is owner:
            self._note_attributes(owner)
        elif obj._p_oid not in self.declared_harmless:
            self._note_part(chain)

    def _note_index(self, obj: Any, owner: Any) -> None:
        from Products.ZCatalog.Catalog import Catalog

        is_rebuilt = obj is owner and isinstance(owner, Catalog)
        if (is_rebuilt or not self.catalogs) and not self.is_anonymous_read:
            if revisions.changed_attributes(self.connection, obj):
                self.changes.fallback = "a catalog was changed other than by indexing an item"
        elif self.catalogs:
            self.changes.note(owner)

    def _note_attributes(self, owner: Any) -> None:
        if owner._p_oid in self.declared_harmless and not kinds.is_item(owner):
            return
        for name, (old, new) in revisions.changed_attributes(self.connection, owner).items():
            if not self._matters(owner, name, new):
                continue
            if folders.is_stamp(owner, name):
                self.changes.facts.add(facts.modified(owner._p_oid))
            elif name == "_objectordering":
                # A folder with the "partial" ordering keeps its order here.
                self._note_order(
                    owner,
                    old if isinstance(old, list) else [],
                    new if isinstance(new, list) else [],
                )
            elif name == "_ordering":
                self.changes.setting = "the way in which a folder is ordered"
            else:
                self.changes.note(owner)

    def _matters(self, owner: Any, name: str, new: Any) -> bool:
        if name == "__annotations__" and new is not revisions.MISSING:
            is_harmless = self.is_anonymous_read or owner._p_oid in self.declared_harmless
            return not is_harmless and not BOOKKEEPING_ANNOTATIONS.issuperset(new)
        if name.endswith(ACCESS_RULES):
            return True
        # An add-on's own list or mapping has its whole state in one attribute with no name.
        is_statistic = not name or (isinstance(new, STATISTICS) and not isinstance(new, bool))
        return name not in BOOKKEEPING and not (self.is_anonymous_read and is_statistic)

    def _note_part(self, chain: owners.OwnerChain) -> None:
        obj, owner = chain[0], chain[-1]
        owner._p_activate()
        attributes = getattr(owner, "__dict__", {})
        annotations = attributes.get("__annotations__", {})
        steps = set(map(id, chain))
        name = next((name for name, value in attributes.items() if id(value) in steps), None)
        key, value = next(((k, v) for k, v in annotations.items() if id(v) in steps), (None, None))
        if name == "_tree":
            is_changed = owner._p_oid not in self.known_folders
        elif obj is annotations:
            is_changed = self._annotations_differ(annotations)
        elif key == ORDER and value is not None:
            self._note_order(owner, revisions.stored_copy(self.connection, value), value)
            return
        elif key == SCALES:
            is_changed = not self.is_read and (obj is not value or self._loses_scales(obj))
        elif name in BOOKKEEPING or key in BOOKKEEPING_ANNOTATIONS:
            return
        else:
            is_changed = isinstance(obj, Blob) or self._differs(obj)
            if (
                is_changed
                and value is not None
                and kinds.of(owner) in (Kind.DATA, Kind.HOUSEKEEPING)
            ):
                self.changes.facts |= {facts.stored(value._p_oid), facts.annotations(owner._p_oid)}
                return
        if is_changed:
            self.changes.note(owner)

    def _differs(self, obj: Any) -> bool:
        return bool(revisions.changed_attributes(self.connection, obj))

    def _note_order(self, folder: Any, before: Sequence[str], after: Sequence[str]) -> None:
        if (changed := folders.of_order(folder, before, after)) is None:
            self.changes.fallback = "a folder that is not in the catalog was put in another order"
        else:
            self.changes.facts |= changed

    def _annotations_differ(self, annotations: Any) -> bool:
        changed = revisions.changed_entries(self.connection, annotations)
        if changed is None:
            return True
        return any(
            key not in BOOKKEEPING_ANNOTATIONS
            or (key in (SCALES, ORDER) and old is not revisions.MISSING)
            for key, (old, _) in changed.items()
        )

    def _loses_scales(self, scales: Any) -> bool:
        """Whether a finished scale is dropped or replaced."""
        changed = revisions.changed_entries(self.connection, scales)
        return changed is None or any(
            old is not revisions.MISSING and old.get("data") is not None
            for old, _ in changed.values()
        )


def _declared_harmless() -> set[bytes]:
    """The objects that Plone writes as a side effect of reading, and has passed to `safeWrite`."""
    return set(getattr(getRequest(), "environ", {}).get("plone.protect.safe_oids", ()))
