"""HTTP/3 load from aioquic, since Debian's h2load has no QUIC. Every body is checked."""

import select
import socket
import time
from dataclasses import dataclass

from aioquic.h3.connection import H3_ALPN, H3Connection
from aioquic.h3.events import DataReceived, HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.events import ConnectionTerminated, StreamReset

from bench.checks import BenchError, require
from bench.origin import Pages
from bench.rig import HOST, Server
from bench.tls import Certificate

STREAMS = 32
TIMEOUT_SECONDS = 30
RECEIVE_BUFFER_BYTES = 4 << 20


@dataclass(frozen=True)
class Load:
    certificate: Certificate
    description = f"an aioquic client (one connection, {STREAMS} streams)"

    def verify(self, server: Server, pages: Pages) -> None:
        self.run(server, pages, 0)

    def run(self, server: Server, pages: Pages, seconds: int) -> int:
        with socket.socket(type=socket.SOCK_DGRAM) as udp:
            udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
            udp.connect((HOST, server.port))
            connection = _Connection(udp, pages, self.certificate)
            end = time.monotonic() + seconds
            connection.ask()
            while connection.bodies:
                require(time.monotonic() < end + TIMEOUT_SECONDS, "no answer over HTTP/3")
                connection.exchange()
                while len(connection.bodies) < STREAMS and time.monotonic() < end:
                    connection.ask()
            connection.close()
            return connection.answered


class _Connection:
    def __init__(self, udp: socket.socket, pages: Pages, certificate: Certificate) -> None:
        self._udp, self._pages = udp, pages
        settings = QuicConfiguration(
            alpn_protocols=H3_ALPN, server_name="localhost", cafile=str(certificate.chain)
        )
        self._quic = QuicConnection(configuration=settings)
        self._quic.connect(udp.getpeername(), time.monotonic())
        self._http = H3Connection(self._quic)
        # The body so far of each open request, by stream.
        self.bodies: dict[int, bytearray] = {}
        self.answered = 0

    def ask(self) -> None:
        stream = self._quic.get_next_available_stream_id()
        head = [
            (b":method", b"GET"),
            (b":scheme", b"https"),
            (b":authority", b"localhost"),
            (b":path", self._pages.path().encode()),
        ]
        self._http.send_headers(stream, head, end_stream=True)
        self.bodies[stream] = bytearray()

    def exchange(self) -> None:
        exchange_datagrams(self._quic, self._udp)
        while event := self._quic.next_event():
            if isinstance(event, ConnectionTerminated | StreamReset):
                raise BenchError(f"HTTP/3 failed: {event}")
            for part in self._http.handle_event(event):
                if isinstance(part, HeadersReceived | DataReceived):
                    self._receive(part)

    def close(self) -> None:
        self._quic.close()
        send_datagrams(self._quic, self._udp)

    def _receive(self, part: HeadersReceived | DataReceived) -> None:
        path = self._pages.path()
        if isinstance(part, HeadersReceived):
            require((b":status", b"200") in part.headers, f"{path} gave {part.headers[0]}")
        else:
            self.bodies[part.stream_id] += part.data
        if part.stream_ended:
            require(self.bodies.pop(part.stream_id) == self._pages.body, f"wrong body for {path}")
            self.answered += 1


def exchange_datagrams(quic: QuicConnection, udp: socket.socket) -> None:
    """Sends what is due, and takes in what arrives before the connection's next timer."""
    send_datagrams(quic, udp)
    wait = min(max(0, (quic.get_timer() or 0) - time.monotonic()), 1)
    peer = udp.getpeername()
    while select.select([udp], [], [], wait)[0]:
        quic.receive_datagram(udp.recv(1 << 16), peer, time.monotonic())
        wait = 0
    if (timer := quic.get_timer()) and timer <= time.monotonic():
        quic.handle_timer(time.monotonic())


def send_datagrams(quic: QuicConnection, udp: socket.socket) -> None:
    for datagram, _ in quic.datagrams_to_send(time.monotonic()):
        udp.send(datagram)
