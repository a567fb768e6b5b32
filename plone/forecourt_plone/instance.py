"""An instance's directory, and its manifest `instance.json`, which names the current storages."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from . import files
from .console import CommandError, UsageError, say

# Format 2 has `databases`, and is written only if there are any.
FORMATS = (1, 2)
FREEZE_TIMEOUT = 2


@dataclass
class Storage:
    """One database. Replacing it means naming another folder, which is a single rename."""

    folder: str
    previous: str | None = None
    source: str | None = None


@dataclass
class Manifest:
    """The contents of `instance.json`."""

    id: str
    python: str | None = None
    sites: dict[str, str] = field(default_factory=dict)
    storages: dict[str, Storage] = field(default_factory=dict)
    addons: list[dict[str, Any]] = field(default_factory=list)
    before_add: dict[str, Any] | None = None
    # The PostgreSQL database of each directory whose data are there. Such a directory holds only a
    # cache.
    databases: dict[str, str] = field(default_factory=dict)

    def database_of(self, storage: str) -> str | None:
        """A storage's database in PostgreSQL, or None if the storage is in ZEO."""
        return self.databases.get(self.storages[storage].folder)

    def databases_in_use(self) -> list[str]:
        return [name for name in map(self.database_of, self.storages) if name]

    def needs_zeo(self) -> bool:
        return not self.storages or not all(map(self.database_of, self.storages))

    def sites_in(self, storage: str) -> list[str]:
        return [site for site, home in self.sites.items() if home == storage]

    def storage_at(self, segment: str) -> str | None:
        """The storage that serves paths which begin with this segment."""
        homes = (home for site, home in self.sites.items() if site.split("/")[0] == segment)
        return self.sites.get(segment) or next(homes, None)

    def site(self, wanted: str | None) -> str:
        """The site of that ID, or the first."""
        if not self.sites:
            raise CommandError("this instance has no site yet: run `init` again")
        if wanted is not None and wanted not in self.sites:
            raise UsageError(f"there is no site `{wanted}`, only: {', '.join(self.sites)}")
        return wanted or next(iter(self.sites))

    def storages_of(self, sites: Sequence[str]) -> list[str]:
        """The storages of these sites, or all."""
        names = [self.sites[self.site(site)] for site in sites]
        return list(dict.fromkeys(names or self.storages))

    def only_storage(self, site: str | None) -> str:
        """The storage of the named site, or the only storage. It never guesses."""
        if site is None and len(self.storages) > 1:
            raise UsageError(f"name a site with --site: {', '.join(self.sites)}")
        return self.sites[self.site(site)]


class Instance:
    """The directory that holds a Plone's environments, configuration and data."""

    # True on a worker node, where everything but the code is on another machine.
    is_remote = False

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.file = self.root / "instance.json"
        self.environments = self.root / "env"
        self.etc = self.root / "etc"
        self.var = self.root / "var"
        self.storages = self.var / "storage"
        self.socket = self.var / "zeo.sock"

    def read(self) -> Manifest:
        try:
            return self.parse(self.file.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            raise UsageError(f"{self.root} is not a Plone instance: `init` makes one") from None

    def parse(self, text: str | bytes) -> Manifest:
        try:
            fields = json.loads(text)
            if (found := fields.pop("format")) not in FORMATS:
                raise CommandError(
                    f"{self.file} has format {found}, and this Forecourt knows only 1 and 2"
                )
            storages = {name: Storage(**one) for name, one in fields.pop("storages").items()}
            return Manifest(**fields, storages=storages)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise CommandError(f"{self.file} is damaged: {error!r}") from None

    def refresh(self) -> None:
        """Makes sure that `read` returns the current manifest. Only a node has work to do."""

    def manifest_version(self) -> object:
        """A value that changes whenever the manifest does."""
        status = self.file.stat()
        return (status.st_ino, status.st_mtime_ns, status.st_size)

    def write(self, manifest: Manifest) -> None:
        fields = {"format": 2 if manifest.databases else 1, **asdict(manifest)}
        if not manifest.databases:
            del fields["databases"]
        files.write(self.file, json.dumps(fields, indent=2) + "\n")

    def python(self) -> Path:
        """The interpreter of the current environment."""
        if (python := self.read().python) is None:
            raise CommandError("the installation was not finished: run `init` again")
        return self.root / python

    def lock(self, name: str) -> files.Lock:
        return files.Lock(self.var / f"{name}.lock")

    def write_lock(self, folder: str) -> files.Lock:
        """The lock that every commit to a storage shares, and that a freeze takes alone."""
        return self.lock(f"write-{folder}")

    def hold_writable(self, held: ExitStack, storage: str, folder: str) -> str | None:
        """Keeps a storage from being replaced during a commit, or returns why it cannot."""
        if not held.enter_context(self.write_lock(folder)).take(FREEZE_TIMEOUT, shared=True):
            return "The site is being upgraded, and takes no changes meanwhile."
        if self.read().storages[storage].folder != folder:
            return "The site has just been replaced, and this change was not saved."
        return None

    def blob_options(self, folder: str) -> dict[str, Any]:
        """The options that tell a ZEO client where the blobs are."""
        return {"blob_dir": str(self.storages / folder / "blobs"), "shared_blob_dir": True}

    @contextmanager
    def maintenance(self, command: str, timeout: float) -> Iterator[files.Lock]:
        """Takes the sole right to change `instance.json`, or to copy or pack a storage."""
        with self.lock("maintenance") as lock:

            def holder() -> str:
                return os.pread(lock.descriptor, 100, 0).decode() or "another command"

            if not lock.take(timeout, on_wait=lambda: say(f"Waiting for {holder()}")):
                raise CommandError(f"{holder()} is still running: try again later")
            os.ftruncate(lock.descriptor, 0)
            os.pwrite(lock.descriptor, f"`{command}` (process {os.getpid()})".encode(), 0)
            yield lock

    def adopt(self, draft: Path, storage: str, database: str | None = None) -> str:
        """Moves a finished draft to a directory of its own, and returns that directory's name."""
        stem = re.sub(r"[^A-Za-z0-9._-]", "_", storage)[:100]
        manifest = self.read()
        folders = [*(path.name for path in self.storages.iterdir()), *manifest.databases]
        parts = (folder.rpartition(".") for folder in folders)
        taken = [int(number) for name, _, number in parts if name == stem and number.isdecimal()]
        folder = f"{stem}.{max(taken, default=0) + 1}"
        files.publish(draft, self.storages / folder)
        if database:
            manifest.databases[folder] = database
            self.write(manifest)
        return folder
