"""Keeps notes on a transaction, so that they end with it, and tells whether it writes."""

from typing import Any, TypeVar

import transaction

Notes = TypeVar("Notes", bound="PerTransaction")


def is_writing(txn: Any = None) -> bool:
    """Whether a transaction, by default the thread's, has a change or a mail to commit."""
    return bool((txn or transaction.get())._resources)


class PerTransaction:
    """A class of which each transaction has one instance, made when it is first asked for."""

    @classmethod
    def of(cls: type[Notes], txn: Any) -> Notes:
        try:
            notes: Notes = txn.data(cls)
        except KeyError:
            txn.set_data(cls, notes := cls())
        return notes
