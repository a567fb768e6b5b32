"""The intranet as the day begins: its people, its pages, and who may see and edit which."""

from dataclasses import dataclass
from random import Random

from bench.day import content
from bench.day.content import DRAFTS, Item, Layout
from bench.day.plone import NEWS

PAGES = 1000
PASSWORD = "a day on an intranet"
GROUPS = ["finance", "legal", "research", "sales"]
# All members may see these. Each group has one more section, with the group's name.
OPEN_SECTIONS = ["/company", "/handbook", "/projects", "/services"]
GROUP_SECTIONS = [f"/{group}" for group in GROUPS]


def _below(parents: list[str], name: str, *, if_open: int, if_closed: int) -> list[str]:
    return [
        f"{parent}/{name}-{number}"
        for parent in parents
        for number in range(if_closed if closed_to_all_but(parent) else if_open)
    ]


def closed_to_all_but(path: str) -> str | None:
    """The group whose section holds this path, if any."""
    section = path.split("/")[1]
    return section if section in GROUPS else None


AREAS = _below([*OPEN_SECTIONS, *GROUP_SECTIONS], "area", if_open=3, if_closed=2)
TOPICS = _below(AREAS, "topic", if_open=4, if_closed=2)
FOLDERS = [*OPEN_SECTIONS, *GROUP_SECTIONS, *AREAS, *TOPICS]
# The main menu shows three levels, so it names the documents that lie directly in an area.
DOCUMENTS = [*AREAS * 2, *TOPICS * 12]
NEWS_ITEMS = PAGES - len(["/", NEWS, *FOLDERS, *DOCUMENTS])
# One item in so many shows one of the pictures, which only members may see either.
ILLUSTRATED_ONE_IN = 5
PICTURES = 40


@dataclass(frozen=True)
class Person:
    login: str
    group: str
    is_editor: bool = False

    @property
    def name(self) -> str:
        return f"{self.login.capitalize()} Example"

    def may_enter(self, path: str) -> bool:
        return closed_to_all_but(path) in (None, self.group)


def _people(role: str, count: int) -> list[Person]:
    return [
        Person(f"{role}{number}", GROUPS[number % len(GROUPS)], is_editor=role == "editor")
        for number in range(count)
    ]


READERS = _people("reader", 200)
EDITORS = _people("editor", 10)
PEOPLE = [*READERS, *EDITORS]
# She warms the processes up. Nobody else is in her group, so her pages are of no use to others.
TESTER = Person("tester", "testers")


def owner(item: Item) -> Person:
    """The editor who wrote an item: one of those who may enter its section."""
    able = [editor for editor in EDITORS if editor.may_enter(item.path)]
    return able[item.number % len(able)]


def _layout() -> Layout:
    random, path_format = Random(0), "{group}/{slug}"
    visible = [*DOCUMENTS, *[NEWS] * NEWS_ITEMS]
    random.shuffle(visible)
    drafts = random.choices([topic for topic in TOPICS if not closed_to_all_but(topic)], k=DRAFTS)
    items = content.make_items(visible, drafts, path_format)
    return Layout(items, listings=[], searches=[], feeds=[], path_format=path_format)


# Here an item that `is_public` is one that all readers of its section may see.
LAYOUT = _layout()
