"""The `run` and `install` commands, which work in a live site and report every commit."""

import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import transaction
from ZODB.POSException import ConflictError

from . import application, changes, drivers, zeo
from .console import CommandError, Outcome, UsageError, say
from .databases import Databases
from .instance import Instance
from .reports import Outbox

ZEO_TIMEOUT = 30
ATTEMPTS = 3


@contextmanager
def _reachable(instance: Instance, name: str) -> Iterator[None]:
    if database := instance.read().database_of(name):
        drivers.require()
        from . import postgres

        with postgres.as_command_errors():
            postgres.connect(database).close()
        yield
    else:
        with zeo.running(instance):
            yield


@contextmanager
def _inside(instance: Instance, site_id: str) -> Iterator[tuple[Any, Any]]:
    name = instance.read().sites[site_id]
    with _reachable(instance, name):
        application.start(instance)
        with closing(Databases(instance, Outbox(instance), ZEO_TIMEOUT)) as databases:
            databases.install()
            with databases.using(name) as database, application.as_manager(database) as app:
                yield app, application.enter_site(app, site_id)


def run(instance: Instance, site_id: str | None, script: Path, arguments: list[str]) -> None:
    """Runs a Python script with `app` and `site` bound."""
    if not script.is_file():
        raise UsageError(f"there is no script {script}")
    with _inside(instance, instance.read().site(site_id)) as (app, site):
        sys.argv = [str(script), *arguments]
        sys.path.insert(0, str(script.resolve().parent))
        try:
            runpy.run_path(str(script), {"app": app, "site": site}, "__main__")
        except Exception:
            traceback.print_exc()
            raise CommandError("the script failed; what it had not committed is undone") from None
        if app._p_jar._registered_objects:
            say("warning: the script left changes without transaction.commit(); they are undone")


def install(instance: Instance, site_id: str | None, profile: str) -> Outcome:
    """Applies an add-on's profile to a site, and retries on write conflicts."""
    manifest = instance.read()
    manifest.only_storage(site_id)
    site_id = manifest.site(site_id)
    profile = profile if ":" in profile else f"{profile}:default"
    with _inside(instance, site_id) as (_, site):
        if not site.portal_setup.profileExists(profile):
            raise CommandError(f"there is no profile {profile}: `add` its package first")
        for _ in range(ATTEMPTS):
            try:
                site.portal_setup.runAllImportStepsFromProfile(f"profile-{profile}")
                changes.note_setting(f"the profile {profile}")
                transaction.commit()
                text = f"Installed {profile} in {site_id}."
                return Outcome({"site": site_id, "profile": profile}, [text])
            except ConflictError:
                transaction.abort()
    raise CommandError(f"edits in {site_id} got in the way {ATTEMPTS} times; nothing changed")
