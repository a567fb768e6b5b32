"""The facts that a page can depend on, and that a commit can change. Each becomes one cache tag.

Workers share nothing but these names, and cached pages outlive a release. So a change to what a
fact means must also change `tags.VOCABULARY`.
"""

from collections.abc import Hashable

Fact = tuple[Hashable, ...]

# Every commit changes this. A page depends on it when its reads are not fully known.
ANYTHING: Fact = ("anything",)
# Only logged-in visitors depend on these kinds of fact, which can change without `ANYTHING`.
OF_SESSIONS = ("locks", "logins")


def stored(oid: bytes) -> Fact:
    """The state of a stored object, with the lists, trees and blobs that belong to it."""
    return ("stored", oid)


def annotations(oid: bytes) -> Fact:
    """The data in all annotations of an object, for a page that cannot tell which it has read."""
    return ("annotations", oid)


def modified(oid: bytes) -> Fact:
    """An item's modification date and creators, which change with a folder's children too."""
    return ("modified", oid)


def children(oid: bytes) -> Fact:
    """The list of all children of a folder, in their order."""
    return ("children", oid)


def absent(name: str) -> Fact:
    """That a folder has no child of this name."""
    return ("absent", name)


def locks(oid: bytes) -> Fact:
    """Whether an item is locked for editing."""
    return ("locks", oid)


def holder(principal: str) -> Fact:
    """The items that searches show this user by a local role, and who else sees them."""
    return ("holder", principal)


def logins(user_id: str) -> Fact:
    """A user's sessions, which end with a logout or with a new name."""
    return ("logins", user_id)


def keys(index: bytes) -> Fact:
    """The set of values in a catalog's index, such as all keywords that are in use."""
    return ("keys", index)


def entry(catalog: bytes, rid: int, aspect: str | None) -> Fact:
    """One aspect of one entry in a catalog, or with `None` all of the entry."""
    return ("entry", catalog, rid, aspect)


def within(catalog: bytes, audience: bool | str, scope: Fact, aspect: str) -> Fact:
    """One aspect of the entries in a scope that an audience may see. See `scopes`.

    `True` stands for the public entries and `False` for all others. A role or a group stands for
    those of the others that it may see.
    """
    return ("within", catalog, audience, scope, aspect)


def relations(item: int | None, attribute: str | None) -> Fact:
    """The relations from and to an item, which is named by its integer ID. `None` means any."""
    return ("relations", item, attribute)
