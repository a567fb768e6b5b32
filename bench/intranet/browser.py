"""A browser that runs no scripts. It keeps cookies, has a cache, and sends forms."""

import gzip
import html
import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from html.parser import HTMLParser
from http.client import HTTPConnection, HTTPMessage
from http.cookies import SimpleCookie
from urllib.parse import urlencode, urljoin, urlsplit

from bench.checks import BenchError, require
from bench.day.site import DOMAIN, TIMEOUT
from bench.rig import HOST, Server

MAX_REDIRECTS = 5
HEADERS = {"Host": DOMAIN, "Accept-Encoding": "gzip", "Accept-Language": "en"}
ACCEPT_PAGE = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"
# Patterns, since a parser would take too long for tens of thousands of pages. The site's icon is
# left out, because browsers keep it apart from their cache and seldom ask for it.
FILE_TAG = re.compile(r'<(?:script|img|link(?=[^>]* rel="(?:stylesheet|preload)")) [^>]*')
FILE_URL = re.compile(r' (?:src|href)="([^"]+)"')
MAX_AGE = re.compile(r"\bmax-age=(\d+)")
CONDITIONS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


@dataclass(frozen=True)
class Entrance:
    """Where a browser's requests go."""

    server: Server
    # What a web server would put before each path, for a Zope that has none in front of it.
    prefix: str = ""


@dataclass(frozen=True)
class Answer:
    path: str
    status: int
    headers: HTTPMessage
    # As it was sent, perhaps compressed.
    content: bytes

    @cached_property
    def text(self) -> str:
        is_compressed = self.headers.get("Content-Encoding") == "gzip"
        return (gzip.decompress(self.content) if is_compressed else self.content).decode()

    @property
    def is_hit(self) -> bool:
        return "; hit" in self.headers.get("Cache-Status", "")

    def link(self, part: str) -> str:
        """The target of the first link whose URL holds this."""
        found = re.search(f'href="([^"]*{re.escape(part)}[^"]*)"', self.text)
        if not found:
            raise BenchError(f"{self.path} has no link with {part}")
        return _target(self.path, html.unescape(found[1]))

    def files(self) -> list[str]:
        """The style sheets, scripts and images that the page names."""
        found = (FILE_URL.search(tag) for tag in FILE_TAG.findall(self.text))
        return [_target(self.path, html.unescape(url[1])) for url in found if url]


class Browser:
    def __init__(self, entrance: Entrance, cookies: Mapping[str, str] | None = None) -> None:
        self.entrance = entrance
        self.cookies = dict(cookies or {})
        # The time of the day in seconds, by which the cache's answers age.
        self.now = 0.0
        # Each answer, with the time until which it is fresh.
        self._cache: dict[str, tuple[Answer, float]] = {}

    def open(self, path: str) -> Answer:
        """Loads a page with its files."""
        return self._with_files(self.get(path))

    def get(self, path: str) -> Answer:
        """Loads a page without its files."""
        return self._follow(self._fetch(path, ACCEPT_PAGE))

    def submit(self, form: "Form", button: str) -> Answer:
        body = urlencode([*form.fields, (button, "1")])
        headers = {"Accept": ACCEPT_PAGE, "Content-Type": "application/x-www-form-urlencoded"}
        self._cache.pop(form.action, None)
        return self._with_files(self._follow(self._send(form.action, headers, body)))

    def _with_files(self, page: Answer) -> Answer:
        for path in page.files():
            status = self._fetch(path, "*/*").status
            require(status == 200, f"{path}, which {page.path} names, gave {status}")
        return page

    def _follow(self, answer: Answer) -> Answer:
        for _ in range(MAX_REDIRECTS):
            if "Location" not in answer.headers:
                return answer
            answer = self._fetch(_target(answer.path, answer.headers["Location"]), ACCEPT_PAGE)
        raise BenchError(f"{answer.path} redirects without end")

    def _fetch(self, path: str, accept: str) -> Answer:
        stored, fresh_until = self._cache.get(path, (None, 0.0))
        if stored and self.now < fresh_until:
            return replace(stored)
        known = stored.headers.items() if stored else []
        conditions = {
            condition: value
            for validator, condition in CONDITIONS.items()
            for name, value in known
            if name.lower() == validator.lower()
        }
        answer = self._send(path, {"Accept": accept, **conditions})
        if stored and answer.status == 304:
            answer = replace(stored)
        self._store(answer, keeps_body=accept == ACCEPT_PAGE)
        return answer

    def _store(self, answer: Answer, *, keeps_body: bool) -> None:
        control = ", ".join(answer.headers.get_all("Cache-Control", []))
        max_age = MAX_AGE.search(control)
        lifetime = int(max_age[1]) if max_age and "no-cache" not in control else 0
        is_of_use = lifetime or any(validator in answer.headers for validator in CONDITIONS)
        if answer.status == 200 and is_of_use and "no-store" not in control:
            copy = replace(answer, content=answer.content if keeps_body else b"")
            self._cache[answer.path] = copy, self.now + lifetime - int(answer.headers.get("Age", 0))
        else:
            self._cache.pop(answer.path, None)

    def _send(self, path: str, headers: Mapping[str, str], body: str | None = None) -> Answer:
        server, headers = self.entrance.server, {**HEADERS, **headers}
        if self.cookies:
            headers["Cookie"] = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        with closing(HTTPConnection(HOST, server.port, timeout=TIMEOUT)) as connection:
            connection.request(
                "POST" if body else "GET", self.entrance.prefix + path, body, headers
            )
            response = connection.getresponse()
            answer = Answer(path, response.status, response.headers, response.read())
        require(answer.status < 500, f"{server.name}: {path} gave {answer.status}")
        for line in answer.headers.get_all("Set-Cookie", []):
            for name, cookie in SimpleCookie(line).items():
                self.cookies[name] = cookie.coded_value
                if cookie["max-age"] == "0":
                    del self.cookies[name]
        return answer


class Form(HTMLParser):
    """The fields of the page's form that has this button, as a browser would send them."""

    def __init__(self, page: Answer, button: str) -> None:
        super().__init__()
        self.action = page.path
        self.fields: list[tuple[str, str]] = []
        self._select: str | None = None
        self._textarea: str | None = None
        forms = re.findall(r"<form\b.*?</form>", page.text, re.DOTALL)
        wanted = [form for form in forms if f'name="{button}"' in form]
        require(bool(wanted), f"{page.path} has no form with the button {button}")
        self.feed(wanted[0])

    def __getitem__(self, name: str) -> str:
        return dict(self.fields)[name]

    def __setitem__(self, name: str, value: str) -> None:
        require(name in dict(self.fields), f"the form for {self.action} has no field {name}")
        self.fields = [(each, value if each == name else old) for each, old in self.fields]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        name, value, kind = given.get("name"), given.get("value", ""), given.get("type")
        if tag == "form":
            self.action = _target(self.action, given.get("action", ""))
        elif tag == "select":
            self._select = name
        elif tag == "option" and self._select and "selected" in given:
            self.fields.append((self._select, value))
        elif tag == "textarea" and name:
            self._textarea = name
            self.fields.append((name, ""))
        elif tag == "input" and name and kind not in ("submit", "button", "file"):
            is_sent = kind not in ("checkbox", "radio") or "checked" in given
            self.fields += [(name, value)] if is_sent else []

    def handle_data(self, data: str) -> None:
        if self._textarea:
            self[self._textarea] += data

    def handle_endtag(self, tag: str) -> None:
        if tag == "textarea":
            self._textarea = None


def _target(base: str, url: str) -> str:
    """The path and query of a URL, which must be on the site."""
    parts = urlsplit(urljoin(f"http://{DOMAIN}{base}", url.replace(" ", "%20")))
    require(parts.hostname == DOMAIN, f"{base} leads away from the site, to {url}")
    return (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
