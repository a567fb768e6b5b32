"""Puts our own code around a function of Zope or Plone."""

from collections.abc import Callable
from functools import wraps
from typing import Any

Function = Callable[..., Any]


def around(holder: Any, *names: str) -> Callable[[Function], Function]:
    """Replaces functions of a class or a module with the one that is decorated.

    That gets the original as its first argument, and then the caller's arguments. The replacement
    keeps the original's docstring and marks, by which Zope decides whether a URL may call it.
    """

    def replace(name: str, ours: Function) -> None:
        original = getattr(holder, name)

        @wraps(original)
        def replacement(*args: Any, **options: Any) -> Any:
            return ours(original, *args, **options)

        setattr(holder, name, replacement)

    def decorate(ours: Function) -> Function:
        for name in names:
            replace(name, ours)
        return ours

    return decorate
