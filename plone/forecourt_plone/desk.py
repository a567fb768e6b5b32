"""The first machine's desk for workers on nodes. It does for them what takes this machine's disk.

They ask it which storages are current. While one commits, it holds the storage's write lock, and
keeps the report of what is to be purged. So a node that dies loses no purge, and `restore`,
`migrate` and `convert` stop its writes as they do any other worker's.

Questions and answers are lines of JSON. What a connection holds ends with it.
"""

import json
import signal
import socketserver
import sys
from contextlib import ExitStack, suppress
from typing import Any

from . import files
from .console import CommandError
from .instance import Instance
from .reports import REPORT_PATIENCE, Outbox, Report

VERSION = 1
SOCKET = "nodes.sock"
MAX_QUESTION = 1 << 20


class _Desk(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 1024
    outbox: Outbox


class _Visit(socketserver.StreamRequestHandler):
    server: _Desk

    def handle(self) -> None:
        self.report: Report | None = None
        try:
            with ExitStack() as self.held, suppress(ConnectionError):
                while (line := self.rfile.readline(MAX_QUESTION)).endswith(b"\n"):
                    self.wfile.write(json.dumps(self._answer(line)).encode() + b"\n")
        finally:
            # Whoever finds it delivers it, once the database has finished with the commit.
            if self.report:
                self.report.close()

    def _answer(self, line: bytes) -> dict[str, Any]:
        try:
            return {"answer": self._do(json.loads(line))}
        except (CommandError, OSError, ValueError, KeyError, TypeError) as error:
            return {"error": str(error)}

    def _do(self, question: dict[str, Any]) -> str | None:
        outbox = self.server.outbox
        if question["version"] != VERSION:
            raise CommandError("the first machine and this node need the same Forecourt")
        match question["do"], self.report:
            case "read", _:
                return outbox.instance.file.read_text()
            case "hold", _:
                storage, folder = question["storage"], question["folder"]
                return outbox.instance.hold_writable(self.held, storage, folder)
            case "write", None:
                self.report = outbox.write(question["site"], question["hard"])
            case "send", Report() as report:
                self.report = None
                outbox.send(report)
            case "discard", Report() as report:
                report.discard()
            case other, _:
                raise CommandError(f"`{other}` is not expected")
        return None


def serve(instance: Instance) -> None:
    path = instance.var / SOCKET
    if not instance.lock("nodes").take():
        raise CommandError(f"the desk for nodes already runs for {instance.root}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    path.unlink(missing_ok=True)
    desk = _Desk(files.socket_address(path)[0], _Visit)
    desk.outbox = Outbox(instance, REPORT_PATIENCE)
    desk.outbox.keep_delivering()
    desk.serve_forever()
