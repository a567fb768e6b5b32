"""Records what a render depends on, and what a commit changes, in one vocabulary of facts.

A response is tagged with the facts that its render read, and a commit purges the facts that it
changed. `facts` lists them. Each of the other modules watches one way of reading, and most also
watch the writes that change what is read that way.
"""

from . import entries, folders, locks, memos, queries, relations


def watch() -> None:
    """Patches Zope and Plone. Call it once, after all add-ons have loaded."""
    for module in (entries, folders, locks, memos, queries, relations):
        module.watch()
