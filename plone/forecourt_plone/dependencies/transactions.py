"""Keeps notes on a transaction, so that they end with it."""

from typing import Any, TypeVar

Notes = TypeVar("Notes", bound="PerTransaction")


class PerTransaction:
    """A class of which each transaction has one instance, made when it is first asked for."""

    @classmethod
    def of(cls: type[Notes], txn: Any) -> Notes:
        try:
            notes: Notes = txn.data(cls)
        except KeyError:
            txn.set_data(cls, notes := cls())
        return notes
