"""The second half of `init`: new sites and imported ones. Each is finished before it is listed."""

import logging
import secrets
import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transaction
import Zope2
from Acquisition import aq_base
from OFS.Application import AppInitializer
from zExceptions import BadRequest
from ZODB.blob import is_blob_record
from ZODB.Connection import TransactionMetaData
from ZODB.POSException import POSKeyError
from ZODB.utils import load_current, z64

from . import application, files, storage
from .console import CommandError, Outcome, UsageError, say
from .instance import Instance

USER = "admin"
PROFILES = (
    "plone.app.caching:default",
    "plone.app.caching:with-caching-proxy",
    "plone.restapi:default",
)
SETTINGS = {
    "plone.caching.interfaces.ICacheSettings.enabled": True,
    # Workers report every commit instead.
    "plone.cachepurging.interfaces.ICachePurgingSettings.enabled": False,
    # Plone would show no theme on 127.0.0.1, where people look first.
    "plone.app.theming.interfaces.IThemeSettings.hostnameBlacklist": [],
}


@dataclass
class InitOptions:
    """The options of `init` that concern sites."""

    sites: list[str]
    source: Path | None
    blobs: Path | None
    password: str | None
    language: str


@dataclass
class SiteInfo:
    """What `init` has found out about a new or imported site."""

    is_outdated: bool
    # The default language comes first.
    languages: list[str]


def init(instance: Instance, options: InitOptions) -> Outcome:
    """Imports the given database, and creates the sites that do not exist yet."""
    before = instance.read()
    source = options.source and options.source.resolve()
    if source and any(one.source == str(source) for one in before.storages.values()):
        say(f"{source} has been taken over already")
        source = None
    wanted = options.sites or ([] if before.sites or source else ["Plone"])
    if source or set(wanted) - set(before.sites):
        say("Starting Zope")
        application.start(instance)
    found = _take_over(instance, source, options) if source else {}
    generated = None
    for site in wanted:
        if site not in instance.read().sites:
            generated = None if options.password else _generated_password(instance)
            _create(instance, site, options.password or str(generated), options.language)
            found[site] = SiteInfo(is_outdated=False, languages=[options.language])
    return _describe(instance, set(before.sites), generated, found)


def _generated_password(instance: Instance) -> str:
    """The admin password. It is on disk before any site has it, so it cannot be lost."""
    path = instance.root / "admin-password"
    if not path.exists():
        files.write(path, secrets.token_urlsafe(15) + "\n", 0o600)
    return path.read_text(encoding="utf-8").rstrip("\n")


def _describe(
    instance: Instance, old: set[str], password: str | None, found: dict[str, SiteInfo]
) -> Outcome:
    outdated = [site for site, info in found.items() if info.is_outdated]
    sites = instance.read().sites
    password_file = instance.root / "admin-password"
    lines = [f"The site {site} is {'as it was' if site in old else 'ready'}." for site in sites]
    lines += [f"The site {site} is from an older Plone: run `migrate`." for site in outdated]
    if password:
        lines.append(f"Log in as {USER} with the password {password} (kept in {password_file}).")
    data = {
        "dir": str(instance.root),
        "python": str(instance.python()),
        "sites": [
            {"id": site, "path": f"/{site}", "storage": home, "new": site not in old}
            for site, home in sites.items()
        ],
        "user": USER,
        "password": password,
        "password_file": str(password_file) if password_file.exists() else None,
        "needs_migration": outdated,
        "languages": {site: info.languages for site, info in found.items()},
    }
    return Outcome(data, lines)


def _create(instance: Instance, site_id: str, password: str, language: str) -> None:
    from plone.i18n.locales.languages import _combinedlanguagelist, _languagelist

    if language not in _languagelist and language not in _combinedlanguagelist:
        raise UsageError(f"Plone knows no language `{language}`: use a code such as de or pt-br")
    _check_free(instance, site_id, [site_id])
    say(f"Creating the site {site_id}")
    with files.draft_folder(instance.storages) as draft:
        file = storage.SiteStorage(draft, create=True)
        _seed(file)
        with closing(application.open_database(file)) as db, application.as_manager(db) as app:
            _set_password(app, password)
            _add_site(app, site_id, language)
            transaction.commit()
        storage.switch(
            instance, site_id, storage.adopt_draft(instance, draft, site_id), [site_id], None
        )


def _seed(file: Any) -> None:
    """Fills a new storage with the initial database that Zope has just set up for itself."""
    objects = {record.oid: record.data for txn in Zope2.DB.storage.iterator() for record in txn}
    txn = TransactionMetaData()
    file.tpc_begin(txn)
    for oid, data in objects.items():
        file.store(oid, z64, data, "", txn)
    file.tpc_vote(txn)
    file.tpc_finish(txn)


def _add_site(app: Any, site_id: str, language: str) -> None:
    from Products.CMFPlone.factory import addPloneSite

    try:
        app._checkId(site_id)
    except BadRequest as error:
        raise UsageError(f"`{site_id}` cannot be a site's ID: {error}") from None
    # These warn about Plone's own profiles, every time.
    for logger in ("GenericSetup.componentregistry", "Products.MimetypesRegistry"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    site = addPloneSite(
        app,
        site_id,
        title=site_id,
        distribution_name="classic",
        setup_content=True,
        default_language=language,
    )
    for profile in PROFILES:
        site.portal_setup.runAllImportStepsFromProfile(f"profile-{profile}")
    for name, value in SETTINGS.items():
        site.portal_registry[name] = value


def _set_password(app: Any, password: str) -> None:
    users = app.acl_users
    if users.getUserById(USER) is None:
        users._doAddUser(USER, password, ["Manager"], [])
    elif hasattr(aq_base(users), "users"):
        users.users.updateUserPassword(USER, password)
    else:
        users._doChangeUser(USER, password, ["Manager"], [])


def _check_free(instance: Instance, name: str, sites: list[str]) -> None:
    manifest = instance.read()
    for segment in (site.split("/")[0] for site in sites):
        if name in manifest.storages or manifest.storage_at(segment):
            raise CommandError(f"this instance already has a site at /{segment}")


def _take_over(instance: Instance, source: Path, options: InitOptions) -> dict[str, SiteInfo]:
    blobs = options.blobs or _find_blobs(source)
    say(f"Copying {source}" + (f" and {blobs}" if blobs else ""))
    with files.draft_folder(instance.storages) as draft:
        # Copy the data first. If the source is in use, every blob that the copy refers to then
        # exists.
        shutil.copyfile(source, draft / "Data.fs")
        if blobs:
            storage.copy_blobs(blobs, draft / "blobs", shutil.copyfile)
        with closing(application.open_database(storage.SiteStorage(draft))) as db:
            _check_blobs(db.storage, named=options.blobs is not None)
            found = _inspect(db, source, options.password)
        sites = list(found)
        name = sites[0].split("/")[0]
        _check_free(instance, name, sites)
        storage.switch(
            instance, name, storage.adopt_draft(instance, draft, name), sites, str(source)
        )
    return found


def _find_blobs(source: Path) -> Path | None:
    """Looks for blobs where buildout, Plone's containers and Forecourt keep them."""
    places = (near / name for near in source.parents[:2] for name in ("blobs", "blobstorage"))
    return next((place for place in places if place.is_dir()), None)


def _check_blobs(file: Any, *, named: bool) -> None:
    present = missing = 0
    for oid in file._index:
        # An object whose creation was undone has no current record.
        with suppress(POSKeyError):
            record, serial = load_current(file, oid)
            if is_blob_record(record):
                exists = Path(file.fshelper.getBlobFilename(oid, serial)).exists()
                present, missing = present + exists, missing + (not exists)
    if missing and not present and not named:
        raise UsageError(f"the database refers to {missing} blobs: name their folder with --blobs")
    if missing:
        say(f"warning: {missing} of {missing + present} blobs are missing")


def _inspect(db: Any, source: Path, password: str | None) -> dict[str, SiteInfo]:
    """Finds the sites in an imported database, and sets the password if one was given."""
    with db.transaction() as connection:
        if "Application" not in connection.root():
            raise CommandError(f"{source} is not a Zope database")
    with application.as_manager(db) as app:
        found = {site: _site_info(app, site) for site in _sites_in(app)}
        transaction.abort()
        if not found:
            raise CommandError(f"{source} holds no Plone site")
        AppInitializer(app).install_virtual_hosting()
        if password:
            _set_password(app, password)
            transaction.commit()
    return found


def _site_info(app: Any, site: str) -> SiteInfo:
    try:
        portal = application.enter_site(app, site)
        setup, registry = portal.portal_setup, portal.portal_registry
        usual = registry.get("plone.default_language")
        languages = [usual, *(registry.get("plone.available_languages") or [])] if usual else []
        is_outdated = portal.portal_migration.needUpgrading() or setup.hasPendingUpgrades()
        return SiteInfo(bool(is_outdated), list(dict.fromkeys(languages)))
    except Exception as error:
        say(f"warning: {site} does not load as it is ({error!r})")
        return SiteInfo(is_outdated=True, languages=[])


def _sites_in(folder: Any) -> Iterator[str]:
    for child in folder.objectValues():
        kind = getattr(aq_base(child), "meta_type", None)
        if kind == "Plone Site":
            yield "/".join(child.getPhysicalPath()[1:])
        elif kind == "Folder":
            yield from _sites_in(child)
