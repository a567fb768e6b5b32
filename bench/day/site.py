"""What the replay needs from an application, and what Plone and WordPress have in common."""

import hashlib
import json
import shutil
import time
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, ClassVar

from bench import procfs
from bench.checks import require, wait_until
from bench.day.content import Change, Layout
from bench.forecourt import report_of
from bench.report import progress
from bench.rig import HOST, Rig, Server

HERE = Path(__file__).parent
DOMAIN = "www.example.test"
TIMEOUT = 300
# The application is idle when it uses less than this share of a core, and renders nothing.
IDLE_SHARE = 0.06


@dataclass(frozen=True)
class Ban:
    """The cached paths that match a regular expression, apart from those that match another."""

    pattern: str
    unless: str = "^$"


class Site(ABC):
    """A fresh copy of an application's site. It is served once, by Forecourt or by the chain."""

    title: ClassVar[str]
    layout: ClassVar[Layout]
    # How many requests the application works on at a time.
    capacity: ClassVar[int] = 4
    # An expression of VCL for the path that the application is asked for.
    backend_path: ClassVar[str] = "bereq.url"

    def __init__(self, rig: Rig, kept: Path) -> None:
        self.rig = rig
        self.folder = rig.folder("day")
        shutil.copytree(kept, self.folder, symlinks=True, dirs_exist_ok=True)
        self.render_log = self.folder / "renders.log"
        self.render_log.write_text("")
        # The application's processes, with its database, are these and their descendants.
        self.roots: list[int] = []
        # Forecourt's own processes, which are among those but do not count.
        self.excluded: set[int] = set()

    @abstractmethod
    def serve_with_forecourt(self, binary: Path) -> Server:
        """Starts Forecourt, which runs the application's workers."""

    @abstractmethod
    def serve_alone(self) -> list[Server]:
        """Starts the application with nothing of Forecourt's, and returns its HTTP servers."""

    @abstractmethod
    def make(self, change: Change, front: Server) -> None:
        """Makes a change through the front server, as an editor or a commenter would."""

    @abstractmethod
    def narrowest_bans(self, change: Change) -> list[Ban]:
        """What an operator who knows this site's templates would ban after a visible change."""

    def await_idle(self, seconds: float) -> None:
        """Waits until the application has been idle for this long."""

        def is_idle() -> bool:
            cpu, size = self.cpu_seconds(), self.render_log.stat().st_size
            time.sleep(seconds)
            has_rendered = self.render_log.stat().st_size > size
            return not has_rendered and self.cpu_seconds() - cpu < IDLE_SHARE * seconds

        wait_until(is_idle, "the application is still busy", TIMEOUT)

    def rendered(self) -> list[str]:
        return self.render_log.read_text().splitlines()

    def cpu_seconds(self) -> float:
        pids = {pid for root in self.roots for pid in procfs.family(root)}
        return sum(map(procfs.cpu_seconds_with_children, pids - self.excluded))

    def _start_forecourt(self, binary: Path, site: str, pool: str) -> Server:
        port = self.rig.free_port()
        (self.folder / "forecourt.toml").write_text(
            f'listen = "{HOST}:{port}"\nstate_dir = "state"\n'
            f'[[site]]\nhosts = "{DOMAIN}"\npool = "app"\n{site}\n[pool.app]\n{pool}\n'
        )
        command = [str(binary), "run"]
        server = self.rig.start("forecourt", command, self.folder, port, self.rig.cores)

        def status() -> Any:
            return report_of([str(binary), "status"], self.folder)

        wait_until(lambda: all(map(_is_ready, status()["crews"])), "no worker is ready", TIMEOUT)
        self.roots += server.roots
        self.excluded = {*server.roots, status()["server_pid"]}
        return server


def _is_ready(group: Any) -> bool:
    require(not group["failure"], group["failure"])
    return [worker["state"] for worker in group["workers"]] == ["ready"] * int(group["wanted"])


def keep(folder: Path, content: object, files: Iterable[Path], build: Callable[[], None]) -> Path:
    """Builds a site in a folder, unless it was built from the same content and files before."""
    text = json.dumps(content)
    sources = [text, *(file.read_text() for file in files)]
    digest = hashlib.sha256("".join(sources).encode()).hexdigest()
    stamp = folder / "built-from"
    if not stamp.exists() or stamp.read_text() != digest:
        progress(f"Building {folder}, which is kept for later runs")
        if folder.exists():
            shutil.rmtree(folder)
        folder.mkdir(parents=True)
        (folder / "content.json").write_text(text)
        build()
        stamp.write_text(digest)
    return folder


def send(
    server: Server, method: str, path: str, headers: Mapping[str, str], body: str = ""
) -> bytes:
    """Sends a request that must succeed, on a connection of its own."""
    with closing(HTTPConnection(HOST, server.port, timeout=TIMEOUT)) as connection:
        connection.request(method, path, body or None, {"Host": DOMAIN, **headers})
        response = connection.getresponse()
        answer = response.read()
    require(response.status < 400, f"{method} {path} gave {response.status}: {answer[:300]!r}")
    return answer


def call_api(server: Server, password: str, method: str, path: str, fields: object) -> Any:
    """Calls the application's REST API as `admin`."""
    secret = b64encode(f"admin:{password}".encode()).decode()
    kind = "application/json"
    headers = {"Authorization": f"Basic {secret}", "Accept": kind, "Content-Type": kind}
    return json.loads(send(server, method, path, headers, json.dumps(fields)) or "null")
