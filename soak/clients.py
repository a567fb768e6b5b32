"""A client connection for each HTTP version. `fetch` raises unless every response is complete."""

import socket
import ssl
import time
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Protocol

import h2.connection
import h2.events
import h2.exceptions
from aioquic.h3 import events as h3_events
from aioquic.h3.connection import H3_ALPN, H3Connection
from aioquic.h3.exceptions import InvalidConnectionStateError
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.events import ConnectionTerminated, StreamReset
from hyperframe.frame import Frame, GoAwayFrame

from bench.quic import exchange_datagrams, send_datagrams

HOST = "localhost"
ADDRESS = "127.0.0.1"
TIMEOUT_SECONDS = 20
# Nothing tells a QUIC client that its server was killed.
QUIC_SILENCE_SECONDS = 5
# The last is what aioquic raises for a request after GOAWAY.
BROKEN = (OSError, HTTPException, h2.exceptions.H2Error, InvalidConnectionStateError)


@dataclass(frozen=True)
class Ports:
    plain: int
    tls: int
    root: Path


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict[str, str]

    def fields(self) -> list[tuple[bytes, bytes]]:
        start = {":method": "GET", ":scheme": "https", ":authority": HOST, ":path": self.path}
        return [(name.encode(), value.encode()) for name, value in (start | self.headers).items()]


@dataclass
class Reply:
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    is_whole: bool = False


class Connection(Protocol):
    def __init__(self, ports: Ports) -> None: ...
    def fetch(self, requests: list[Request]) -> list[Reply]: ...
    def close(self) -> None: ...


class Http1:
    def __init__(self, ports: Ports) -> None:
        self._connection = HTTPConnection(ADDRESS, ports.plain, timeout=TIMEOUT_SECONDS)

    def fetch(self, requests: list[Request]) -> list[Reply]:
        return [self._one(request) for request in requests]

    def close(self) -> None:
        self._connection.close()

    def _one(self, request: Request) -> Reply:
        self._connection.request("GET", request.path, headers={"Host": HOST} | request.headers)
        response = self._connection.getresponse()
        headers = {name.lower(): value for name, value in response.getheaders()}
        return Reply(headers | {":status": str(response.status)}, response.read(), True)


class _H2(h2.connection.H2Connection):
    """The library takes any GOAWAY for the end, but RFC 9113 has open streams finish after it."""

    last_stream: int | None = None

    def _receive_goaway_frame(
        self, frame: GoAwayFrame
    ) -> tuple[list[Frame], list[h2.events.Event]]:
        if frame.error_code:
            return super()._receive_goaway_frame(frame)
        self.last_stream = frame.last_stream_id
        return [], []


class Http2:
    def __init__(self, ports: Ports) -> None:
        context = ssl.create_default_context(cafile=ports.root)
        context.set_alpn_protocols(["h2"])
        plain = socket.create_connection((ADDRESS, ports.tls), TIMEOUT_SECONDS)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = context.wrap_socket(plain, server_hostname=HOST)
        self._h2 = _H2()
        self._h2.initiate_connection()

    def fetch(self, requests: list[Request]) -> list[Reply]:
        if self._h2.last_stream is not None:
            raise ConnectionError("the server takes no more requests on this connection")
        replies = {}
        for request in requests:
            stream = self._h2.get_next_available_stream_id()
            self._h2.send_headers(stream, request.fields(), end_stream=True)
            replies[stream] = Reply()
        while not all(reply.is_whole for reply in replies.values()):
            self._socket.sendall(self._h2.data_to_send())
            if not (data := self._socket.recv(1 << 16)):
                raise ConnectionError("the connection was closed")
            for event in self._h2.receive_data(data):
                self._take(event, replies)
        return list(replies.values())

    def close(self) -> None:
        self._socket.close()

    def _take(self, event: h2.events.Event, replies: dict[int, Reply]) -> None:
        match event:
            case h2.events.ResponseReceived(stream_id=int(stream), headers=list(headers)):
                replies[stream].headers = {_text(name): _text(value) for name, value in headers}
            case h2.events.DataReceived(stream_id=int(stream), data=bytes(data)):
                replies[stream].body += data
                self._h2.acknowledge_received_data(len(data), stream)
            case h2.events.StreamEnded(stream_id=int(stream)):
                replies[stream].is_whole = True
            case h2.events.StreamReset() | h2.events.ConnectionTerminated():
                raise ConnectionError(str(event))


class Http3:
    def __init__(self, ports: Ports) -> None:
        self._udp = socket.socket(type=socket.SOCK_DGRAM)
        self._udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        self._udp.connect((ADDRESS, ports.tls))
        settings = QuicConfiguration(
            alpn_protocols=H3_ALPN,
            server_name=HOST,
            cafile=str(ports.root),
            idle_timeout=QUIC_SILENCE_SECONDS,
        )
        self._quic = QuicConnection(configuration=settings)
        self._quic.connect(self._udp.getpeername(), time.monotonic())
        self._http = H3Connection(self._quic)

    def fetch(self, requests: list[Request]) -> list[Reply]:
        replies, deadline = {}, time.monotonic() + TIMEOUT_SECONDS
        for request in requests:
            stream = self._quic.get_next_available_stream_id()
            self._http.send_headers(stream, request.fields(), end_stream=True)
            replies[stream] = Reply()
        while not all(reply.is_whole for reply in replies.values()):
            if time.monotonic() > deadline:
                raise TimeoutError
            exchange_datagrams(self._quic, self._udp)
            while event := self._quic.next_event():
                if isinstance(event, ConnectionTerminated | StreamReset):
                    raise ConnectionError(str(event))
                for part in self._http.handle_event(event):
                    self._take(part, replies)
        return list(replies.values())

    def close(self) -> None:
        self._quic.close()
        with self._udp:
            send_datagrams(self._quic, self._udp)

    @staticmethod
    def _take(part: h3_events.H3Event, replies: dict[int, Reply]) -> None:
        if isinstance(part, h3_events.HeadersReceived):
            headers = {_text(name): _text(value) for name, value in part.headers}
            replies[part.stream_id].headers = headers
        elif isinstance(part, h3_events.DataReceived):
            replies[part.stream_id].body += part.data
        else:
            return
        replies[part.stream_id].is_whole = part.stream_ended


def _text(value: bytes | str) -> str:
    return value if isinstance(value, str) else value.decode()


PROTOCOLS: dict[str, type[Connection]] = {"HTTP/1.1": Http1, "HTTP/2": Http2, "HTTP/3": Http3}
