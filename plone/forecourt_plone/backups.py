"""The `backup` and `restore` commands.

A backup is a directory with a repozo repository, the blobs, and `backup.json`. Each backup is
complete in itself, but shares unchanged files with the previous one through hard links.
"""

import json
import re
import shlex
import shutil
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import drivers, files, repositories, storage
from .console import CommandError, Outcome, UsageError, megabytes, say
from .instance import Instance

FORMAT = 1
NAME = re.compile(r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\dZ")


@dataclass
class Backup:
    """One backup, as its `backup.json` describes it."""

    path: Path
    storage: str
    sites: list[str]
    bytes: int
    blobs: dict[str, str]
    # Backups from the first release lack the fields below.
    # The number rises with each backup. Names come from the clock, which can step back.
    number: int = 0
    # The ID of the last transaction, in hexadecimal, and the position at which it ends.
    last_transaction: str | None = None
    data_bytes: int | None = None

    @classmethod
    def read(cls, path: Path) -> "Backup":
        try:
            fields = json.loads((path / "backup.json").read_bytes())
            if (found := fields.pop("format")) != FORMAT:
                raise CommandError(f"{path} has format {found}, and this Forecourt knows {FORMAT}")
            return cls(path, **fields)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise CommandError(f"{path} is not a readable backup: {error}") from None

    def summary(self) -> dict[str, Any]:
        return {
            "storage": self.storage,
            "name": self.path.name,
            "path": str(self.path),
            "bytes": self.bytes,
            "blobs": sum(name.endswith(".blob") for name in self.blobs),
        }

    def line(self) -> str:
        return f"{self.path}: {megabytes(self.bytes)}, {self.summary()['blobs']} blobs"

    def verify(self) -> None:
        """Reads the whole backup, and raises an error if any part of it is damaged."""
        size = repositories.verify(self.path / "data")
        if self.data_bytes not in (None, size):
            raise self.lacks_last_transaction()
        self.verify_blobs(self.path / "blobs")

    def lacks_last_transaction(self) -> CommandError:
        return CommandError(
            f"{self.path} is damaged: its data does not end with {self.last_transaction}, "
            "which backup.json names as the last transaction"
        )

    def verify_blobs(self, folder: Path) -> None:
        for name, digest in self.blobs.items():
            if files.digest(folder / name) != digest:
                raise CommandError(f"{self.path} is damaged: the blob {name} is lost or changed")


def _backup_dir(instance: Instance, root: Path | None, name: str) -> Path:
    return (root.resolve() if root else instance.var / "backups") / name


def _backups_in(directory: Path) -> list[Path]:
    """The backups in a directory, oldest first. An unreadable one is sorted by its name."""
    numbered, number = [], 0
    for path in sorted(path for path in directory.glob("*") if NAME.fullmatch(path.name)):
        with suppress(CommandError):
            number = Backup.read(path).number
        numbered.append((number, path))
    return [path for _, path in sorted(numbered)]


def _next_number(earlier: list[Path]) -> int:
    for path in reversed(earlier):
        with suppress(CommandError):
            return Backup.read(path).number + 1
    return 1


def backup(
    instance: Instance, sites: list[str], root: Path | None, keep: int, *, files_only: bool
) -> Outcome:
    """Backs up each storage that is in files, and removes all but the newest `keep` backups."""
    manifest = instance.read()
    names = manifest.storages_of(sites)
    made, lines = [], []
    for name in (name for name in names if not manifest.database_of(name)):
        say(f"Backing up {name}")
        directory = _backup_dir(instance, root, name)
        directory.parent.mkdir(parents=True, exist_ok=True)
        directory.mkdir(mode=0o700, exist_ok=True)
        _claim(directory, instance.read().id)
        new = _back_up(instance, name, directory)
        pruned = [path for path in _backups_in(directory) if path != new.path][::-1][keep - 1 :]
        for path in pruned:
            # Rename it first, so that a half-deleted backup is never taken for a whole one.
            files.remove(path.rename(directory / ".draft"))
        made.append({**new.summary(), "pruned": [path.name for path in pruned]})
        lines.append(f"Made and verified {new.line()}")
    if others := {name: found for name in names if (found := manifest.database_of(name))}:
        if not files_only:
            # Fail, so that the operator does not believe that every site is backed up.
            for line in lines:
                say(line)
            raise CommandError(_how_to_dump(others))
        say(f"warning: {_how_to_dump(others)}")
    return Outcome({"backups": made}, lines)


def _how_to_dump(databases: dict[str, str]) -> str:
    settings = drivers.settings()
    dump = ["pg_dump", f"--host={settings['host']}", f"--port={settings['port']}"]
    dump += [f"--username={settings['user']}", "--format=custom"]
    lines = [f"no backup was made of {', '.join(databases)}: use PostgreSQL's own tools, such as"]
    lines += [shlex.join([*dump, f"--file={name}.dump", one]) for name, one in databases.items()]
    return "\n    ".join(lines)


def _claim(directory: Path, instance: str) -> None:
    """Marks a backup directory as this instance's, or fails if it belongs to another.

    Two instances with a site of the same name would otherwise prune each other's backups.
    """
    owner = directory / "instance"
    if not owner.exists():
        files.write(owner, instance)
    if owner.read_text() != instance:
        raise CommandError(
            f"{directory} holds another instance's backups: choose another folder, "
            f"or remove {owner} to carry them on"
        )


def _back_up(instance: Instance, name: str, directory: Path) -> Backup:
    manifest = instance.read()
    folder = instance.storages / manifest.storages[name].folder
    earlier = _backups_in(directory)
    last = earlier[-1] if earlier else None
    if last:
        # repozo names its files by the second.
        age = time.time() - last.stat().st_mtime
        time.sleep(min(1, max(0, 1 - age)))
    with files.draft_folder(directory) as draft:
        with storage.blocking_packs(folder) as data:
            size = repositories.make(data, draft / "data", last / "data" if last else None)
            last_transaction = storage.transaction_ending_at(data, size)
            blobs = _copy_blobs(folder / "blobs", draft / "blobs", last)
        fields = {
            "storage": name,
            "sites": manifest.sites_in(name),
            "number": _next_number(earlier),
            "last_transaction": last_transaction.hex(),
            "data_bytes": size,
            "bytes": size + sum((draft / "blobs" / path).stat().st_size for path in blobs),
            "blobs": blobs,
        }
        files.write(draft / "backup.json", json.dumps({"format": FORMAT, **fields}, indent=1))
        Backup.read(draft).verify()
        while (final := directory / time.strftime("%Y-%m-%dT%H-%M-%SZ", time.gmtime())).exists():
            time.sleep(0.1)
        files.publish(draft, final)
    return Backup.read(final)


def _copy_blobs(source: Path, target: Path, last: Path | None) -> dict[str, str]:
    known = {}
    with suppress(CommandError):
        known = Backup.read(last).blobs if last else {}
    digests = {}
    for path in storage.blob_files(source):
        name = str(path)
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        # A blob's name holds its transaction, so the same name means the same bytes.
        if last and name in known and files.digest(last / "blobs" / path) == known[name]:
            files.link_or_copy(last / "blobs" / path, target / path)
            digests[name] = known[name]
        elif digest := files.digest(source / path):
            # A blob that vanishes belonged to a commit that was aborted.
            with suppress(FileNotFoundError):
                shutil.copy2(source / path, target / path)
                digests[name] = digest
    return digests


def list_backups(
    instance: Instance, sites: list[str], root: Path | None, *, verify: bool
) -> Outcome:
    """Lists the backups of these sites, and optionally verifies each."""
    directories = [_backup_dir(instance, root, name) for name in instance.read().storages_of(sites)]
    found = [Backup.read(path) for directory in directories for path in _backups_in(directory)]
    if verify and not found:
        raise CommandError("there are no backups")
    for one in found if verify else []:
        one.verify()
    lines = [one.line() + (", verified" if verify else "") for one in found]
    return Outcome({"backups": [one.summary() for one in found]}, lines or ["No backups."])


def restore(instance: Instance, site: str | None, wanted: str | None, root: Path | None) -> Outcome:
    """Replaces a site's storage with a verified copy of a backup."""
    chosen = _choose(instance, site, wanted, root)
    manifest = instance.read()
    for segment in (one.split("/")[0] for one in chosen.sites):
        if manifest.storage_at(segment) not in (None, chosen.storage):
            raise CommandError(f"another storage of this instance has a site at /{segment}")
    say(f"Restoring {chosen.path}")
    with files.draft_folder(instance.storages) as draft:
        repositories.recover(chosen.path / "data", draft / "Data.fs")
        for name in chosen.blobs:
            (draft / "blobs" / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                shutil.copy2(chosen.path / "blobs" / name, draft / "blobs" / name)
        chosen.verify_blobs(draft / "blobs")
        with closing(storage.SiteStorage(draft)) as restored:
            last_transaction = restored.lastTransaction()
        if chosen.last_transaction not in (None, last_transaction.hex()):
            raise chosen.lacks_last_transaction()
        _drop_later_blobs(draft, last_transaction)
        folder = storage.adopt_draft(instance, draft, chosen.storage)
    return _put_in_place(instance, chosen.storage, folder, chosen.sites, chosen.path)


def restore_database(instance: Instance, site: str | None, database: str) -> Outcome:
    """Switches a site to a PostgreSQL database that `pg_restore` has filled."""
    drivers.require()
    from . import convert

    manifest = instance.read()
    name = manifest.only_storage(site)
    convert.check_database(instance, database, manifest.sites_in(name))
    with files.draft_folder(instance.storages) as draft:
        folder = instance.adopt(draft, name, database)
    return _put_in_place(instance, name, folder, manifest.sites_in(name), database)


def _choose(instance: Instance, site: str | None, wanted: str | None, root: Path | None) -> Backup:
    if wanted and not NAME.fullmatch(wanted):
        chosen = Backup.read(Path(wanted).resolve())
        if site and site not in chosen.sites:
            raise UsageError(f"{wanted} holds {', '.join(chosen.sites)}, not {site}")
        return chosen
    directory = _backup_dir(instance, root, instance.read().only_storage(site))
    found = [path for path in _backups_in(directory) if wanted in (None, path.name)]
    if not found:
        raise CommandError(f"there is no backup {wanted + ' ' if wanted else ''}in {directory}")
    return Backup.read(found[-1])


def _drop_later_blobs(folder: Path, last_transaction: bytes) -> None:
    """Removes blobs that were committed during the backup, which no pack would remove."""
    last = int.from_bytes(last_transaction, "big")
    for path in list(folder.glob("blobs/**/*.blob")):
        if int(path.stem, 16) > last:
            path.unlink()


def undo(instance: Instance, site: str | None) -> Outcome:
    """Switches a site back to the storage that it had before the last `restore` or `migrate`."""
    manifest = instance.read()
    name = manifest.only_storage(site)
    previous = manifest.storages[name].previous
    if previous is None or not (instance.storages / previous).exists():
        raise CommandError(f"{name} has no earlier state from a `restore` or `migrate`")
    return _put_in_place(instance, name, previous, manifest.sites_in(name), None)


def _put_in_place(
    instance: Instance, name: str, folder: str, sites: list[str], origin: Path | str | None
) -> Outcome:
    old = instance.read().storages.get(name)
    with ExitStack() as stack:
        if old:
            stack.enter_context(storage.frozen(instance, old.folder))
        storage.switch(instance, name, folder, sites, None)
    previous = old and instance.read().databases.get(
        old.folder, str(instance.storages / old.folder)
    )
    lines = [f"Restored {', '.join(sites)} from {origin or 'its earlier state'}."]
    if previous:
        lines.append(f"What it replaced is in {previous}, and `restore --undo` brings that back.")
    data = {"storage": name, "sites": sites, "backup": origin and str(origin), "previous": previous}
    return Outcome(data, lines)
