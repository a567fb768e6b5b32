"""Keeps what a viewlet renders."""

from collections.abc import Callable, Hashable
from typing import Any

from Acquisition import aq_inner
from zope.component.hooks import getSite

from .. import stock
from ..dependencies.patching import Function, around
from . import store

# The attribute in which a viewlet holds its kept HTML between `update` and `render`.
_HTML = "_forecourt_html"


def navigation_root(context: Any) -> Any:
    """Pieces are rendered for this in place of the page, so that they cannot depend on the page."""
    from plone.base.navigationroot import get_navigation_root_object

    return get_navigation_root_object(aq_inner(context), getSite())


def twin(viewlet: Any, context: Any) -> Any:
    """The same viewlet for another context."""
    other = viewlet.__class__(context, viewlet.request, viewlet.__parent__, viewlet.manager)
    other.__name__ = viewlet.__name__
    return other


def replace(kind: type[Any], find: Callable[[Any, Callable[[Any], str]], str | None]) -> None:
    """Lets `find` supply the HTML of a class of viewlets, but not that of its subclasses.

    It gets the viewlet, and a function that renders one as usual. With `None` it leaves the viewlet
    to do its own work.
    """
    name, update, render = f"{kind.__module__}.{kind.__name__}", kind.update, kind.render

    def as_usual(viewlet: Any) -> str:
        update(viewlet)
        html: str = render(viewlet)
        return html

    @around(kind, "update")
    def _update(_: Function, viewlet: Any) -> None:
        html = find(viewlet, as_usual) if stock.class_of(viewlet) == name else None
        setattr(viewlet, _HTML, html)
        if html is None:
            update(viewlet)

    @around(kind, "render")
    def _render(_: Function, viewlet: Any) -> Any:
        html = vars(viewlet).get(_HTML)
        return render(viewlet) if html is None else html


def keep(kind: type[Any], key: Callable[[Any], Hashable] | None) -> None:
    """Keeps an add-on's viewlet, as `api.keep_viewlet` describes."""

    def find(viewlet: Any, render: Callable[[Any], str]) -> str | None:
        root = navigation_root(viewlet.context)
        names = (viewlet.__class__, viewlet.__name__, root.getPhysicalPath(), key and key(viewlet))
        context = viewlet.context if key else root
        return store.kept(names, lambda: render(twin(viewlet, context)), is_stock=False)

    replace(kind, find)
