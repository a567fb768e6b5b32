"""Delivers purges to Forecourt without ever losing one.

A purge report is on disk before the change that it describes, and its writer keeps it locked until
it is delivered. An unlocked report means that its writer failed or died, so any process that finds
one delivers it.
"""

import fcntl
import http.client
import json
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from . import drivers, files, probe, tags
from .console import CommandError
from .instance import Instance

ANSWER_TIMEOUT = 10
# How long an edit's response waits for a server that is restarting.
REPORT_TIMEOUT = 5
RETRY_EVERY = 0.25
DRAFT_LIFETIME = 3600
MAX_KEPT = 256
MAX_TAGS = 4000
MAX_PHRASE = 200

log = logging.getLogger(__name__)


class UndeliveredError(Exception):
    """A report could not be delivered, and stays on disk."""

    pass


@dataclass
class Purge:
    """What one change purges."""

    # The tags of its whole sites. They are marked stale, unless the purge is exact.
    site: Collection[str]
    # The tags to remove.
    hard: Collection[str]
    is_exact: bool = False
    cause: str | None = None
    # Why the whole site is purged, if that is because a write was not understood.
    fallback: str | None = None

    def __post_init__(self) -> None:
        if len(self.hard) > MAX_TAGS:
            self.hard, self.fallback = self.site, "a commit changed too many items to list"

    @property
    def tags(self) -> set[str]:
        """All tags that it removes or marks stale."""
        return {*self.hard, *(() if self.is_exact else self.site)}

    @classmethod
    def of_all(cls, site: Collection[str], cause: str, fallback: str | None = None) -> "Purge":
        return cls(site, site, True, cause, fallback)

    @classmethod
    def joined(cls, purges: list["Purge"]) -> "Purge":
        site = {tag for purge in purges for tag in purge.site}
        hard = {tag for purge in purges for tag in purge.hard}
        cause = purges[0].cause if len(purges) == 1 else f"{len(purges)} earlier changes"
        fallback = next(filter(None, (purge.fallback for purge in purges)), None)
        return cls(site, hard, all(purge.is_exact for purge in purges), cause, fallback)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Purge":
        """Version 0.1 writes and reads only `site` and `hard`, which purges more but no less."""
        cause, fallback = (str(fields.get(name) or "") for name in ("cause", "fallback"))
        is_exact = fields.get("exact") is True
        return cls(list(fields["site"]), list(fields["hard"]), is_exact, cause, fallback)

    def to_json(self) -> dict[str, Any]:
        tags = {"site": sorted(self.site), "hard": sorted(self.hard)}
        return {**tags, "exact": self.is_exact, "cause": self.cause, "fallback": self.fallback}


@dataclass
class Report:
    """A locked file with a purge."""

    path: Path
    descriptor: int
    purge: Purge

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)

    def close(self) -> None:
        os.close(self.descriptor)


class Outbox:
    """The directory `var/reports`, and the delivery of the reports in it."""

    def __init__(self, instance: Instance, timeout: float = 0) -> None:
        """`timeout` is how long a writer waits for a server that does not accept."""
        self.instance = instance
        self.folder = instance.var / "reports"
        self.folder.mkdir(exist_ok=True)
        self.timeout = timeout
        control = os.environ.get("FORECOURT_CONTROL")
        self.control = Path(control).absolute() if control else None

    def write(self, purge: Purge) -> Report:
        """Records a purge on disk."""
        draft = self.folder / f"{uuid.uuid4().hex}.draft"
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            with os.fdopen(descriptor, "w", closefd=False) as file:
                json.dump(purge.to_json(), file)
            os.fsync(descriptor)
            path = draft.rename(draft.with_suffix(".json"))
            files.sync(self.folder)
        except OSError:
            os.close(descriptor)
            draft.unlink(missing_ok=True)
            raise
        return Report(path, descriptor, purge)

    def send(self, report: Report) -> None:
        """Delivers the report, or leaves it for later. The change is made, so this cannot fail."""
        try:
            with closing(report):
                self._deliver(report.purge, self.timeout)
                report.discard()
        except (UndeliveredError, OSError) as error:
            if self.control:
                log.warning("The cache will be told of this change later: %s", error)
            with suppress(OSError):
                self._condense()

    @contextmanager
    def purging(self, tags: Collection[str], cause: str) -> Iterator[None]:
        """Removes everything with these tags after the change that the block makes."""
        report = self.write(Purge.of_all(tags, cause))
        try:
            yield
        finally:
            self.send(report)

    def deliver_kept(self) -> int:
        """Delivers all abandoned reports, and returns how many there were."""
        with self._abandoned() as reports:
            if not reports:
                return 0
            self._await_commits()
            self._deliver(Purge.joined([report.purge for report in reports]), 0)
            for report in reports:
                report.discard()
            return len(reports)

    def _await_commits(self) -> None:
        """Makes sure that a dead writer's commit has ended. In ZEO it has once ZEO answers."""
        if probe.ask(self.instance) is probe.State.SILENT:
            raise UndeliveredError("ZEO does not answer")
        if databases := self.instance.read().databases_in_use():
            try:
                drivers.require()
            except CommandError as error:
                raise UndeliveredError(str(error)) from None
            from . import postgres

            if not postgres.await_commits(databases):
                raise UndeliveredError("PostgreSQL does not answer, or is still committing")

    def keep_delivering(self) -> None:
        """Starts a thread that delivers abandoned reports."""

        def retry() -> None:
            while True:
                with suppress(UndeliveredError, CommandError, OSError):
                    if count := self.deliver_kept():
                        log.info("Told the cache of %d earlier changes", count)
                time.sleep(RETRY_EVERY)

        self._remove_drafts()
        if self.control:
            threading.Thread(target=retry, name="reports", daemon=True).start()

    def _remove_drafts(self) -> None:
        """Removes old, unlocked drafts. Their writers died before changing anything."""
        for path in self.folder.glob("*.draft"):
            with suppress(OSError), path.open() as draft:
                if abs(time.time() - path.stat().st_mtime) > DRAFT_LIFETIME:
                    fcntl.flock(draft, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()

    def _condense(self) -> None:
        """Replaces too many reports with one for the whole of their sites."""
        if len(list(self.folder.iterdir())) > MAX_KEPT:
            with self._abandoned() as reports:
                if sites := {tag for report in reports for tag in report.purge.site}:
                    self.write(Purge.of_all(sites, "many earlier changes")).close()
                for report in reports:
                    report.discard()

    @contextmanager
    def _abandoned(self) -> Iterator[list[Report]]:
        with ExitStack() as stack:
            reports = []
            for path in list(self.folder.glob("*.json"))[: 2 * MAX_KEPT]:
                with suppress(FileNotFoundError, BlockingIOError):
                    descriptor = os.open(path, os.O_RDONLY)
                    stack.callback(os.close, descriptor)
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    reports.append(self._read(path, descriptor))
            yield reports

    def _read(self, path: Path, descriptor: int) -> Report:
        try:
            purge = Purge.from_json(json.loads(path.read_bytes()))
        except (ValueError, KeyError, TypeError, AttributeError):
            purge = Purge.of_all([tags.whole_instance(self.instance.read().id)], "a damaged report")
        return Report(path, descriptor, purge)

    def _deliver(self, purge: Purge, timeout: float) -> None:
        if self.control is None:
            raise UndeliveredError("FORECOURT_CONTROL is not set")
        deadline = time.monotonic() + timeout
        stale = purge.tags.difference(purge.hard)
        cause = {"Forecourt-Cause": purge.cause}
        fallback = {"Forecourt-Fallback": purge.fallback}
        while True:
            try:
                _purge(self.control, purge.hard, cause | fallback, soft=False)
                _purge(self.control, stale, cause, soft=True)
                return
            except (OSError, http.client.HTTPException) as error:
                if time.monotonic() >= deadline:
                    raise UndeliveredError(f"Forecourt cannot be reached ({error})") from None
            time.sleep(0.1)


def phrase(text: str) -> str:
    """Any text as a header's value that is short and has no comma."""
    while len(encoded := quote(text, safe=" /@+:()'", errors="backslashreplace")) > MAX_PHRASE:
        text = text[: min(len(text) - 1, MAX_PHRASE)]
    return encoded


def _purge(
    control: Path, tags: Collection[str], notes: dict[str, str | None], *, soft: bool
) -> None:
    if not tags:
        return
    order = json.dumps({"targets": [{"tag": tag} for tag in sorted(tags)], "soft": soft})
    address, folder = files.socket_address(control)
    with ExitStack() as stack:
        stack.callback(os.close, folder)
        connection = stack.enter_context(closing(http.client.HTTPConnection("forecourt")))
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(ANSWER_TIMEOUT)
        connection.sock.connect(address)
        headers = {"Content-Type": "application/json", "Connection": "close"}
        headers |= {name: phrase(text) for name, text in notes.items() if text}
        connection.request("POST", "/purge", order.encode(), headers)
        answer = stack.enter_context(connection.getresponse())
        text = answer.read(1000).decode(errors="replace")
    if answer.status != 200:
        raise UndeliveredError(f"Forecourt answered {answer.status} {text}")
