"""Records that a logged-in visitor's page shows whether an item is locked for editing.

Strangers are shown no locks, so their pages stay when an editor opens a form.
"""

from typing import Any

import transaction

from .. import active_requests
from . import facts, recording
from .facts import Fact
from .patching import Function, around
from .recording import Dependencies
from .transactions import PerTransaction


class Changed(set[Fact], PerTransaction):
    """The locks that one transaction has taken or released."""


def watch() -> None:
    from OFS.Lockable import LockableItem

    around(LockableItem, "wl_lockmapping")(_read)
    around(LockableItem, "wl_setLock", "wl_delLock", "wl_clearLocks")(_change)


def _read(read: Function, item: Any, *args: Any, **options: Any) -> Any:
    locks = read(item, *args, **options)
    active = active_requests.current()
    if active and active.session and (oid := getattr(item, "_p_oid", None)):
        # The page then tells the lock's age, and the lock ends by itself.
        is_locked = any(lock.isValid() for lock in locks.values())
        reasons = ["the item is locked for editing"] if is_locked else []
        recording.note(Dependencies({facts.locks(oid)}, unstorable=reasons))
    return locks


def _change(change: Function, item: Any, *args: Any, **options: Any) -> Any:
    if oid := getattr(item, "_p_oid", None):
        Changed.of(transaction.get()).add(facts.locks(oid))
    return change(item, *args, **options)
