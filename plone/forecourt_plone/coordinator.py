"""The first machine's service for workers on nodes, for everything that needs this machine's disk.

Workers ask the coordinator which storages are current. While a worker commits, the coordinator
holds the storage's write lock and keeps the purge report. So a node that dies loses no purge, and
`restore`, `migrate` and `convert` stop its writes as they stop those of any other worker.

Requests and replies are lines of JSON. A connection's locks are released when it closes.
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
from .reports import REPORT_TIMEOUT, Outbox, Purge, Report

VERSION = 1
SOCKET = "nodes.sock"
MAX_MESSAGE = 1 << 20


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 1024
    outbox: Outbox


class _Handler(socketserver.StreamRequestHandler):
    server: _Server

    def handle(self) -> None:
        self.report: Report | None = None
        try:
            with ExitStack() as self.held, suppress(ConnectionError):
                while (line := self.rfile.readline(MAX_MESSAGE)).endswith(b"\n"):
                    self.wfile.write(json.dumps(self._answer(line)).encode() + b"\n")
        finally:
            # The outbox delivers the unlocked report once the database has finished the commit.
            if self.report:
                self.report.close()

    def _answer(self, line: bytes) -> dict[str, Any]:
        try:
            return {"answer": self._do(json.loads(line))}
        except (CommandError, OSError, ValueError, KeyError, TypeError) as error:
            return {"error": str(error)}

    def _do(self, message: dict[str, Any]) -> str | None:
        outbox = self.server.outbox
        if message["version"] != VERSION:
            raise CommandError("the first machine and this node need the same Forecourt")
        match message["do"], self.report:
            case "read", _:
                return outbox.instance.file.read_text()
            case "hold", _:
                storage, folder = message["storage"], message["folder"]
                return outbox.instance.hold_writable(self.held, storage, folder)
            case "write", None:
                self.report = outbox.write(Purge.from_json(message))
            case "send", Report() as report:
                self.report = None
                outbox.send(report)
            case "discard", Report() as report:
                report.discard()
            case other, _:
                raise CommandError(f"`{other}` is not expected")
        return None


def serve(instance: Instance) -> None:
    """Runs the coordinator on `var/nodes.sock` until SIGTERM."""
    path = instance.var / SOCKET
    if not instance.lock("nodes").take():
        raise CommandError(f"the coordinator for nodes already runs for {instance.root}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    path.unlink(missing_ok=True)
    coordinator = _Server(files.socket_address(path)[0], _Handler)
    coordinator.outbox = Outbox(instance, REPORT_TIMEOUT)
    coordinator.outbox.keep_delivering()
    coordinator.serve_forever()
