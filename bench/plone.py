"""Starts a real Plone behind Forecourt, logs in to it, and requests its pages."""

import json
import os
import signal
import socket
import subprocess
import time
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from bench import procfs
from bench.checks import require, wait_until
from bench.forecourt import report_of
from bench.rig import HOST, Rig, Server

START_SECONDS = 300
JSON = "application/json"
# What the profile puts before a path.
VIRTUAL_ROOT = f"/VirtualHostBase/http/{HOST}:80/Plone/VirtualHostRoot"

Headers = Mapping[str, str]


def install(rig: Rig) -> Path:
    """Installs Plone, and returns the instance's directory. It is kept between runs."""
    folder = rig.scratch / "plone"
    done = subprocess.run([rig.binary, "init", "plone", folder], stdout=subprocess.DEVNULL)
    require(done.returncode == 0, "forecourt init plone failed")
    return folder / "plone"


class Cluster:
    def __init__(self, rig: Rig, instance: Path, lines: str, cores: Iterable[int]) -> None:
        """`lines` are extra settings for the pool."""
        self._rig, self._instance = rig, instance
        self._folder, port = rig.folder("plone"), rig.free_port()
        (self._folder / "forecourt.toml").write_text(
            f'listen = "{HOST}:{port}"\nthreads = 1\n[[site]]\nhosts = "*"\npool = "cms"\n'
            f'[pool.cms]\nplone = "{instance}"\n{lines}\n'
        )
        self.server = rig.start("forecourt", [str(rig.binary), "run"], self._folder, port, cores)
        wait_until(self._is_ready, "Plone is not ready", START_SECONDS)

    def workers(self) -> list[int]:
        return [worker["pid"] for worker in self._worker_group("cms")["workers"]]

    def zope_pss(self) -> int:
        """The PSS of the workers and their preloader, in bytes."""
        others = {self.server.roots[0], self._status()["server_pid"]}
        others.add(self._worker_group("cms-zeo")["workers"][0]["pid"])
        pids = [pid for pid in self.server.pids() if pid not in others]
        return sum(procfs.size(Path(f"/proc/{pid}/smaps_rollup"), "Pss") for pid in pids)

    def bare_worker(self, core: int) -> Server:
        """One more worker on the same ZEO, with nothing in front of it."""
        port = self._rig.free_port()
        launcher = [str(self._rig.binary), "plone-launcher", str(self._instance), "worker"]
        command = ["sh", "-c", 'exec "$@" 3<&0', "sh", *launcher]
        with socket.create_server((HOST, port)) as listener:
            return self._rig.start("Zope", command, self._folder, port, [core], listener.fileno())

    def log_in(self, count: int) -> list[Headers]:
        """Logs in that many editors, whose sessions spread over the workers as real ones do."""
        password = (self._instance / "admin-password").read_text().strip()
        return [self._session(f"editor{number}", password) for number in range(count)]

    def _session(self, name: str, password: str) -> Headers:
        secret = b64encode(f"admin:{password}".encode()).decode()
        as_admin = {"Authorization": f"Basic {secret}", "Accept": JSON, "Content-Type": JSON}
        if send(self.server, f"/@users/{name}", as_admin)[0].status != 200:
            user = {"username": name, "email": f"{name}@example.org", "password": password}
            send(self.server, "/@users", as_admin, json.dumps({**user, "roles": ["Editor"]}))
        form = urlencode({"__ac_name": name, "__ac_password": password, "buttons.login": "1"})
        kind = {"Content-Type": "application/x-www-form-urlencoded"}
        lines = send(self.server, "/login", kind, form)[0].headers.get_all("Set-Cookie", [])
        own = [line.split(";")[0] for line in lines if line.startswith("__ac=")]
        require(bool(own), "Plone refused the login")
        return {"Cookie": own[0]}

    def _is_ready(self) -> bool:
        group = self._worker_group("cms")
        require(not group["failure"], group["failure"])
        return [worker["state"] for worker in group["workers"]] == ["ready"] * int(group["wanted"])

    def _worker_group(self, name: str) -> Any:
        return next(group for group in self._status()["crews"] if group["pool"] == name)

    def _status(self) -> Any:
        return report_of([str(self._rig.binary), "status"], self._folder)


def send(
    server: Server, path: str, headers: Headers, form: str | None = None
) -> tuple[HTTPResponse, bytes]:
    with closing(HTTPConnection(HOST, server.port, timeout=START_SECONDS)) as connection:
        usual = {"Accept": "text/html", "Host": HOST}
        connection.request("POST" if form else "GET", path, form, {**usual, **headers})
        response = connection.getresponse()
        return response, response.read()


def page(server: Server, path: str, headers: Headers) -> bytes:
    response, body = send(server, path, headers)
    require(response.status == 200, f"{server.name}: {path} gave {response.status}")
    is_logged_in = b"userrole-authenticated" in body
    require(b"<html" not in body or is_logged_in == ("Cookie" in headers), f"{path}: wrong user")
    return body


def rate(server: Server, path: str, visitors: Sequence[Headers], seconds: float) -> float:
    """Pages a second, when each visitor asks again as soon as they have an answer."""
    start = time.monotonic()

    def visit(headers: Headers) -> int:
        count = 0
        while time.monotonic() < start + seconds:
            page(server, path, headers)
            count += 1
        return count

    with ThreadPoolExecutor(len(visitors)) as pool:
        return sum(pool.map(visit, visitors)) / (time.monotonic() - start)


def kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not Path(f"/proc/{pid}").exists(), "the worker is still there")
