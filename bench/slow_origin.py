"""An application with a few workers, each of which takes a fixed time for a page.

Run as a script: slow_origin.py PORT WORKERS SECONDS.
`/peak` tells the most pages that it has been asked for at once.
`/including/N` is a template of N pages, and takes no time.
"""

import asyncio
import sys
from contextlib import suppress

PAGE = b"<p>A page that took a while.</p>\n"


class Application:
    def __init__(self, workers: int, seconds: float) -> None:
        self._workers = asyncio.Semaphore(workers)
        self._seconds = seconds
        self._open = self._peak = 0

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                path = (await reader.readuntil(b"\r\n\r\n")).split()[1]
                fields = b"Cache-Control: private\r\n"
                if path.startswith(b"/including/"):
                    numbers = range(int(path.removeprefix(b"/including/")))
                    body = b"".join(b'<esi:include src="/%d"/>' % number for number in numbers)
                    fields += b'Surrogate-Control: content="ESI/1.0"\r\n'
                else:
                    body = b"%d" % self._peak if path == b"/peak" else await self._page()
                fields += b"Content-Length: %d\r\n" % len(body)
                writer.write(b"HTTP/1.1 200 OK\r\n%b\r\n%b" % (fields, body))
        writer.close()

    async def _page(self) -> bytes:
        self._open += 1
        self._peak = max(self._peak, self._open)
        async with self._workers:
            await asyncio.sleep(self._seconds)
        self._open -= 1
        return PAGE


async def main(port: int, workers: int, seconds: float) -> None:
    server = await asyncio.start_server(Application(workers, seconds).serve, "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
