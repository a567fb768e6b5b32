"""A second origin, for the requests that judge a particular fault.

It is a process of its own that is never killed or busy, so that what a probe sees is Forecourt's
doing. It serves the listening socket that it is given as its standard input.

    /probe/page/SECONDS/NAME    50 kB, fresh for that long. It begins with the time it was made.
    /probe/file/NAME            A large file, with ranges
    /probe/slow/NAME            No answer for a while
    /probe/socket, /probe/events    A WebSocket and an event stream that say nothing unasked
"""

import asyncio
import random
import re
import socket
import time
from contextlib import suppress

PAGE_BYTES = 50_000
FILE_BYTES = 30_000_000
SLOW_SECONDS = 15
# A prime, so that no block of a file can stand in for another.
PERIOD = 65_521
PIECE = 1 << 20
# The answer to the one key that our clients send, which is the example in RFC 6455.
WEBSOCKET_KEY = "dGhlIHNhbXBsZSBub25jZQ=="
WEBSOCKET_ACCEPT = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="


def file_bytes(path: str, start: int, end: int) -> bytes:
    pattern = random.Random(path).randbytes(PERIOD)
    offset, size = start % PERIOD, end - start
    return (pattern * ((offset + size) // PERIOD + 1))[offset : offset + size]


def made_at(page: bytes) -> float:
    """By the monotonic clock, which all processes share."""
    return float(page.partition(b"\n")[0])


def _head(status: str, *fields: str) -> bytes:
    return "\r\n".join([f"HTTP/1.1 {status}", *fields, "", ""]).encode()


async def _send_file(path: str, request: str, writer: asyncio.StreamWriter) -> None:
    start, end, status = 0, FILE_BYTES, "200 OK"
    fields = ["Cache-Control: max-age=3600", "Accept-Ranges: bytes", 'ETag: "1"']
    if asked := re.search(r"(?im)^range: bytes=(\d+)-(\d*)", request):
        start, end = int(asked[1]), int(asked[2] or FILE_BYTES - 1) + 1
        status = "206 Partial Content"
        fields.append(f"Content-Range: bytes {start}-{end - 1}/{FILE_BYTES}")
    writer.write(_head(status, *fields, f"Content-Length: {end - start}"))
    for at in range(start, end, PIECE):
        writer.write(file_bytes(path, at, min(at + PIECE, end)))
        await writer.drain()
        # Downloads last long enough to overlap.
        await asyncio.sleep(0.02)


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    request = (await reader.readuntil(b"\r\n\r\n")).decode()
    path = request.split()[1]
    match path.split("/")[2:]:
        case ["page", seconds, _]:
            fields = (f"Cache-Control: max-age={seconds}", f"Content-Length: {PAGE_BYTES}")
            body = f"{time.monotonic()}\n".encode().ljust(PAGE_BYTES)
            writer.write(_head("200 OK", *fields) + body)
        case ["file", _]:
            await _send_file(path, request, writer)
        case ["slow", _]:
            await asyncio.sleep(SLOW_SECONDS)
            writer.write(_head("200 OK", "Cache-Control: max-age=1", "Content-Length: 0"))
        case ["socket"]:
            upgrade = ("Connection: Upgrade", "Upgrade: websocket")
            accept = f"Sec-WebSocket-Accept: {WEBSOCKET_ACCEPT}"
            writer.write(_head("101 Switching Protocols", *upgrade, accept))
            await reader.read()
        case ["events"]:
            writer.write(_head("200 OK", "Content-Type: text/event-stream") + b": hello\n\n")
            await reader.read()
        case _:
            writer.write(_head("404 Not Found", "Content-Length: 0"))
    await writer.drain()


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError, asyncio.IncompleteReadError):
        while True:
            await _answer(reader, writer)
    writer.close()


async def _main() -> None:
    server = await asyncio.start_server(_serve, sock=socket.socket(fileno=0), backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_main())
