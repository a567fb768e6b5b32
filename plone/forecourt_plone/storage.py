"""A storage's directory, with `Data.fs` and `blobs/`, and the steps that replace one safely."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ZODB.FileStorage import FileStorage
from ZODB.TimeStamp import TimeStamp

from . import drivers, files
from .console import CommandError, say
from .instance import Instance, Storage
from .reports import Outbox
from .tags import Tags, unknown_site

COMMIT_TIMEOUT = 600
CLOCK_TOLERANCE = 600


class SiteStorage(FileStorage):  # type: ignore[misc]
    """A file storage whose packs wait for backups and copies."""

    def __init__(self, folder: Path, *, create: bool = False) -> None:
        self.folder = folder
        data = folder / "Data.fs" if create else data_file(folder)
        super().__init__(str(data), blob_dir=str(folder / "blobs"), pack_keep_old=False)

    def pack(self, *args: Any, **options: Any) -> None:
        # ZEO packs on after the command that asked has died, and Plone's control panel can ask too.
        with files.Lock(self.folder / "pack.lock") as lock:
            lock.take(math.inf)
            super().pack(*args, **options)


def data_file(folder: Path) -> Path:
    """The path of `Data.fs`, which must exist.

    ZODB would take a missing file for a new database, and delete the blobs.
    """
    data, old = folder / "Data.fs", folder / "Data.fs.old"
    if not data.exists():
        if not old.exists():
            raise CommandError(f"{data} is missing: restore a backup")
        # A pack was cut off between its two renames.
        old.rename(data)
    return data


def transaction_ending_at(data: Path, position: int) -> bytes:
    """The ID of the transaction that ends at this position.

    A transaction begins with its ID, and is followed by its length. Each has 8 bytes.
    """
    with data.open("rb") as file:
        file.seek(position - 8)
        file.seek(position - 8 - int.from_bytes(file.read(8), "big"))
        return file.read(8)


def pack_time(storage: Any, days: float) -> float:
    """The time before which a pack drops revisions."""
    now, last = time.time(), TimeStamp(storage.lastTransaction()).timeTime()
    if days == 0:
        # Transactions are never dated before an earlier one, so they can be ahead of the clock.
        return float(max(now, last + 0.001))
    if last > now + CLOCK_TOLERANCE:
        say(
            f"warning: the last transaction is dated {(last - now) / 3600:,.1f} hours ahead of "
            "this machine's clock, so recent history is kept for that much longer"
        )
    return now - days * 86400


def blob_files(blobs: Path) -> list[Path]:
    """The committed blobs and their `.layout` file, relative to their directory."""
    found = [*blobs.glob(".layout"), *blobs.rglob("*.blob")]
    return sorted(path.relative_to(blobs) for path in found)


def copy_blobs(source: Path, target: Path, copy: Callable[[Path, Path], object]) -> None:
    for path in blob_files(source):
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        copy(source / path, target / path)


@contextmanager
def blocking_packs(folder: Path) -> Iterator[Path]:
    """Yields the data file. Until the block ends, it only grows and all its blobs stay."""
    with files.Lock(folder / "pack.lock") as lock:
        lock.take(math.inf, on_wait=lambda: say("Waiting for ZEO to finish a pack"))
        yield data_file(folder)


@contextmanager
def frozen(instance: Instance, folder: str) -> Iterator[None]:
    """Waits for the commits in progress, and blocks new ones until the block ends."""
    with instance.write_lock(folder) as lock:
        if not lock.take(COMMIT_TIMEOUT):
            raise CommandError(f"a commit to {folder} did not end within {COMMIT_TIMEOUT} s")
        yield


def adopt_draft(instance: Instance, draft: Path, name: str) -> str:
    """Adopts a draft, in PostgreSQL if the storage is there, or is new and all others are."""
    manifest = instance.read()
    if not (manifest.database_of(name) if name in manifest.storages else not manifest.needs_zeo()):
        return instance.adopt(draft, name)
    drivers.require()
    from . import convert

    return instance.adopt(draft, name, convert.upload(instance, draft, name))


def switch(
    instance: Instance,
    name: str,
    folder: str,
    sites: list[str],
    source: str | None,
    *,
    is_final: bool = False,
) -> None:
    """Makes `folder` the storage's current one, and keeps the one before. Freeze that first.

    A final switch cannot be undone. What came before it is the operator's, and is never removed.
    """
    manifest = instance.read()
    old = manifest.storages.get(name)
    previous = old.folder if old and not is_final else None
    manifest.storages[name] = Storage(folder, previous, old.source if old else source)
    known = {one for each in manifest.storages.values() for one in (each.folder, each.previous)}
    unused = [manifest.databases.pop(one) for one in list(manifest.databases) if one not in known]
    kept = {site: home for site, home in manifest.sites.items() if home != name or site in sites}
    manifest.sites = kept | dict.fromkeys(sites, name)
    tags = [Tags(manifest.id, name).site, unknown_site(manifest.id)]
    with Outbox(instance).purging(tags, f"a new database for {name}"):
        instance.write(manifest)
    for database in unused:
        say(f"The database {database} is no longer used. It stays until you drop it.")
    if old and old.previous not in (None, folder) and not is_final:
        files.remove(instance.storages / str(old.previous))
