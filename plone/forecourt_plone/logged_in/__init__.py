"""Lets logged-in visitors who have the same rights share one render.

`sessions` finds a visitor's class, `stand_in` is the made-up user for whom a shared page is
rendered, `markers` stand for each visitor's name and token in it, and `sharing` decides who may
get the result. docs/logged-in.md describes the headers in which Forecourt is told.
"""

from . import sessions, stand_in


def watch() -> None:
    """Patches Zope and Plone. Call it once, after all add-ons have loaded."""
    sessions.watch()
    stand_in.watch()
