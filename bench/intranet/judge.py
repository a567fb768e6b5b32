"""Says whether a page is the one that Zope renders for the same person."""

import re
from itertools import zip_longest

from bench.intranet.browser import Answer, Browser, Entrance
from bench.intranet.layout import Person

# Plone signs each token with a key that it draws at random, so two renders differ in them.
TOKEN = re.compile(r'(_authenticator(?:=|" value=")|data-token=")([0-9a-f]{40})\b')


def fault(got: Answer, visited: str, browser: Browser, reference: Entrance) -> str | None:
    """Asks the reference for the path that was visited, with the browser's cookies only."""
    return difference(got, Browser(reference, browser.cookies).get(visited))


def difference(got: Answer, right: Answer) -> str | None:
    if (got.status, got.path) != (right.status, right.path):
        return f"ends with {got.status} at {got.path}, not with {right.status} at {right.path}"
    ours, theirs = (TOKEN.sub(r"\1TOKEN", answer.text) for answer in (got, right))
    if ours == theirs:
        return None
    first = next(at for at, (one, other) in enumerate(zip_longest(ours, theirs)) if one != other)
    at = max(0, first - 40)
    return f"has {ours[at : at + 120]!r} in the place of {theirs[at : at + 120]!r}"


class Identities:
    """A check that needs no render: a page has its visitor's name, and nobody else's token."""

    def __init__(self) -> None:
        self._holders: dict[str, Person] = {}

    def fault(self, got: Answer, person: Person) -> str | None:
        if person.name not in got.text:
            return "lacks the visitor's name"
        for _, token in TOKEN.findall(got.text):
            if (holder := self._holders.setdefault(token, person)) != person:
                return f"has a token that {holder.login} got too"
        return None
