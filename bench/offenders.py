"""Clients that take more than their share of the server under test, and what they got for it."""

import select
import socket
import ssl
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from bench.rig import HOST

HEADERS, RST_STREAM, SETTINGS, GOAWAY, CONTINUATION = 1, 3, 4, 7, 9
END_STREAM, END_HEADERS = 1, 4
CANCEL = 8
INITIAL_WINDOW_SIZE = 4
STATUS_200 = b"\x88"
MAX_FRAME = 16_384
# Of what a client received, only this much is looked at.
KEPT = 32_768


@dataclass(frozen=True)
class Door:
    """A port, and for TLS the protocol to ask for."""

    port: int
    tls: ssl.SSLContext | None = None
    is_http2: bool = False

    @staticmethod
    def encrypted(port: int, protocol: str) -> "Door":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_alpn_protocols([protocol])
        return Door(port, context, protocol == "h2")


@dataclass
class Offender:
    """One connection. Being refused is expected, so nothing here fails for it."""

    door: Door
    link: socket.socket = field(default_factory=socket.socket)
    received: bytes = b""

    def open(self, message: bytes, *, is_narrow: bool) -> None:
        if is_narrow:
            # Over loopback the kernel would take megabytes off the server's hands.
            self.link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            self.link.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1000)
        self.link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.link.settimeout(2)
        with suppress(OSError):
            self.link.connect((HOST, self.door.port))
            if self.door.tls:
                self.link = self.door.tls.wrap_socket(self.link, do_handshake_on_connect=False)
                self.link.do_handshake()
            self.link.sendall(message)
        self.link.setblocking(False)

    def send(self, message: bytes) -> None:
        with suppress(OSError):
            self.link.send(message)

    def read(self, most: int) -> None:
        with suppress(OSError):
            while most > 0 and (piece := self.link.recv(min(most, 1 << 18))):
                self.received += piece[: KEPT - len(self.received)]
                most -= len(piece)

    def is_closed(self) -> bool:
        poller = select.poll()
        poller.register(self.link, select.POLLRDHUP)
        return bool(poller.poll(0))

    def was_answered(self) -> bool:
        if self.door.is_http2:
            return any(kind == HEADERS and body[:1] == STATUS_200 for kind, body in self._frames())
        return self.received.startswith(b"HTTP/1.1 200")

    def was_told(self) -> bool:
        """Whether the server said that it refuses."""
        if self.door.is_http2:
            return any(
                kind in (GOAWAY, RST_STREAM) or (kind == HEADERS and body[:1] != STATUS_200)
                for kind, body in self._frames()
            )
        return self.received.startswith(b"HTTP/1.1 503")

    def close(self) -> None:
        # A reset leaves no port waiting for a minute.
        self.link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.link.close()

    def _frames(self) -> Iterator[tuple[int, bytes]]:
        at = 0
        while at + 9 <= len(self.received):
            end = at + 9 + int.from_bytes(self.received[at : at + 3])
            yield self.received[at + 3], self.received[at + 9 : end]
            at = end


def head(path: str, fields: str = "", method: str = "GET") -> bytes:
    return f"{method} {path} HTTP/1.1\r\nHost: {HOST}\r\n{fields}\r\n".encode()


def frame(kind: int, flags: int, stream: int, body: bytes = b"") -> bytes:
    return len(body).to_bytes(3) + struct.pack("!BBI", kind, flags, stream) + body


def preface(window: int = 65_535) -> bytes:
    settings = frame(SETTINGS, 0, 0, struct.pack("!HI", INITIAL_WINDOW_SIZE, window))
    return b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings


def request(number: int, path: str) -> bytes:
    """A GET on the connection's stream of this number, from 0."""
    return frame(HEADERS, END_STREAM | END_HEADERS, 2 * number + 1, _get(path))


def cancelled(number: int, path: str) -> bytes:
    return request(number, path) + frame(RST_STREAM, 0, 2 * number + 1, CANCEL.to_bytes(4))


def unfinished_request(path: str) -> bytes:
    """Nearly the longest head that is allowed, without its end."""
    fields = (b"\x00\x01x\x7e" + b"x" * 126) * 125
    more = frame(CONTINUATION, 0, 1, fields)
    return frame(HEADERS, END_STREAM, 1, _get(path) + fields) + more + more


def unfinished_hello() -> bytes:
    """Three full TLS records and most of a fourth, of a ClientHello that claims to be longer."""
    hello = b"\x01" + (65_000).to_bytes(3) + bytes(60_000)
    parts = (hello[at : at + MAX_FRAME] for at in range(0, len(hello), MAX_FRAME))
    return b"".join(b"\x16\x03\x01" + len(part).to_bytes(2) + part for part in parts)


def _get(path: str) -> bytes:
    """In HPACK: GET and https from the static table, and then the path and the authority."""
    texts = ((4, path), (1, HOST))
    return b"\x82\x87" + b"".join(bytes([name, len(text)]) + text.encode() for name, text in texts)
