"""What a hit costs the server when it fills in a visitor's values, beside a stranger's hit."""

import gzip
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random
from statistics import median

from bench import wrk
from bench.checks import require, wait_until
from bench.client import Client
from bench.compare import Case, method, rounds_in_turn
from bench.day.content import SYLLABLES
from bench.forecourt import Forecourt
from bench.options import Options
from bench.origin import Origin, Pages
from bench.report import Figure, Table
from bench.rig import Rig, Server
from bench.servers import Running

TARGET = 5
NAME = "Ann Example"
TOKEN = "f48cabd2e23e1ee6835d3f571f1321ad8db37d25"
TOKENS = 10
SETTINGS = 'cache = { logged_in = "shared", bypass_cookies = ["__ac"] }'
STRANGER = {"Accept-Encoding": "gzip"}
MEMBER = {**STRANGER, "Cookie": f"__ac={Random(0).randbytes(75).hex()}"}
# A stranger's page differs only in its name, which tells whose copy was served.
GUEST = "Some Guest."
LOCATION = rf"""
    location ~ ^/personal/(\d+)/ {{
        set $size $1;
        set $name "{GUEST}";
        set $token "{TOKEN}";
        set $control "public, max-age=86400";
        set $login "";
        set $session "";
        set $values "";
        set $audience "";
        set $markers "";
        if ($cookie___ac) {{
            set $control "private, max-age=86400";
            set $login "__ac";
            set $name "{NAME}";
        }}
        if ($http_forecourt_share) {{
            set $session "class=readers, person=ann, max-age=600, about=readers";
            set $values "name={NAME.replace(" ", "%20")}, token={TOKEN}";
        }}
        if ($http_forecourt_share = session) {{
            set $audience session;
            return 204;
        }}
        if ($http_forecourt_share = page) {{
            set $audience class;
            set $name "name$request_id";
            set $token "token$request_id";
            set $markers "name=$name, token=$token";
        }}
        add_header Cache-Control $control;
        add_header Forecourt-Login $login;
        add_header Forecourt-Session $session;
        add_header Forecourt-Session-Tags $login;
        add_header Forecourt-Values $values;
        add_header Forecourt-Audience $audience;
        add_header Forecourt-Markers $markers;
        sub_filter_once off;
        sub_filter "[name]" $name;
        sub_filter "[token]" $token;
        rewrite ^ /$size break;
    }}
"""


@dataclass(frozen=True)
class PersonalPage(Pages):
    """A menu of about this size that compresses as Plone's pages do, with a name and tokens."""

    @cached_property
    def body(self) -> bytes:
        return self.source.replace(b"[name]", NAME.encode()).replace(b"[token]", TOKEN.encode())

    @cached_property
    def source(self) -> bytes:
        random, lines = Random(self.size), list[str]()
        while sum(map(len, lines)) < self.size:
            words = ["".join(random.choices(SYLLABLES, k=2)) for _ in range(10)]
            lines.append(
                f'<li class="navTreeItem visualNoMarker"><a class="state-internal nav-link" href="'
                f'http://www.example.test/company/{words[0]}">{" ".join(words)}</a></li>\n'
            )
        personal = ["<span>[name]</span>\n"] * 2 + ['<a href="?_authenticator=[token]">\n'] * TOKENS
        for line in personal:
            lines.insert(random.randrange(len(lines)), line)
        return "".join(lines).encode()


CASES = {"logged-in": Case("Hit, 55 kB in gzip", PersonalPage("personal", 55_000))}


class _Load:
    """Sends each server the headers that belong to its name."""

    description = wrk.Load.description

    def __init__(self, headers: dict[str, dict[str, str]]) -> None:
        self._headers = headers
        self.sizes: dict[str, int] = {}

    def fetch(self, server: Server, pages: Pages) -> bool:
        """Checks the page's bytes, and says whether they were a compressed hit."""
        with Client(server) as client:
            response = client.send("GET", pages.path(), self._headers[server.name])
            sent = response.read()
        is_compressed = response.getheader("Content-Encoding") == "gzip"
        body = gzip.decompress(sent) if is_compressed else sent
        name = NAME if "Cookie" in self._headers[server.name] else GUEST
        expected = pages.body.replace(NAME.encode(), name.encode())
        require(body == expected, f"{server.name}: wrong body for {pages.path()}")
        self.sizes[server.name] = len(sent)
        return is_compressed and "; hit" in response.getheader("Cache-Status", "")

    def verify(self, server: Server, pages: Pages) -> None:
        wait_until(lambda: self.fetch(server, pages), f"{server.name} gets no compressed hit", 5)

    def run(self, server: Server, pages: Pages, seconds: int) -> int:
        lines = [f"{name}: {value}" for name, value in self._headers[server.name].items()]
        size = self.sizes[server.name]
        return wrk.summary(server, pages.path(), size, seconds, lines)["requests"]


def measure(rig: Rig, options: Options, case: Case) -> Table:
    origin = Origin(rig, case.pages, locations=LOCATION)
    server = Forecourt(rig, origin.server, site=SETTINGS).server
    headers = {"Anonymous": STRANGER, "Logged in": MEMBER}
    load = _Load(headers)
    running = {name: Running(name, replace(server, name=name)) for name in headers}
    samples = rounds_in_turn(case, running, load, origin, options)
    rows = {
        name: {
            case.title: Figure(median(rounds), "µs", samples=rounds),
            "Sent": Figure(load.sizes[name], "B", 0),
        }
        for name, rounds in samples.items()
    }
    ratios = [member / stranger for stranger, member in zip(*samples.values(), strict=True)]
    rows["Ratio"] = {case.title: Figure(median(ratios), digits=2, at_most=TARGET, samples=ratios)}
    return Table("CPU per logged-in hit", method(load, options), rows)
