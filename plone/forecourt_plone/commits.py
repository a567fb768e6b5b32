"""A ZODB database that reports every commit to the cache, whichever code makes the commit."""

import logging
from contextlib import ExitStack, closing
from typing import Any

import transaction
from transaction.interfaces import TransientError
from ZODB import DB
from ZODB.mvccadapter import MVCCAdapter

from . import active_requests, changes
from .dependencies import ring
from .dependencies.connection import RecordingConnection
from .journal import Journal
from .reports import Outbox, Purge, Report
from .tags import Tags

log = logging.getLogger(__name__)


class UnwritableError(TransientError):  # type: ignore[misc]
    """The database is being replaced, so what is written to it would be lost."""


class ReportingConnection(RecordingConnection):
    """A connection that writes a purge report before each commit, and sends it afterwards."""

    _report: Report | None = None
    _held: ExitStack | None = None
    _may_be_committed = False
    _purge: Purge | None = None

    def commit(self, txn: Any) -> None:
        database: Database = self.db()
        self._held = ExitStack()
        self._may_be_committed = False
        database.hold_writable(self._held)
        if active := active_requests.current():
            active.has_written = True
        try:
            with self.unrecorded():
                purge = changes.to_purge(self, txn, database.tags)
        except TransientError:
            raise
        except Exception:
            log.exception("Purging the whole site, as it is unclear what a commit changes")
            fallback = "looking into a commit failed, as the worker's log shows"
            purge = Purge.of_all([database.tags.site], active_requests.cause(), fallback)
        self._purge = purge
        if purge:
            self._report = database.outbox.write(purge)
        super().commit(txn)

    def tpc_finish(self, txn: Any) -> None:
        self._may_be_committed = True
        try:
            super().tpc_finish(txn)
            if tid := getattr(txn.data(self), "tid", None):
                self.db().journal.write(tid, self._purge.tags if self._purge else ())
        except BaseException:
            # The server may still be committing, so a purge now could come too early. The process
            # that later finds the report waits for the commit to end.
            report, self._report = self._report, None
            if report:
                report.close()
            raise
        finally:
            self._finish()

    def tpc_abort(self, txn: Any) -> None:
        try:
            super().tpc_abort(txn)
        finally:
            self._finish()

    def _finish(self) -> None:
        held, report, self._held, self._report = self._held, self._report, None, None
        if held:
            held.close()
        if report and self._may_be_committed:
            self.db().outbox.send(report)
        elif report:
            with closing(report):
                report.discard()


class Database(DB):  # type: ignore[misc]
    """A storage's database, with its tags and the outbox for its purge reports."""

    klass = ReportingConnection

    def attach(self, outbox: Outbox, tags: Tags, folder: str) -> None:
        self.outbox = outbox
        self.tags = tags
        self.folder = folder
        self.journal = Journal(outbox.instance.var / "journal", folder)
        if isinstance(self._mvcc_storage, MVCCAdapter):
            with self._mvcc_storage._lock:
                self._mvcc_storage._instances.add(self.journal)

    def hold_writable(self, held: ExitStack) -> None:
        """Takes the storage's write lock into `held`, or raises `UnwritableError`."""
        if refusal := self.outbox.instance.hold_writable(held, self.tags.storage, self.folder):
            raise UnwritableError(refusal)

    def cacheMinimize(self) -> None:  # noqa: N802
        """Zope's control panel calls this, and it empties the caches of other threads too."""
        with ring.lock:
            super().cacheMinimize()

    def cacheFullSweep(self) -> None:  # noqa: N802
        with ring.lock:
            super().cacheFullSweep()

    def undoMultiple(self, ids: Any, txn: Any = None) -> None:  # noqa: N802
        txn = txn or transaction.get()
        super().undoMultiple(ids, txn)
        txn.join(_Undo(self))


class _Undo:
    """Joins the commit of an undo, which bypasses the connection and may change anything."""

    transaction_manager = None

    def __init__(self, database: Database) -> None:
        self.database = database
        self.held = ExitStack()

    def commit(self, _: Any) -> None:
        self.held.enter_context(self.database.outbox.purging([self.database.tags.site], "an undo"))
        self.database.hold_writable(self.held)

    def tpc_finish(self, _: Any) -> None:
        self.held.close()

    def tpc_begin(self, _: Any) -> None:
        pass

    tpc_abort = abort = tpc_finish
    tpc_vote = tpc_begin

    def sortKey(self) -> str:  # noqa: N802
        """Sorts after the storage, so that the purge follows the commit."""
        return "~~forecourt"
