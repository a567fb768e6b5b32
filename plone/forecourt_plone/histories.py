"""Copies and compares storages, transaction by transaction, in files or in PostgreSQL."""

import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ZODB.blob import FilesystemHelper, is_blob_record
from ZODB.FileStorage import FileStorage
from ZODB.FileStorage.FileStorage import FileIterator
from ZODB.utils import oid_repr, p64, readable_tid_repr, u64, z64

from . import files, postgres
from .console import CommandError, say
from .pg_storage import ConnectionSet
from .storage import SiteStorage, data_file

PROGRESS_EVERY = 10

Records = dict[bytes, bytes | None]


@dataclass
class Snapshot:
    """The last transaction and the current revisions of a storage at one moment."""

    last: bytes
    # A hash of every object's ID and the ID of its current revision.
    digest: str

    @classmethod
    def of(cls, last: bytes, revisions: Iterable[tuple[bytes, bytes]]) -> "Snapshot":
        digest = hashlib.sha256()
        for oid, tid in revisions:
            digest.update(oid + tid)
        return cls(last, digest.hexdigest())


@dataclass
class CopyCounts:
    """How much of a storage has been verified."""

    transactions: int = 0
    records: int = 0
    blobs: int = 0
    missing_blobs: int = 0


class History(ABC):
    """A storage's transactions. Reading them changes nothing, and needs no ZEO server."""

    @abstractmethod
    def snapshot(self) -> Snapshot: ...

    @abstractmethod
    def blob(self, oid: bytes, tid: bytes) -> Path | None:
        """A file with a blob's bytes, which is valid until the next call. None if it is missing."""

    @abstractmethod
    def writer(self) -> Any:
        """Opens the ZODB storage, so that transactions can be restored into it."""

    @abstractmethod
    def _iterator(self) -> Any: ...

    def transactions(self, after: bytes, until: bytes | None) -> Iterator[tuple[Any, Records]]:
        """The transactions in a range, without those that a pack has emptied."""
        with closing(self._iterator()) as iterator:
            for txn in iterator:
                if until and txn.tid > until:
                    return
                if txn.tid > after:
                    # Of an object that was stored twice, the second record counts.
                    records = {one.oid: one.data for one in txn}
                    if records or txn.status != "p":
                        yield txn, records
                # What follows may be half written.
                if txn.tid == until:
                    return


class InFiles(History):
    """The history in a `Data.fs` and its blob directory."""

    def __init__(self, folder: Path, *, create: bool = False) -> None:
        if create:
            SiteStorage(folder, create=True).close()
        self.folder = folder
        self._data = str(data_file(folder))
        self._blobs = FilesystemHelper(str(folder / "blobs"))

    def snapshot(self) -> Snapshot:
        with closing(FileStorage(self._data, read_only=True)) as file:
            headers = (file._read_data_header(place, oid) for oid, place in file._index.items())
            return Snapshot.of(_last_whole(file), ((one.oid, one.tid) for one in headers))

    def blob(self, oid: bytes, tid: bytes) -> Path | None:
        path = Path(self._blobs.getBlobFilename(oid, tid))
        return path if path.exists() else None

    def writer(self) -> Any:
        return SiteStorage(self.folder)

    def _iterator(self) -> Any:
        return FileIterator(self._data)


def _last_whole(file: Any) -> bytes:
    """The ID of the last complete transaction.

    `lastTransaction` also counts one that ZEO is still writing, and that the index leaves out.
    """
    if not file._index:
        return bytes(z64)
    # A transaction begins with its id, and is followed by its length.
    file._file.seek(file._pos - 8)
    file._file.seek(file._pos - 8 - u64(file._file.read(8)))
    return bytes(file._file.read(8))


class InPostgres(History):
    """The history in a RelStorage database."""

    def __init__(self, database: str, scratch: Path, *, create: bool = False) -> None:
        self._scratch = scratch
        # `flush` waits for the disk once, instead of for each transaction.
        self._connections = ConnectionSet(database, is_durable=False)
        self._storage = self._connections.storage(scratch / "blobs", create=create)
        self._session = postgres.connect(database)
        self._session.set_session(isolation_level="REPEATABLE READ")

    def block_packs(self) -> None:
        """Takes the lock that RelStorage needs for a pack or an undo, until `close`."""
        with self._session, self._session.cursor() as cursor:
            cursor.execute("SELECT pg_try_advisory_lock(-2)")
            if not cursor.fetchone()[0]:
                say("Waiting for PostgreSQL to finish a pack")
                cursor.execute("SELECT pg_advisory_lock(-2)")

    def snapshot(self) -> Snapshot:
        with (
            self._session,
            self._session.cursor() as cursor,
            self._session.cursor("current") as rows,
        ):
            cursor.execute("SELECT max(tid) FROM transaction")
            rows.execute("SELECT zoid, tid FROM current_object ORDER BY zoid")
            return Snapshot.of(
                p64(cursor.fetchone()[0]), ((p64(oid), p64(tid)) for oid, tid in rows)
            )

    def blob(self, oid: bytes, tid: bytes) -> Path | None:
        """Reads past RelStorage's cache, so that the server's own bytes are compared."""
        path = self._scratch / "blob"
        path.unlink(missing_ok=True)
        with self._session, self._session.cursor() as cursor:
            query = "SELECT chunk FROM blob_chunk WHERE zoid = %s AND tid = %s"
            cursor.execute(query, (u64(oid), u64(tid)))
            if (row := cursor.fetchone()) is None:
                return None
            with closing(self._session.lobject(row[0], "rb")) as source, path.open("wb") as file:
                while piece := source.read(1 << 20):
                    file.write(piece)
        return path

    def writer(self) -> Any:
        return self._connections.storage(self._scratch / "blobs")

    def _iterator(self) -> Any:
        return self._storage.iterator()

    def flush(self) -> None:
        """Updates the planner's statistics. That commit also flushes all earlier ones to disk."""
        with self._session, self._session.cursor() as cursor:
            cursor.execute("ANALYZE object_state, current_object, transaction, blob_chunk")

    def close(self) -> None:
        self._session.close()
        self._storage.close()
        # A failure leaves its iterators open, and a database in use cannot be dropped.
        self._connections.abort()


def copy(source: History, target: History, after: bytes, until: bytes | None) -> None:
    """Copies the transactions in a range, with their blobs."""
    with closing(target.writer()) as storage:
        for txn, records in _with_progress("Copied", source.transactions(after, until)):
            storage.tpc_begin(txn, txn.tid, txn.status)
            for oid, data in records.items():
                if is_blob_record(data) and (blob := source.blob(oid, txn.tid)):
                    # A file storage moves the file, which then is PostgreSQL's copy.
                    storage.restoreBlob(oid, txn.tid, data, str(blob), None, txn)
                else:
                    storage.restore(oid, txn.tid, data, "", None, txn)
            storage.tpc_vote(txn)
            storage.tpc_finish(txn)


def compare(
    source: History, target: History, after: bytes, until: bytes | None, counts: CopyCounts
) -> None:
    """Reads both sides again, and compares every transaction's metadata, records and blobs."""
    pairs = zip_longest(source.transactions(after, until), target.transactions(after, None))
    for ours, theirs in _with_progress("Verified", pairs):
        txn, records = ours or theirs
        where = f"the transaction {readable_tid_repr(txn.tid)}"
        if not ours or not theirs or _head(txn) != _head(theirs[0]) or records != theirs[1]:
            raise CommandError(f"the copy differs in {where}; nothing changed")
        for oid in (oid for oid, data in records.items() if is_blob_record(data)):
            digests = [_digest(side.blob(oid, txn.tid)) for side in (source, target)]
            if digests[0] != digests[1]:
                blob = f"the blob {oid_repr(oid)}"
                raise CommandError(f"the copy differs in {blob} of {where}; nothing changed")
            counts.blobs += digests[0] is not None
            counts.missing_blobs += digests[0] is None
        counts.transactions += 1
        counts.records += len(records)


def replicate(source: History, target: History, counts: CopyCounts) -> bytes:
    """Copies and verifies all that is committed so far, and returns the last transaction's ID."""
    snapshot = source.snapshot()
    copy(source, target, z64, snapshot.last)
    compare(source, target, z64, snapshot.last, counts)
    # ZODB reads a damaged file up to the damage, and takes that for its end.
    if target.snapshot().digest != snapshot.digest:
        raise CommandError("the source is damaged: some of its objects are in no transaction")
    return snapshot.last


def _head(txn: Any) -> tuple[Any, ...]:
    return txn.tid, txn.status, txn.user, txn.description, txn.extension


def _digest(path: Path | None) -> str | None:
    return files.digest(path) if path else None


def _with_progress(verb: str, transactions: Iterable[Any]) -> Iterator[Any]:
    shown = time.monotonic()
    for count, one in enumerate(transactions, 1):
        yield one
        if time.monotonic() - shown > PROGRESS_EVERY:
            say(f"{verb} {count:,} transactions")
            shown = time.monotonic()
