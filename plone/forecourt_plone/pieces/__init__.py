"""Makes a first render cheaper, by keeping the pieces that most pages have in common.

`store` keeps each piece with what it depends on, and `journal` tells it what other workers have
changed. `plones` lists the pieces of Plone that are kept. `shortcuts` remembers the results of a
few functions that Plone calls hundreds of times for a page.
"""

from . import plones, shortcuts, store


def watch() -> None:
    """Patches Zope and Plone. Call it once, after all add-ons have loaded."""
    for module in (store, plones, shortcuts):
        module.watch()
