"""A model of a site's content, which says whether an answer is outdated.

Every title, text and comment holds a mark such as `mark-title-12-3`: the third version of the title
of item 12. The marks in a response therefore show which state of the site it was made from.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache
from random import Random

MARK = re.compile(rb"mark-(title|text|comment)-(\d+)-(\d+)")
# Each word that visitors search for is in 8 items or fewer, and in one draft at most.
KEYWORDS = 250
# Drafts that exist when the day begins. Only these get published.
DRAFTS = 50
SYLLABLES = [consonant + vowel for consonant in "bdfglmnprs" for vowel in "aeiou"]


class Kind(Enum):
    """What a change does."""

    EDIT = "edit of a text"
    RETITLE = "edit of a title"
    NEW_DRAFT = "new draft"
    NEW_ITEM = "new item that shows at once"
    SAVE_DRAFT = "edit of a draft"
    PUBLISH = "publication"
    RETRACT = "retraction"
    COMMENT = "comment"

    @property
    def is_visible(self) -> bool:
        return self not in (Kind.NEW_DRAFT, Kind.SAVE_DRAFT)


@dataclass(frozen=True)
class Item:
    """A document, a news item or a post."""

    number: int
    # Its folder in Plone, or its category in WordPress.
    group: str
    path: str
    is_public: bool
    # The higher, the more recently it was published.
    recency: int
    title_version: int = 1
    text_version: int = 1
    comments: int = 0

    @property
    def slug(self) -> str:
        return slug(self.number)

    @property
    def keyword(self) -> str:
        return keyword(self.number % KEYWORDS)

    @property
    def title(self) -> str:
        return f"{self._words('title', 3).capitalize()} {self.mark('title', self.title_version)}"

    @property
    def summary(self) -> str:
        return f"{self._words('summary', 15).capitalize()}."

    @property
    def text(self) -> str:
        """Four paragraphs of HTML. The mark comes first, so that excerpts hold it."""
        start = f"{self.mark('text', self.text_version)} {self.keyword} "
        rest = "</p>\n<p>".join(f"{self._words(f'text {part}', 60)}." for part in range(4))
        return f"<p>{start}{rest}</p>"

    @property
    def last_comment(self) -> str:
        return f"{self.mark('comment', self.comments)} {self._words('comment', 20)}."

    def mark(self, part: str, version: int) -> str:
        return f"mark-{part}-{self.number}-{version}"

    def _words(self, part: str, count: int) -> str:
        random = Random(f"{self.number} {part}")
        return " ".join("".join(random.choices(SYLLABLES, k=2)) for _ in range(count))


@dataclass(frozen=True)
class Change:
    kind: Kind
    # The item as it is after the change.
    item: Item


@dataclass(frozen=True)
class Listing:
    """A page that shows some of the public items that match, counted from the newest."""

    path: str
    matches: Callable[[Item], bool]
    size: int
    start: int = 0


@dataclass(frozen=True)
class Layout:
    """A site as the day begins. Each kind of listing is in order of popularity."""

    items: Sequence[Item]
    listings: Sequence[Listing]
    searches: Sequence[Listing]
    feeds: Sequence[Listing]
    # The path of an item, from its group and its slug.
    path_format: str
    # The groups whose items name each other in their navigation.
    linked_groups: frozenset[str] = frozenset()


class Content:
    """What a site holds at one moment of the day."""

    def __init__(self, layout: Layout) -> None:
        self.items = {item.number: item for item in layout.items}
        self._layout = layout
        self._numbers = {item.path: item.number for item in layout.items}
        every = [*layout.listings, *layout.searches, *layout.feeds]
        self._listings = {listing.path: listing for listing in every}

    def change(self, kind: Kind, item: Item) -> Change:
        """Describes a change of this item, or a new item beside it, without making it."""
        match kind:
            case Kind.EDIT | Kind.SAVE_DRAFT:
                item = replace(item, text_version=item.text_version + 1)
            case Kind.RETITLE:
                item = replace(item, title_version=item.title_version + 1)
            case Kind.NEW_DRAFT | Kind.NEW_ITEM:
                number = len(self.items)
                path = self._layout.path_format.format(group=item.group, slug=slug(number))
                item = Item(number, item.group, path, is_public=kind.is_visible, recency=0)
            case Kind.PUBLISH:
                newest = max(other.recency for other in self.items.values())
                item = replace(item, is_public=True, recency=newest + 1)
            case Kind.RETRACT:
                item = replace(item, is_public=False)
            case Kind.COMMENT:
                item = replace(item, comments=item.comments + 1)
        return Change(kind, item)

    def apply(self, change: Change) -> None:
        self.items[change.item.number] = change.item
        self._numbers[change.item.path] = change.item.number

    def fault(self, path: str, status: int, body: bytes) -> str | None:
        """What is outdated about an answer, or None if it is right."""
        item = self.items[self._numbers[path]] if path in self._numbers else None
        is_public = item is None or item.is_public
        if is_public != (status == 200):
            return f"has status {status}, but is {'public' if is_public else 'not public'}"
        found = {match[0].decode(): match for match in MARK.finditer(body)}
        for mark, match in found.items():
            if not self._is_current(match[1].decode(), self.items[int(match[2])], int(match[3])):
                return f"still shows {mark}"
        missing = (mark for mark in self._required(path, item) if mark not in found)
        return next((f"lacks {mark}" for mark in missing), None)

    def listed(self, listing: Listing) -> list[Item]:
        public = [item for item in self.items.values() if item.is_public and listing.matches(item)]
        public.sort(key=lambda item: -item.recency)
        return public[listing.start : listing.start + listing.size]

    @staticmethod
    def _is_current(part: str, item: Item, version: int) -> bool:
        current = {"title": item.title_version, "text": item.text_version, "comment": version}
        return item.is_public and version == current[part]

    def _required(self, path: str, item: Item | None) -> Iterable[str]:
        """The marks that an answer must hold."""
        if item is None:
            return _titles(self.listed(self._listings[path]))
        if not item.is_public:
            return []
        named = [item]
        if item.group in self._layout.linked_groups:
            named = self.listed(Listing(path, in_group(item.group), len(self.items)))
        comments = [item.mark("comment", number + 1) for number in range(item.comments)]
        return [*_titles(named), item.mark("text", item.text_version), *comments]


def _titles(items: Iterable[Item]) -> list[str]:
    return [item.mark("title", item.title_version) for item in items]


def slug(number: int) -> str:
    return f"item-{number}"


@cache
def keyword(number: int) -> str:
    """A word of four syllables. It begins as a word of two does that a tenth of the items have."""
    return "".join(Random(number).choices(SYLLABLES, k=4))


def in_group(group: str) -> Callable[[Item], bool]:
    return lambda item: item.group == group


def searches(path_format: str) -> list[Listing]:
    """One search for each keyword. Its results fit on the first page, whatever their order."""

    def search(word: str) -> Listing:
        return Listing(path_format.format(word), lambda item: item.keyword == word, size=10)

    return [search(keyword(number)) for number in range(KEYWORDS)]


def make_items(public: Sequence[str], drafts: Sequence[str], path_format: str) -> list[Item]:
    """One item in each of the groups that are named, from the oldest to the newest."""
    return [
        Item(
            number,
            group,
            path_format.format(group=group, slug=slug(number)),
            is_public=number < len(public),
            recency=number,
        )
        for number, group in enumerate([*public, *drafts])
    ]
