"""Clients that hog connections or memory, for the `overload` section, and the bytes they send."""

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
# Only this many of the bytes that a client receives are kept and examined.
KEPT = 32_768


@dataclass(frozen=True)
class Endpoint:
    """A port, and for TLS the protocol to ask for."""

    port: int
    tls: ssl.SSLContext | None = None
    is_http2: bool = False

    @staticmethod
    def encrypted(port: int, protocol: str) -> "Endpoint":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_alpn_protocols([protocol])
        return Endpoint(port, context, protocol == "h2")


@dataclass
class GreedyClient:
    """One connection. Being refused is expected, so socket errors are ignored."""

    endpoint: Endpoint
    sock: socket.socket = field(default_factory=socket.socket)
    received: bytes = b""

    def open(self, message: bytes, *, is_slow: bool) -> None:
        if is_slow:
            # With the usual buffers, loopback would accept megabytes that nobody has read.
            self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1000)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sock.settimeout(2)
        with suppress(OSError):
            self.sock.connect((HOST, self.endpoint.port))
            if self.endpoint.tls:
                self.sock = self.endpoint.tls.wrap_socket(self.sock, do_handshake_on_connect=False)
                self.sock.do_handshake()
            self.sock.sendall(message)
        self.sock.setblocking(False)

    def send(self, message: bytes) -> None:
        with suppress(OSError):
            self.sock.send(message)

    def read(self, most: int) -> None:
        with suppress(OSError):
            while most > 0 and (piece := self.sock.recv(min(most, 1 << 18))):
                self.received += piece[: KEPT - len(self.received)]
                most -= len(piece)

    def is_closed(self) -> bool:
        poller = select.poll()
        poller.register(self.sock, select.POLLRDHUP)
        return bool(poller.poll(0))

    def was_answered(self) -> bool:
        if self.endpoint.is_http2:
            return any(kind == HEADERS and body[:1] == STATUS_200 for kind, body in self._frames())
        return self.received.startswith(b"HTTP/1.1 200")

    def was_refused(self) -> bool:
        """Whether the server sent an explicit refusal."""
        if self.endpoint.is_http2:
            return any(
                kind in (GOAWAY, RST_STREAM) or (kind == HEADERS and body[:1] != STATUS_200)
                for kind, body in self._frames()
            )
        return self.received.startswith(b"HTTP/1.1 503")

    def close(self) -> None:
        # Close with a reset, so that the port does not stay in TIME_WAIT.
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.sock.close()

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
