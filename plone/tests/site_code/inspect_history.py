"""Prints a file storage's transactions as ZODB itself reads them, and shares no code with ours."""

import hashlib
import sys

from ZODB.FileStorage import FileStorage

for txn in FileStorage(sys.argv[1], read_only=True).iterator():
    print(txn.tid.hex(), txn.status, txn.user, txn.description, txn.extension)
    # ZODB writes a new blob's record twice, and reads the second.
    for oid, data in sorted({record.oid: record.data for record in txn}.items()):
        print(" ", oid.hex(), data and hashlib.sha256(data).hexdigest())
