"""An add-on with a page that holds a slow tile."""

import time
import uuid

from plone.app.blocks.interfaces import IBlocksTransformEnabled
from plone.tiles.esi import ESITile
from Products.Five import BrowserView
from zope.interface import implementer


@implementer(IBlocksTransformEnabled)
class Page(BrowserView):
    pass


class SlowTile(ESITile):
    def render(self):
        time.sleep(0.3)
        return f"<html><body><p>Rendering {uuid.uuid4().hex}</p></body></html>"
