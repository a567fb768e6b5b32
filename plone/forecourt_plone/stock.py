"""Tells Plone's own code from an add-on's. We know what the former reads, and not the latter."""

from functools import lru_cache
from typing import Any

# ZCML makes a subclass of each view, viewlet and resource that it registers, in these modules.
_GENERATORS = (
    "plone.app.portlets.metaconfigure",
    "Products.Five.browser.metaconfigure",
    "Products.Five.viewlet.",
    "zope.browserpage.",
    "zope.viewlet.",
)
# These send a file's bytes, which are the same for everybody who may see them.
_FILES = (
    "OFS.Image.",
    "plone.namedfile.browser.",
    "plone.namedfile.scaling.",
    "plone.resource.file.",
    "Products.CMFCore.FSFile.",
    "Products.CMFCore.FSImage.",
    "Products.CMFPlone.browser.favicon.",
    "Products.CMFPlone.browser.icons.",
    "Products.CMFPlone.browser.sitelogo.",
    "Products.Five.browser.resource.FileResource",
    "Products.Five.browser.resource.ImageResource",
    "zope.browserresource.file.",
)


def class_of(obj: Any) -> str:
    """The full name of the class that a programmer wrote for an object."""
    return _written_name(obj.__class__)


@lru_cache(maxsize=1024)
def _written_name(kind: type) -> str:
    names = (f"{base.__module__}.{base.__name__}" for base in kind.__mro__)
    return next(name for name in names if not name.startswith(_GENERATORS))


def is_file(published: Any) -> bool:
    """Whether what Zope publishes is a theme's resource, an image or a download."""
    return class_of(getattr(published, "__self__", published)).startswith(_FILES)
