"""What Forecourt offers to add-ons that run in its workers."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from .pieces import viewlets

Viewlet = TypeVar("Viewlet", bound=type)


def keep_viewlet(key: Callable[[Any], Hashable] | None = None) -> Callable[[Viewlet], Viewlet]:
    """A decorator for a viewlet's class, with which it is rendered once and used on many pages.

    The HTML is kept for each class of visitors, language and navigation root, until something that
    it read from the database changes. The viewlet gets the navigation root as its context.

    With `key` it gets the page's item instead. `key` takes the viewlet, and must return all that
    the viewlet uses of that item or of the request.
    """

    def decorate(kind: Viewlet) -> Viewlet:
        viewlets.keep(kind, key)
        return kind

    return decorate
