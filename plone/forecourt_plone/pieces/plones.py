"""The pieces of stock Plone that are kept: the navigation, the resource tags and some portlets.

Each function here knows what a piece takes from the page that it is on, and puts that into the
piece's key or keeps nothing. A subclass or a template of an add-on is never kept.
"""

from collections.abc import Callable, Hashable
from typing import Any

from Acquisition import aq_base
from transaction.interfaces import TransientError
from zope.component import getMultiAdapter, getUtility

from .. import stock
from ..dependencies.patching import Function, around
from . import navigation_portlet, store, viewlets
from .store import Value

_TABS = "Products.CMFPlone.browser.navigation.CatalogNavigationTabs"
_CLASSIC_PORTLET = "plone.app.portlets.portlets.classic.Renderer"
# These show the same on every page under a navigation root.
_SITE_PORTLETS = (
    "plone.app.event.portlets.portlet_events.Renderer",
    "plone.app.portlets.portlets.news.Renderer",
    "plone.app.portlets.portlets.recent.Renderer",
)
_FOOTER_TEMPLATES = ("@@footer", "colophon", "@@colophon")


def watch() -> None:
    from plone.app.layout.viewlets.common import GlobalSectionsViewlet
    from plone.app.portlets.manager import PortletManagerRenderer
    from Products.CMFPlone.resources.browser.resource import ResourceBase
    from Products.PortalTransforms.TransformEngine import TransformTool

    viewlets.replace(GlobalSectionsViewlet, _find_navigation)
    around(ResourceBase, "update")(_find_resource_tags)
    around(PortletManagerRenderer, "_dataToPortlet")(_find_portlet)
    around(TransformTool, "_findPath")(_find_transforms)


def _registry() -> Any:
    from plone.registry.interfaces import IRegistry

    return getUtility(IRegistry)


def _find_navigation(viewlet: Any, render: Callable[[Any], str]) -> str | None:
    context, request = viewlet.context, viewlet.request
    tabs = getMultiAdapter((context, request), name="portal_tabs_view")
    # With this setting, an excluded item is listed on its own page.
    is_own = _registry().get("plone.show_excluded_items") or hasattr(context, "getCustomNavQuery")
    if is_own or stock.class_of(tabs) != _TABS or not request.get("LANGUAGE"):
        return None
    root = viewlets.navigation_root(context)

    def make() -> tuple[Hashable, str]:
        return _tab_inputs(root, request), render(viewlets.twin(viewlet, root))

    inputs, html = store.kept((viewlet.__class__, root.getPhysicalPath()), make) or (None, None)
    return html if inputs == _tab_inputs(context, request) else None


def _tab_inputs(context: Any, request: Any) -> Hashable:
    """The tabs that are actions have conditions, which may ask about the page."""
    actions = getMultiAdapter((context, request), name="plone_context_state").actions("portal_tabs")
    tabs = getMultiAdapter((context, request), name="portal_tabs_view")
    return stock.class_of(tabs), tuple((action["id"], action["url"]) for action in actions)


def _find_resource_tags(update: Function, viewlet: Any) -> None:
    """The viewlets for scripts and for styles take their tags from the request, if it has any."""
    from Products.CMFPlone.resources.browser.resource import REQUEST_CACHE_KEY as TAGS

    request = viewlet.request
    is_stock = stock.class_of(viewlet).startswith("Products.CMFPlone.")
    if is_stock and getattr(request, TAGS, None) is None and (key := _bundle_inputs(viewlet)):
        twin = viewlets.twin(viewlet, viewlets.navigation_root(viewlet.context))

        def make() -> dict[str, str] | None:
            if _bundle_inputs(twin) != key:
                return None
            update(twin)
            # A bundle that is broken leaves no tags, and Plone tells each manager so.
            return twin.rendered if all(twin.rendered.values()) else None

        setattr(request, TAGS, store.kept(("resource tags", key), make))
    update(viewlet)


def _bundle_inputs(viewlet: Any) -> Hashable | None:
    """What decides which bundles a page gets."""
    from plone.app.theming.utils import theming_policy
    from Products.CMFPlone.resources.utils import evaluateExpression

    if (conditions := store.kept("the conditions of bundles", _bundle_conditions)) is None:
        return None
    policy = theming_policy(viewlet.request)
    return (
        policy.isThemeEnabled() and policy.getCurrentTheme(),
        *map(frozenset, viewlet._request_bundles()),
        *(bool(evaluateExpression(one, viewlet.context)) for one in conditions),
    )


def _bundle_conditions() -> list[Any]:
    from plone.base.interfaces import IBundleRegistry
    from Products.CMFCore.Expression import Expression

    bundles = _registry().collectionOfInterface(
        IBundleRegistry, prefix="plone.bundles", check=False
    )
    return [Expression(bundle.expression) for bundle in bundles.values() if bundle.expression]


def _find_transforms(find: Function, tool: Any, source: Any, target: Any, needed: Any = ()) -> Any:
    """Plone searches a graph of all MIME types for the way to show each rich text."""

    def make() -> list[bytes] | None:
        path = find(aq_base(tool), source, target, list(needed))
        return None if path is None else [transform._p_oid for transform in path]

    oids = store.kept(("transforms", str(source), str(target), *needed), make)
    if oids is None or None in oids:
        return find(tool, source, target, needed)
    return [tool._p_jar.get(oid) for oid in oids]


class _KeptPortlet:
    """Takes the place of a portlet's renderer."""

    def __init__(self, renderer: Any, available: bool, html: str) -> None:
        self._renderer, self.available, self._html = renderer, available, html

    def __getattr__(self, name: str) -> Any:
        return getattr(self._renderer, name)

    def update(self) -> None:
        """All was done when the portlet was rendered."""

    def render(self) -> str:
        return self._html


def _find_portlet(find: Function, manager: Any, data: Any) -> Any:
    renderer = find(manager, data)
    if not getattr(data, "_p_oid", None):
        return renderer
    is_menu = stock.class_of(renderer) == navigation_portlet.RENDERER
    found = _find_menu(renderer) if is_menu else _find_site_portlet(renderer)
    return _KeptPortlet(renderer, *found) if found else renderer


def _find_menu(renderer: Any) -> tuple[bool, str] | None:
    if (folder := navigation_portlet.folder_of(renderer)) is None:
        return None
    menu = _kept_portlet(renderer.__class__, renderer, folder, navigation_portlet.make)
    html = menu and menu.html_for(renderer.context.getId())
    return (True, html) if html else None


def _find_site_portlet(renderer: Any) -> tuple[bool, str] | None:
    def render(twin: Any) -> tuple[bool, str]:
        if not twin.available:
            return False, ""
        twin.update()
        return True, twin.render()

    if (key := _portlet_key(renderer)) is None:
        return None
    return _kept_portlet(key, renderer, viewlets.navigation_root(renderer.context), render)


def _kept_portlet(
    key: Hashable, renderer: Any, context: Any, render: Callable[[Any], Value]
) -> Value | None:
    """What `render` makes of the same portlet in another context."""

    def make() -> Value | None:
        twin = renderer.__class__(context, renderer.request, view, manager, renderer.data)
        twin.__portlet_metadata__ = {}
        try:
            return render(twin)
        except TransientError:
            raise
        except Exception:
            # The page's own renderer then fails too, where Plone reports it.
            return None

    # The renderer of the footer's portlets does not keep these two.
    view, manager = (getattr(renderer, name, None) for name in ("view", "manager"))
    return store.kept((key, renderer.data._p_oid, context.getPhysicalPath()), make)


def _portlet_key(renderer: Any) -> Hashable | None:
    name = stock.class_of(renderer)
    if name in _SITE_PORTLETS and not renderer.request.get("contentFilter"):
        return renderer.__class__  # type: ignore[no-any-return]
    data: Any = getattr(renderer, "data", None)
    if name == _CLASSIC_PORTLET and data.template in _FOOTER_TEMPLATES and not data.macro:
        root = viewlets.navigation_root(renderer.context)
        views = {
            one.unrestrictedTraverse(data.template, None).__class__
            for one in (renderer.context, root)
        }
        return (renderer.__class__, *views) if len(views) == 1 else None
    return None
