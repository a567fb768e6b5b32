"""Remembers the results of functions that Plone calls many times for each page.

Each result follows from its arguments alone, or is kept for one request that only reads. So nothing
here has to be purged.
"""

from functools import lru_cache
from typing import Any

from zope.component.hooks import getSite

from ..dependencies import recording
from ..dependencies.patching import Function, around

MAX_ICONS = 1000

_icons: dict[tuple[str, ...], str] = {}


def watch() -> None:
    from plone.dexterity.content import DexterityContent, FTIAwareSpecification, Item
    from Products.CMFPlone.browser.icons import IconsView
    from zope.i18n import negotiator

    # Each translated message would spell out the names of all 64 languages again.
    normalize = lru_cache(maxsize=256)(negotiator.normalize_langs)
    negotiator.normalize_langs = lambda languages: normalize(tuple(languages))
    around(IconsView, "tag")(_draw_icon)
    for kind in (Item, DexterityContent):
        kind.__getattr__ = _only_for_fields(vars(kind)["__getattr__"])
    FTIAwareSpecification.__get__ = _once_for_each_item(FTIAwareSpecification.__get__)


def _draw_icon(draw: Function, view: Any, name: str, tag_class: str = "", tag_alt: str = "") -> Any:
    """Plone reads and parses an icon's file each time that it shows the icon."""
    key = (view.lookup(name), str(tag_class), str(tag_alt))
    if not key[0].endswith(".svg"):
        return draw(view, name, tag_class, tag_alt)
    if (svg := _icons.get(key)) is None:
        if len(_icons) >= MAX_ICONS:
            _icons.clear()
        svg = _icons[key] = draw(view, name, tag_class, tag_alt)
    return svg


def _only_for_fields(find_default: Function) -> Function:
    """For each name that is acquired past an item, Dexterity looks through all its schemas."""

    def __getattr__(item: Any, name: str) -> Any:  # noqa: N807
        if name[:1] != "_" and (current := recording.current()) and (oid := item._p_oid):
            if oid not in current.fields and _knows_types():
                # Looking for the schemas can lead here again.
                current.fields[oid] = None
                current.fields[oid] = _fields_of(item)
            if (fields := current.fields.get(oid)) is not None and name not in fields:
                raise AttributeError(name)
        return find_default(item, name)

    return __getattr__


def _once_for_each_item(find_interfaces: Function) -> Function:
    """Each lookup of a view or an adapter makes Dexterity check whether the type has changed."""
    from plone.dexterity.content import _recursion_detection as nested

    def __get__(descriptor: Any, item: Any, kind: Any = None) -> Any:  # noqa: N807
        if item is None or not (current := recording.current()) or vars(nested).get("blocked"):
            return find_interfaces(descriptor, item, kind)
        marks = getattr(item, "__provides__", None)
        known = current.interfaces.get(id(item))
        if known is None or known[1] is not marks:
            # Holding the item keeps its `id` valid.
            known = item, marks, find_interfaces(descriptor, item, kind)
            if _knows_types():
                current.interfaces[id(item)] = known
        return known[2]

    return __get__


def _knows_types() -> bool:
    """Until the request has reached its site, Dexterity finds no type and so no behaviour."""
    return getSite() is not None


def _fields_of(item: Any) -> frozenset[str]:
    from plone.dexterity.content import get_assignable
    from plone.dexterity.schema import SCHEMA_CACHE

    assignable = get_assignable(item)
    behaviours = () if assignable is None else assignable.enumerateBehaviors()
    schemas = (SCHEMA_CACHE.get(item.portal_type), *(one.interface for one in behaviours))
    # A schema that is edited in the control panel keeps its identity, but counts an invalidation.
    return _names_in(schemas, (SCHEMA_CACHE.invalidations, SCHEMA_CACHE.modified(item.portal_type)))


@lru_cache(maxsize=256)
def _names_in(schemas: tuple[Any, ...], _: object) -> frozenset[str]:
    return frozenset(name for schema in schemas if schema for name in schema.names(all=True))
