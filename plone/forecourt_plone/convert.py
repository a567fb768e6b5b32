"""The `convert` command, which moves a storage between ZEO's files and PostgreSQL.

The source is only read, and the copy is verified before any worker uses it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ZODB import DB

from . import files, histories, postgres, storage
from .console import CommandError, Outcome, UsageError, say
from .histories import CopyCounts, History, InFiles, InPostgres
from .instance import Instance
from .pg_storage import ConnectionSet


def convert(instance: Instance, sites: list[str], *, to_postgres: bool) -> Outcome:
    """Moves the storages of these sites to PostgreSQL, or back to ZEO."""
    manifest = instance.read()
    place = "PostgreSQL" if to_postgres else "ZEO"
    results, lines = [], []
    for name in manifest.storages_of(sites):
        if bool(manifest.database_of(name)) == to_postgres:
            lines.append(f"{name} is in {place} already.")
            continue
        say(f"Copying {name} to {place}")
        with postgres.as_command_errors():
            results.append(result := _convert(instance, name))
        lines.append(
            "{storage} is now in {to}. Verified {transactions:,} transactions, {records:,} records "
            "and {blobs:,} blobs.\nIt came from {from}, which is left as it was.".format(**result)
        )
        if missing := result["missing_blobs"]:
            say(f"warning: {missing} blobs of {name} were missing from the source")
    return Outcome({"converted": results}, lines)


def _convert(instance: Instance, name: str) -> dict[str, Any]:
    manifest, counts = instance.read(), CopyCounts()
    old, old_database = manifest.storages[name].folder, manifest.database_of(name)
    with files.draft_folder(instance.storages) as draft, ExitStack() as writes:
        with ExitStack() as stack:
            source = stack.enter_context(_reading(instance, old))
            target: History
            if old_database:
                database, target = None, InFiles(draft, create=True)
            else:
                database, target = stack.enter_context(_new_database(instance, name))
            last = histories.replicate(source, target, counts)
            # Editors have carried on so far. An edit after this point would be left behind.
            say("Pausing edits, to copy the latest")
            writes.enter_context(storage.frozen(instance, old))
            histories.copy(source, target, last, None)
            histories.compare(source, target, last, None, counts)
        new = instance.adopt(draft, name, database)
        storage.switch(instance, name, new, manifest.sites_in(name), None, is_final=True)
    places = {"from": old_database or instance.storages / old}
    places["to"] = database or instance.storages / new
    return {"storage": name, **{key: str(one) for key, one in places.items()}, **asdict(counts)}


@contextmanager
def _scratch(instance: Instance, purpose: str) -> Iterator[Path]:
    """A temporary directory on the storages' disk, so that blobs can be moved out of it."""
    with files.draft_folder(instance.storages, f".{purpose}") as folder:
        yield folder


@contextmanager
def _reading(instance: Instance, folder: str) -> Iterator[History]:
    if database := instance.read().databases.get(folder):
        with (
            _scratch(instance, "source") as scratch,
            closing(InPostgres(database, scratch)) as source,
        ):
            source.block_packs()
            yield source
    else:
        with storage.blocking_packs(instance.storages / folder):
            yield InFiles(instance.storages / folder)


@contextmanager
def _new_database(instance: Instance, name: str) -> Iterator[tuple[str, History]]:
    with (
        _scratch(instance, "target") as scratch,
        postgres.draft_database(instance, name) as database,
        closing(InPostgres(database, scratch, create=True)) as target,
    ):
        yield database, target
        target.flush()


def download(instance: Instance, folder: str, draft: Path) -> None:
    """Fills `draft` with a verified copy of a storage that is in PostgreSQL."""
    with postgres.as_command_errors(), _reading(instance, folder) as source:
        histories.replicate(source, InFiles(draft, create=True), CopyCounts())


def upload(instance: Instance, draft: Path, name: str) -> str:
    """Moves `draft` into a new, verified database, and returns that database's name."""
    say(f"Copying {name} to PostgreSQL")
    with postgres.as_command_errors(), _new_database(instance, name) as (database, target):
        histories.replicate(InFiles(draft), target, CopyCounts())
    files.remove(draft)
    draft.mkdir()
    return database


def check_database(instance: Instance, database: str, sites: list[str]) -> None:
    """Raises an error unless the database can replace the storage with these sites."""
    if database in instance.read().databases.values():
        raise UsageError(f"this instance uses {database} already: restore into a new database")
    with postgres.as_command_errors():
        with postgres.session(database) as cursor:
            cursor.execute("SELECT to_regclass('current_object')")
            if cursor.fetchone()[0] is None:
                raise CommandError(f"{database} holds no RelStorage with a history")
        with _scratch(instance, "source") as scratch:
            db = DB(ConnectionSet(database).storage(scratch, read_only=True))
            with closing(db), closing(db.open()) as connection:
                app = connection.root().get("Application")
                if lost := [one for one in sites if not hasattr(app, one.split("/")[0])]:
                    raise CommandError(f"{database} does not hold {', '.join(lost)}")
