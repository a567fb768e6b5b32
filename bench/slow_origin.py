"""An application with a few workers, each of which takes a fixed time for a page.

Run as a script: slow_origin.py PORT WORKERS SECONDS.
`/peak` tells the most pages that it has been asked for at once.
`/including/N` is a template of N pages, and takes no time.
`/login` starts a session, which later responses confirm. `/brief/N` may be cached for a second.
"""

import asyncio
import re
import secrets
import sys
from contextlib import suppress

TEXT = "A page that took a while."
PAGE = f"<p>{TEXT}</p>\n".encode()
COOKIE = "session"


class Application:
    def __init__(self, workers: int, seconds: float) -> None:
        self._workers = asyncio.Semaphore(workers)
        self._seconds = seconds
        self._open = self._peak = 0
        self._sessions: set[str] = set()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                path = head.split()[1]
                lifetime = b"public, max-age=1" if path.startswith(b"/brief/") else b"private"
                fields = b"Cache-Control: %b\r\n%b" % (lifetime, self._session_fields(path, head))
                if path.startswith(b"/including/"):
                    numbers = range(int(path.removeprefix(b"/including/")))
                    body = b"".join(b'<esi:include src="/%d"/>' % number for number in numbers)
                    fields += b'Surrogate-Control: content="ESI/1.0"\r\n'
                else:
                    body = b"%d" % self._peak if path == b"/peak" else await self._page()
                fields += b"Content-Length: %d\r\n" % len(body)
                writer.write(b"HTTP/1.1 200 OK\r\n%b\r\n%b" % (fields, body))
        writer.close()

    def _session_fields(self, path: bytes, head: bytes) -> bytes:
        if path == b"/login":
            session = secrets.token_hex(16)
            self._sessions.add(session)
            return f"Set-Cookie: {COOKIE}={session}; Path=/\r\n".encode()
        cookie = re.search(rf"\b{COOKIE}=(\w+)", head.decode())
        is_logged_in = cookie and cookie[1] in self._sessions
        return f"Forecourt-Login: {COOKIE}\r\n".encode() if is_logged_in else b""

    async def _page(self) -> bytes:
        self._open += 1
        self._peak = max(self._peak, self._open)
        async with self._workers:
            await asyncio.sleep(self._seconds)
        self._open -= 1
        return PAGE


async def main(port: int, workers: int, seconds: float) -> None:
    server = await asyncio.start_server(
        Application(workers, seconds).serve, "127.0.0.1", port, backlog=4096
    )
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
