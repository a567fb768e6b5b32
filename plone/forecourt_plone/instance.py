"""An instance's folder, and `instance.json`, which says what in it is current."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from . import files
from .console import CommandError, UsageError, say

FORMAT = 1


@dataclass
class Storage:
    """One database. Replacing it means naming another folder, which is a single rename."""

    folder: str
    previous: str | None = None
    source: str | None = None


@dataclass
class Manifest:
    id: str
    python: str | None = None
    sites: dict[str, str] = field(default_factory=dict)
    storages: dict[str, Storage] = field(default_factory=dict)
    addons: list[dict[str, Any]] = field(default_factory=list)
    before_add: dict[str, Any] | None = None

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
        """For commands that change a site, and so must not guess."""
        if site is None and len(self.storages) > 1:
            raise UsageError(f"name a site with --site: {', '.join(self.sites)}")
        return self.sites[self.site(site)]


class Instance:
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
            fields = json.loads(self.file.read_bytes())
            if (found := fields.pop("format")) != FORMAT:
                raise CommandError(
                    f"{self.file} has format {found}, and this Forecourt knows only {FORMAT}"
                )
            storages = {name: Storage(**one) for name, one in fields.pop("storages").items()}
            return Manifest(**fields, storages=storages)
        except (FileNotFoundError, NotADirectoryError):
            raise UsageError(f"{self.root} is not a Plone instance: `init` makes one") from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise CommandError(f"{self.file} is damaged: {error!r}") from None

    def write(self, manifest: Manifest) -> None:
        files.write(self.file, json.dumps({"format": FORMAT, **asdict(manifest)}, indent=2) + "\n")

    def python(self) -> Path:
        if (python := self.read().python) is None:
            raise CommandError("the installation was not finished: run `init` again")
        return self.root / python

    def lock(self, name: str) -> files.Lock:
        return files.Lock(self.var / f"{name}.lock")

    @contextmanager
    def maintenance(self, command: str, patience: float) -> Iterator[files.Lock]:
        """The sole right to change `instance.json`, or to copy or pack a storage."""
        with self.lock("maintenance") as lock:

            def holder() -> str:
                return os.pread(lock.descriptor, 100, 0).decode() or "another command"

            if not lock.take(patience, on_wait=lambda: say(f"Waiting for {holder()}")):
                raise CommandError(f"{holder()} is still running: try again later")
            os.ftruncate(lock.descriptor, 0)
            os.pwrite(lock.descriptor, f"`{command}` (process {os.getpid()})".encode(), 0)
            yield lock

    def adopt(self, draft: Path, storage: str) -> str:
        """Moves a finished draft to a folder of its own, and gives that folder's name."""
        stem = re.sub(r"[^A-Za-z0-9._-]", "_", storage)[:100]
        parts = (path.name.rpartition(".") for path in self.storages.iterdir())
        taken = [int(number) for name, _, number in parts if name == stem and number.isdecimal()]
        folder = f"{stem}.{max(taken, default=0) + 1}"
        files.publish(draft, self.storages / folder)
        return folder
