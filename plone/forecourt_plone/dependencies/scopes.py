"""The terms in which queries and changed catalog entries meet, without running any query again.

A *scope* is a set of entries that is simple to name, such as "the documents at most three levels
under /Plone". A query is tagged with scopes that together hold all that it could match. A changed
entry purges every scope that holds it, before or after the change.

An *aspect* is a group of indexes and columns. The navigation on every page reads titles, so an
edit of an item's text must not count as a change to the scopes that the navigation reads.
"""

from collections.abc import Iterator, Sequence

from .facts import Fact

# Which entries exist and where, and who sees them. Every query depends on this aspect.
PLACE = "place"
LABEL = "label"
SUMMARY = "summary"
# What changes with nearly every edit or comment.
REVISION = "revision"
DATES = "dates"
# The order of items in their folders.
ORDER = "order"
# These three often change when an item that a script has made is first saved from a form.
AUTHOR = "author"
LANGUAGE = "language"
INTERFACES = "interfaces"
OTHER = "other"
COLUMN_ASPECTS = frozenset({LABEL, SUMMARY, REVISION, DATES, AUTHOR, LANGUAGE, OTHER})

_NAMES = {
    PLACE: (
        "allowedRolesAndUsers data_record_id_ data_record_normalized_score_ data_record_score_ "
        "effectiveRange exclude_from_nav getId id is_default_page is_folderish meta_type "
        "path portal_type review_state TranslationGroup Type UID"
    ),
    LABEL: "created CreationDate getIcon getRemoteUrl mime_type sortable_title Title",
    SUMMARY: "Description",
    AUTHOR: "Creator listCreators",
    LANGUAGE: "Language",
    INTERFACES: "object_provides",
    REVISION: (
        "cmf_uid commentators getObjSize image_scales last_comment_date ModificationDate modified "
        "SearchableText total_comments"
    ),
    DATES: "Date effective EffectiveDate end ExpirationDate expires start",
}
_ASPECTS = {name: aspect for aspect, names in _NAMES.items() for name in names.split()}

Path = tuple[str, ...]
# A query that goes deeper than this counts as one with no limit.
MAX_DEPTH = 4

# The sorts of entry by which a scope under a path is narrowed.
ANY_TYPE = "any"
PAGES = "pages"
NAVIGATION_FOLDERS = "folders in navigation"
# The types that are not among `PAGES`.
ATTACHMENTS = frozenset({"Discussion Item", "File", "Image"})

# The indexes whose values are scopes. Those that name one item, or a few, come first.
IDENTIFIERS = ("UID", "TranslationGroup", "sync_uid", "getId", "id")
CATEGORIES = ("Subject", "Creator", "object_provides")
# Nearly every item provides the interfaces of these packages, so they make useless scopes.
_GENERAL_INTERFACES = (
    *("AccessControl.", "Acquisition.", "App.", "OFS.", "persistent.", "webdav.", "z3c.", "zope."),
    *("plone.contentrules.", "plone.dexterity.", "plone.folder.", "plone.portlets."),
    *("plone.supermodel.", "plone.uuid.", "Products.CMFCore.", "Products.CMFDynamicViewFTI."),
)

TEXT_INDEX = "SearchableText"
# A word's scope is named by its first letters, since Plone searches for words by their beginnings.
WORD_LENGTH = 4
# A commit that changes too many words purges this scope instead, which every search depends on.
MANY_WORDS: Fact = ("many words",)

# These roles may see nearly every item, so their queries are taken to match all.
STAFF_ROLES = frozenset({"Contributor", "Editor", "Manager", "Reviewer", "Site Administrator"})


def is_split_by_reader(scope: Fact, aspect: str) -> bool:
    """Whether each role and group has a fact of its own here.

    That is so for what menus read, or each new draft would purge every page of an intranet. Doing
    it everywhere would take too many tags.
    """
    return scope[0] == "under" and aspect in (PLACE, LABEL)


def aspect_of(name: str) -> str:
    """The aspect that an index or a column belongs to."""
    return _ASPECTS.get(name, OTHER)


def split(path: str) -> Path:
    return tuple(filter(None, path.split("/")))


def at(path: Path) -> Fact:
    """The entry at exactly this path."""
    return ("at", path)


def under(path: Path, depth: int | None, sort: str = ANY_TYPE) -> Fact:
    """The entries of one sort that are at most `depth` levels under a path, but not at it."""
    return ("under", path, None if depth is None or depth > MAX_DEPTH else depth, sort)


def of_type(portal_type: str, *, in_navigation: bool) -> str:
    """The sort for one type. The navigation leaves out default pages and excluded items."""
    return f"{'listed' if in_navigation else 'type'} {portal_type}"


def around(path: Path, sorts: Sequence[str]) -> Iterator[Fact]:
    """The `under` scopes that hold an entry of these sorts at this path."""
    for distance in range(1, len(path) + 1):
        for depth in (*range(distance, MAX_DEPTH + 1), None):
            yield from (under(path[:-distance], depth, sort) for sort in sorts)


def having(index: str, value: object) -> Fact | None:
    """The entries with this value in an index, or `None` if that value makes no scope."""
    if not isinstance(value, str):
        return None
    if index == "object_provides" and value.startswith(_GENERAL_INTERFACES):
        return None
    return ("having", index, str(value))


def with_word(word: str) -> Fact:
    """The entries whose text has a word that begins as this one does."""
    return ("word", word[:WORD_LENGTH])
