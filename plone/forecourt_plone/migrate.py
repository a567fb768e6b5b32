"""The `migrate` command.

It upgrades a copy, which replaces the original only if all steps succeed.
"""

import logging
import shutil
from contextlib import closing
from pathlib import Path
from typing import Any

import transaction

from . import application, drivers, files, storage
from .console import CommandError, Outcome, say
from .instance import Instance

log = logging.getLogger(__name__)


def migrate(instance: Instance, sites: list[str], *, dry_run: bool) -> Outcome:
    """Runs the pending upgrade steps of Plone and its add-ons for these sites."""
    manifest = instance.read()
    names = manifest.storages_of(sites)
    application.start(instance)
    for logger in ("plone.app.upgrade", "GenericSetup"):
        logging.getLogger(logger).setLevel(logging.INFO)
    results = []
    for name in names:
        chosen = [site for site in manifest.sites_in(name) if not sites or site in sites]
        results += _migrate_storage(instance, name, chosen, dry_run)
    return Outcome({"migrated": results, "dry_run": dry_run}, [_line(r, dry_run) for r in results])


def _line(result: dict[str, Any], dry_run: bool) -> str:
    if not result["changed"]:
        return f"{result['site']} is up to date."
    verb = "can be upgraded" if dry_run else "was upgraded"
    return f"{result['site']} {verb}: {', '.join(result['profiles'])}."


def _migrate_storage(
    instance: Instance, name: str, sites: list[str], dry_run: bool
) -> list[dict[str, Any]]:
    manifest = instance.read()
    folder = manifest.storages[name].folder
    with files.draft_folder(instance.storages) as draft:
        if dry_run:
            return _upgrade_copy(instance, folder, draft, sites)
        # An edit made after the copy would be lost with the original, so none is accepted.
        with storage.frozen(instance, folder):
            results = _upgrade_copy(instance, folder, draft, sites)
            if any(result["changed"] for result in results):
                new = storage.adopt_draft(instance, draft, name)
                storage.switch(instance, name, new, manifest.sites_in(name), None)
            return results


def _copy(instance: Instance, folder: str, draft: Path) -> None:
    original, database = instance.storages / folder, instance.read().databases.get(folder)
    say(f"Copying {database or original}")
    if database:
        drivers.require()
        from . import convert

        convert.download(instance, folder, draft)
        return
    with storage.blocking_packs(original) as data:
        shutil.copyfile(data, draft / "Data.fs")
        storage.copy_blobs(original / "blobs", draft / "blobs", files.link_or_copy)


def _upgrade_copy(
    instance: Instance, folder: str, draft: Path, sites: list[str]
) -> list[dict[str, Any]]:
    _copy(instance, folder, draft)
    results = []
    with closing(application.open_database(storage.SiteStorage(draft))) as db:
        for site in sites:
            try:
                with application.as_manager(db) as app:
                    results.append({"site": site, **_upgrade(application.enter_site(app, site))})
                    transaction.commit()
            except Exception as error:
                log.exception("The upgrade failed")
                raise CommandError(
                    f"{site} cannot be upgraded, and is as it was: {error}"
                ) from None
    return results


def _upgrade(site: Any) -> dict[str, Any]:
    tool, setup = site.portal_migration, site.portal_setup
    before = tool.getInstanceVersion()
    profiles = set(setup.listProfilesWithPendingUpgrades())
    if tool.needUpgrading():
        profiles.add(setup.getBaselineContextID().removeprefix("profile-"))
        tool.upgrade(swallow_errors=False)
        if tool.needUpgrading():
            raise CommandError(
                f"no steps lead from version {tool.getInstanceVersion()} "
                f"to {tool.getFileSystemVersion()}"
            )
    for profile in setup.listProfilesWithPendingUpgrades():
        setup.upgradeProfile(profile)
    after = tool.getInstanceVersion()
    return {"from": before, "to": after, "profiles": sorted(profiles), "changed": bool(profiles)}
