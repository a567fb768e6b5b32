"""Single requests, for the checks around a measurement."""

import selectors
from collections.abc import Mapping
from http.client import HTTPConnection, HTTPResponse
from typing import Self

from bench.checks import require
from bench.rig import HOST, Server


class Client:
    """One kept-alive connection."""

    def __init__(self, server: Server) -> None:
        self._name = server.name
        self._connection = HTTPConnection(HOST, server.port, timeout=30)
        self._connection.connect()
        self._socket = self._connection.sock

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def send(
        self, method: str, path: str, headers: Mapping[str, str] | None = None, status: int = 200
    ) -> HTTPResponse:
        """Sends a request, whose response must have this status."""
        # Like wrk, send no Accept-Encoding, so that both ask for the same variant.
        self._connection.putrequest(method, path, skip_accept_encoding=True)
        for name, value in (headers or {}).items():
            self._connection.putheader(name, value)
        self._connection.endheaders()
        response = self._connection.getresponse()
        require(response.status == status, f"{self._name}: {method} {path} gave {response.status}")
        return response

    def expect(self, path: str, body: bytes) -> None:
        received = self.send("GET", path).read()
        require(
            received == body,
            f"{self._name}: wrong body for {path} ({len(received)} B, expected {len(body)} B)",
        )

    def is_open(self) -> bool:
        """Whether the first connection is still there, with nothing to read."""
        if self._connection.sock is not self._socket:
            return False
        with selectors.PollSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            return not selector.select(0)
