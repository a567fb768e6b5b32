"""What an open dashboard, `forecourt log` and Prometheus ask of a server while it is measured."""

import json
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPResponse
from pathlib import Path

from bench.checks import require

CALLS = ("/status", "/history?step=1", "/sites", "/findings", "/metrics")
REMARK = "Each second, ours is asked for its metrics, its findings and its latest requests."


@contextmanager
def watching(control_socket: Path) -> Iterator[None]:
    """A call that fails is raised at the end, since the figures would then be too good."""
    done = threading.Event()

    def watch() -> None:
        after = ""
        while not done.wait(1):
            for path in CALLS:
                _call(control_socket, path)
            after = json.loads(_call(control_socket, f"/requests?after={after}"))["next"]

    with ThreadPoolExecutor(1) as threads:
        watcher = threads.submit(watch)
        try:
            yield
        finally:
            done.set()
        watcher.result()


def _call(control_socket: Path, path: str) -> bytes:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(30)
        connection.connect(str(control_socket))
        connection.sendall(f"GET {path} HTTP/1.1\r\nHost: forecourt\r\n\r\n".encode())
        response = HTTPResponse(connection)
        response.begin()
        require(response.status == 200, f"{path} gave {response.status}")
        return response.read()
