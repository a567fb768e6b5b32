"""Keeps the navigation portlet for all the documents of one folder.

Their portlets differ only in which entry is marked as the current one. So the portlet is rendered
for the folder with no entry marked, and each document adds the mark to its own.
"""

import html
import re
from dataclasses import dataclass
from typing import Any

from Acquisition import aq_base, aq_inner, aq_parent
from zope.component import getSiteManager
from zope.interface import providedBy

RENDERER = "plone.app.portlets.portlets.navigation.Renderer"
_ENTRY = "<li "
_LINK = re.compile(r'<a href="([^"]*)"')
_STATE = re.compile(r' class="state-[^ "]*')


@dataclass
class Menu:
    """The portlet of a folder's documents."""

    # Its HTML, cut before each entry.
    parts: list[str]
    # The number of each document's part, by its ID.
    documents: dict[str, int]

    def html_for(self, name: str) -> str | None:
        """`None` for a document that is listed only on its own page, such as an excluded one."""
        if (number := self.documents.get(name)) is None:
            return None
        parts = self.parts.copy()
        parts[number] = _marked(parts[number])
        return _ENTRY.join(parts)


def _marked(entry: str) -> str:
    entry = entry.replace("visualNoMarker", "visualNoMarker navTreeCurrentNode", 1)
    return _STATE.sub(r"\g<0> navTreeCurrentItem navTreeCurrentNode", entry, count=1)


def folder_of(renderer: Any) -> Any:
    """The folder whose menu is right for this page, if there is one."""
    from plone.app.portlets.portlets.navigation import getRootPath
    from plone.base.defaultpage import check_default_page_via_view as is_default_page

    item, data = aq_inner(renderer.context), renderer.data
    folder = aq_parent(item)
    is_document = not getattr(aq_base(item), "isPrincipiaFolderish", True)
    if not is_document or renderer.include_top() or hasattr(item, "getCustomNavQuery"):
        return None
    if not all(_has_stock_tree(one, data) for one in (item, folder)):
        return None
    root = getRootPath(folder, data.currentFolderOnly, data.topLevel, data.root_uid)
    if root is None or root != renderer.getNavRootPath():
        return None
    return None if any(is_default_page(one, renderer.request) for one in (item, folder)) else folder


def _has_stock_tree(context: Any, data: Any) -> bool:
    from plone.app.layout.navigation.interfaces import INavigationQueryBuilder, INavtreeStrategy

    find, given = getSiteManager().adapters.lookup, (providedBy(context), providedBy(data))
    kinds = (find(given, wanted) for wanted in (INavigationQueryBuilder, INavtreeStrategy))
    return all(RENDERER.startswith(f"{kind.__module__}.") for kind in kinds)


def make(renderer: Any) -> Menu | None:
    """Renders the menu with a renderer whose context is the folder."""
    if not renderer.available:
        return None
    path = "/".join(renderer.context.getPhysicalPath())
    node = _find(renderer.getNavTree(), path)
    if node.get("path", renderer.getNavRootPath()) != path:
        return None
    node |= {"currentItem": False, "currentParent": True}
    documents = [child for child in node["children"] if not child["item"].is_folderish]
    parts = renderer.render().split(_ENTRY)
    links = ((_LINK.search(part), number) for number, part in enumerate(parts) if number)
    by_url = {html.unescape(link[1]): number for link, number in links if link}
    listed = [one for one in documents if one["getURL"] in by_url]
    if not listed:
        return None
    # Another release of Plone may mark the entry in another way.
    sample = renderer.recurse(children=[listed[0] | {"currentItem": True}], level=1, bottomLevel=0)
    if _marked(parts[by_url[listed[0]["getURL"]]]).partition("</a>")[0] not in sample:
        return None
    return Menu(parts, {one["id"]: by_url[one["getURL"]] for one in listed})


def _find(node: dict[str, Any], path: str) -> dict[str, Any]:
    """The node with this path, or the nearest above it."""
    above = (child for child in node["children"] if f"{path}/".startswith(f"{child['path']}/"))
    return node if (child := next(above, None)) is None else _find(child, path)
