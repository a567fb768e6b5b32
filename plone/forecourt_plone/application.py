"""Starting Zope, and working in it outside a request."""

import gc
import importlib.metadata
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transaction
from AccessControl.SecurityManagement import newSecurityManager, noSecurityManager
from AccessControl.users import UnrestrictedUser
from App.config import getConfiguration
from ZODB import DB
from zope.component.hooks import setSite
from zope.configuration.fields import PathProcessor
from zope.globalrequest import clearRequest, setRequest
from zope.publisher.skinnable import setDefaultSkin
from Zope2.App.ClassFactory import ClassFactory
from Zope2.Startup.run import make_wsgi_app
from ZPublisher.BaseRequest import RequestContainer
from ZPublisher.HTTPRequest import HTTPRequest
from ZPublisher.HTTPResponse import HTTPResponse

from .console import Outcome
from .instance import Instance
from .responses import Environ


def start(instance: Instance) -> None:
    """Loads all code and configuration. It needs no ZEO, and opens no site."""
    _keep_dollars_in_paths()
    # Nearly all objects that are created now are permanent, so collecting would be wasted work.
    gc.disable()
    make_wsgi_app({}, str(instance.etc / "zope.conf"))
    gc.collect()
    gc.freeze()
    gc.enable()
    setSite(None)


def _keep_dollars_in_paths() -> None:
    """Stops ZCML from expanding `$NAME` in the real paths that Zope passes to it."""
    expand = PathProcessor.expand

    def unless_real(name: str) -> Any:
        is_real = "$" in name and name.startswith("/") and Path(name).exists()
        return (name, False) if is_real else expand(name)

    PathProcessor.expand = staticmethod(unless_real)


def open_database(storage: Any, kind: type = DB) -> Any:
    """Opens a ZODB database on a storage, with the cache sizes from `zope.conf`."""
    settings = getConfiguration().dbtab.getDatabaseFactory("/").config
    return kind(
        storage,
        # Plone stores this name in its references between items.
        database_name="main",
        class_factory=ClassFactory,
        cache_size=settings.cache_size,
        cache_size_bytes=settings.cache_size_bytes,
        pool_size=64,
    )


class _Manager(UnrestrictedUser):  # type: ignore[misc]
    def getId(self) -> str:  # noqa: N802
        """Zope's own class has no ID, so content that it made would have no creator or owner."""
        return str(self.getUserName())


def request_of(environ: Environ) -> Any:
    """A request that is not published, with the headers of a WSGI environment."""
    server = {"SERVER_NAME": "nohost", "SERVER_PORT": "80", "REQUEST_METHOD": "GET"}
    request = HTTPRequest(io.BytesIO(), server | environ, HTTPResponse())
    request._steps = ["noobject"]
    request["ACTUAL_URL"] = request.get("URL")
    setDefaultSkin(request)
    return request


@contextmanager
def opened(database: Any, environ: Environ) -> Iterator[Any]:
    """Yields Zope's root object with a request. Uncommitted work is lost."""
    connection = database.open()
    try:
        transaction.begin()
        request = request_of(environ)
        app = connection.root()["Application"].__of__(RequestContainer(REQUEST=request))
        request["PARENTS"] = [app]
        setRequest(request)
        yield app
    finally:
        transaction.abort()
        noSecurityManager()
        setSite(None)
        clearRequest()
        connection.close()


@contextmanager
def as_manager(database: Any) -> Iterator[Any]:
    """Like `opened`, with a Manager as the user."""
    with opened(database, {}) as app:
        manager = _Manager("admin", "", ["Manager"], [])
        newSecurityManager(None, manager.__of__(app.acl_users))
        yield app


def enter_site(app: Any, site_id: str) -> Any:
    """Activates a site's components, skin and browser layers, as traversing to it would."""
    from plone.browserlayer.layer import mark_layer
    from zope.traversing.interfaces import BeforeTraverseEvent

    site = app.unrestrictedTraverse(site_id)
    setSite(site)
    site.setupCurrentSkin(app.REQUEST)
    mark_layer(site, BeforeTraverseEvent(site, app.REQUEST))
    return site


def profiles(instance: Instance, distributions: Sequence[str]) -> Outcome:
    """The profiles with which these distributions can be installed in a site."""
    start(instance)
    from Products.GenericSetup import EXTENSION, profile_registry

    paths = [path for name in distributions for path in importlib.metadata.files(name) or []]
    packages = {".".join(path.parts[:-1]) for path in paths}
    found = sorted(
        profile["id"]
        for profile in profile_registry.listProfileInfo()
        if profile["type"] == EXTENSION
        and profile["product"] in packages
        and "uninstall" not in profile["id"]
    )
    return Outcome({"profiles": found}, found)
