"""Writes a page's dependencies as the response headers that Forecourt reads."""

import math
import re
import time
from collections.abc import Iterator

from ..reports import phrase
from .recording import Dependencies

# The description is stored with every page, so it is kept short.
MAX_DESCRIPTION = 180
# Plone's ETag does not change with time, so that of a page with a deadline ends with the deadline.
_DEADLINE = re.compile(r'\|until-(\d{1,12})(?="\Z)')


def lifetime(read: Dependencies) -> tuple[str, str]:
    """The header for a page that has a deadline."""
    return "Forecourt-Max-Age", str(max(math.floor(min(read.deadlines) - time.time()), 0))


def explanations(read: Dependencies) -> Iterator[tuple[str, str]]:
    """The headers that tell an operator what the page's tags stand for."""
    if read.fallbacks:
        yield "Forecourt-Fallback", phrase(read.fallbacks[0])
    objects = sum(fact[0] == "stored" for fact in read.facts)
    shown = [f"the site's settings, {objects} objects such as its item and folders"]
    rest = sorted(dict.fromkeys(read.phrases), key=len)
    while rest and len(", ".join([*shown, phrase(rest[0])])) <= MAX_DESCRIPTION:
        shown.append(phrase(rest.pop(0)))
    yield "Forecourt-Depends", ", ".join([*shown, f"{len(rest)} more queries"] if rest else shown)


def with_deadline(etag: str, read: Dependencies) -> str:
    if not etag.endswith('"'):
        return etag
    return f'{etag[:-1]}|until-{math.floor(min(read.deadlines))}"'


def without_deadline(etag: str, read: Dependencies) -> str:
    """Plone's own form of an ETag, unless its deadline has passed. `read` gets the deadline."""
    found = _DEADLINE.search(etag)
    if found is None or int(found[1]) <= time.time():
        return etag
    read.deadlines.append(int(found[1]))
    return _DEADLINE.sub("", etag)
