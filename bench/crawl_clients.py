"""The clients of a crawl and of its visitors. Each has a loopback address of its own."""

import asyncio
import re
import time
from dataclasses import dataclass, field

from bench import slow_origin
from bench.rig import HOST, Server

BROWSER_FIELDS = (
    "User-Agent: Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/140.0.0.0 Safari/537.36\r\n"
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/webp,*/*;q=0.8\r\n"
    "Accept-Language: en-US,en;q=0.9\r\n"
    "Sec-Fetch-Dest: document\r\nSec-Fetch-Mode: navigate\r\nSec-Fetch-Site: none\r\n"
)
MAX_REDIRECTS = 5


@dataclass(frozen=True)
class Visit:
    seconds: float
    got_page: bool
    # When the first challenge arrived, by `time.monotonic`.
    challenged_at: float | None = None


@dataclass
class Browser:
    """Sends a browser's headers, and runs no JavaScript."""

    address: str
    # Whether it keeps cookies and follows redirects.
    is_faithful: bool = True
    # Whether it also does what a page tells a browser without JavaScript to do.
    reads_pages: bool = False
    cookies: dict[str, str] = field(default_factory=dict)

    async def visit(self, server: Server, path: str, patience: float, method: str = "GET") -> Visit:
        """Opens a page, and gives up after `patience` seconds."""
        start, challenged_at, got_page = time.monotonic(), None, False
        try:
            async with asyncio.timeout(patience):
                for _ in range(MAX_REDIRECTS):
                    head, body = await self._exchange(server, f"{method} {path}")
                    if "detail=challenged" in head:
                        challenged_at = challenged_at or time.monotonic()
                    got_page = head.startswith("HTTP/1.1 200") and body == slow_origin.PAGE
                    location = re.search(r"(?im)^location: (\S+)", head)
                    if location and self.is_faithful:
                        path = location[1]
                    elif not (self.reads_pages and b'http-equiv="refresh"' in body):
                        break
        except (TimeoutError, ConnectionResetError, asyncio.IncompleteReadError):
            pass
        return Visit(time.monotonic() - start, got_page, challenged_at)

    async def _exchange(self, server: Server, line: str) -> tuple[str, bytes]:
        pairs = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        fields = BROWSER_FIELDS + (f"Cookie: {pairs}\r\n" if pairs else "")
        source = (self.address, 0)
        reader, writer = await asyncio.open_connection(HOST, server.port, local_addr=source)
        try:
            request = f"{line} HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\n{fields}\r\n"
            writer.write(request.encode())
            head = await reader.readuntil(b"\r\n\r\n")
            # nginx closes the connection only after it has refreshed a stale copy.
            length = re.search(rb"(?im)^content-length: (\d+)", head)
            body = await (reader.readexactly(int(length[1])) if length else reader.read())
        finally:
            writer.close()
        if self.is_faithful:
            self.cookies.update(re.findall(r"(?im)^set-cookie: ([^=]+)=([^;\r]*)", head.decode()))
        return head.decode(), body


def address(group: int, number: int) -> str:
    return f"127.{group}.{number // 250}.{number % 250 + 1}"
