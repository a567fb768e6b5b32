"""The real Forecourt, set up by `init plone`, and its visitors."""

import base64
import http.client
import json
import os
import signal
import subprocess
import threading
import time
import uuid
from contextlib import closing, contextmanager
from http.cookies import SimpleCookie
from urllib.parse import urlencode

from rig import HERE, TIMEOUT, Response, until

PROGRAM = os.environ.get("FORECOURT", HERE.parents[1] / "target/debug/forecourt")
PASSWORD = "a secret for tests"
MAX_ROUNDS = 5000


class Front:
    def __init__(self, root):
        self.root = root
        self.keeper = None
        self.address = None

    def run(self, *words, status=0):
        """Gives the command's standard output, or its standard error if it is to fail."""
        done = subprocess.run(
            [PROGRAM, *words],
            cwd=self.root,
            capture_output=True,
            text=True,
            timeout=5 * TIMEOUT,
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    def ask(self, *words):
        return json.loads(self.run(*words, "--json"))

    def edit_file(self, old, new):
        path = self.root / "forecourt.toml"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, 1))

    def start(self):
        self.launch()
        self.await_workers()

    def launch(self):
        with (self.root / "log").open("a") as log:
            self.keeper = subprocess.Popen([PROGRAM, "run"], cwd=self.root, stderr=log)
        until(lambda: (self.root / "var/keeper.sock").exists(), "the keeper")
        self.address = self.ask("status")["listen"][0]

    def stop(self):
        self.keeper.terminate()
        try:
            assert self.keeper.wait(TIMEOUT) == 0
        finally:
            self.keeper.kill()

    def workers(self, pool="cms"):
        return next(one for one in self.ask("status")["crews"] if one["pool"] == pool)["workers"]

    def await_workers(self):
        def are_up():
            pool = next(one for one in self.ask("status")["pools"] if one["name"] == "cms")
            # The pool learns of an outage only by its next health check.
            states = [(worker.get("details") or {}).get("state") for worker in self.workers()]
            are_connected = all(states) and "database-down" not in states
            return are_connected and [server["state"] for server in pool["servers"]] == ["up", "up"]

        until(are_up, "both workers")

    def kill(self, pool):
        pid = self.workers(pool)[0]["pid"]
        os.kill(pid, signal.SIGKILL)
        until(lambda: all(one["pid"] != pid for one in self.workers(pool)), "its end")

    def visitor(self, host=None):
        return Visitor(self.address, host or self.address)

    def editor(self, host=None):
        editor = self.visitor(host)
        fields = {"__ac_name": "admin", "__ac_password": PASSWORD, "buttons.login": "Log in"}
        assert editor.post("/login", fields).status == 302
        return editor


class Visitor:
    def __init__(self, address, host):
        self.address, self.host = address, host
        self.cookies = {}
        self.password = PASSWORD

    def get(self, target, headers=None, method="GET", body=None):
        usual = {"Host": self.host, "Accept": "text/html"}
        if self.cookies:
            usual["Cookie"] = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        with closing(http.client.HTTPConnection(self.address, timeout=TIMEOUT)) as connection:
            connection.request(method, target, body, {**usual, **(headers or {})})
            answer = connection.getresponse()
            response = Response(answer.status, answer.headers, answer.read())
        for line in response.headers.get_all("Set-Cookie", []):
            for name, cookie in SimpleCookie(line).items():
                self.cookies[name] = cookie.coded_value
                if cookie["max-age"] == "0":
                    del self.cookies[name]
        return response

    def post(self, target, fields):
        kind = {"Content-Type": "application/x-www-form-urlencoded"}
        return self.get(target, kind, "POST", urlencode(fields))

    def cached(self, target, headers=None):
        """The response, once it comes fresh from the cache."""

        def hit():
            response = self.get(target, headers)
            return is_hit(response) and response

        return until(hit, f"{target} to be cached")

    def api(self, method, path, fields=None, expect=(200, 201, 204)):
        secret = base64.b64encode(f"admin:{self.password}".encode()).decode()
        headers = {
            "Accept": "application/json",
            "Content-Type": "application/json",
            "Authorization": f"Basic {secret}",
        }
        response = self.get(path, headers, method, None if fields is None else json.dumps(fields))
        assert response.status in expect, response.text
        return response

    def add(self, parent, kind, publish=True, **fields):
        name = f"item-{uuid.uuid4().hex[:8]}"
        self.api("POST", parent or "/", {"@type": kind, "id": name, "title": name, **fields})
        if publish and kind not in ("File", "Image"):
            self.api("POST", f"{parent}/{name}/@workflow/publish")
        return f"{parent}/{name}"


def is_hit(response):
    status = response.headers["Cache-Status"]
    return "; hit;" in status and ("detail=" not in status or "detail=new-session" in status)


@contextmanager
def load(*visits):
    """Repeats each visit on a thread of its own. Gives the statuses that each has met so far."""
    statuses, is_over = [[] for _ in visits], threading.Event()

    def repeat(visit, seen):
        while not is_over.is_set() and len(seen) < MAX_ROUNDS:
            try:
                seen.append(visit().status)
            except (OSError, http.client.HTTPException) as error:
                seen.append(repr(error))
            time.sleep(0.02)

    def flows():
        before = [len(seen) for seen in statuses]
        pairs = list(zip(statuses, before, strict=True))
        until(lambda: all(len(seen) >= count + 3 for seen, count in pairs), "more answers")

    threads = [
        threading.Thread(target=repeat, args=pair) for pair in zip(visits, statuses, strict=True)
    ]
    for thread in threads:
        thread.start()
    try:
        flows()
        yield statuses
        flows()
    finally:
        is_over.set()
        for thread in threads:
            thread.join()
