"""A WSGI response that can still be edited."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

Environ = dict[str, Any]
Headers = list[tuple[str, str]]


@dataclass
class Response:
    """A status, headers and a body, none of which has been sent yet."""

    status: str
    headers: Headers
    body: Iterable[bytes]

    @classmethod
    def empty(cls, *headers: tuple[str, str]) -> "Response":
        return cls("204 No Content", list(headers), [])

    @classmethod
    def plain(cls, status: str, text: str, kind: str = "text/plain; charset=utf-8") -> "Response":
        body = f"{text}\n".encode()
        headers = [("Content-Type", kind), ("Content-Length", str(len(body)))]
        return cls(status, [*headers, ("Cache-Control", "no-store")], [body])

    @classmethod
    def unavailable(cls, reason: str) -> "Response":
        response = cls.plain("503 Service Unavailable", reason)
        response.headers.append(("Retry-After", "5"))
        return response

    @property
    def code(self) -> int:
        return int(self.status[:3])

    def values(self, name: str) -> list[str]:
        """The values of a header, whose name is given in lower case."""
        return [value for key, value in self.headers if key.lower() == name]

    def take(self, name: str) -> list[str]:
        """Removes a header, and returns its values."""
        values = self.values(name)
        self.headers = [(key, value) for key, value in self.headers if key.lower() != name]
        return values

    def discard(self) -> None:
        """Closes the file that the body would have been read from."""
        with suppress(AttributeError):
            self.body.close()  # type: ignore[attr-defined]

    def send(self, environ: Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
        start_response(self.status, self.headers)
        if environ["REQUEST_METHOD"] == "HEAD" and isinstance(self.body, list):
            return []
        return self.body
