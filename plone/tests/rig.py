"""Real instances and processes, with the tests in the place of Forecourt's keeper and server."""

import base64
import ctypes
import http.client
import json
import os
import shutil
import signal
import socket
import socketserver
import struct
import subprocess
import sys
import threading
import time
import uuid
import zlib
from contextlib import closing, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from xml.sax.saxutils import quoteattr

from forecourt_plone import files, probe
from forecourt_plone.instance import Instance

HERE = Path(__file__).resolve().parent
TIMEOUT = 180
PR_SET_CHILD_SUBREAPER = 36
# Too long for a socket's address, and full of what configuration files take for syntax.
AWKWARD = "a $HOME %(x)s #é/" + "deep" * 30


def until(condition, what):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.02)
    return result


class Control:
    """Forecourt's control socket, which records purges."""

    def __init__(self, path):
        self.path = path
        self.hard, self.soft = set(), set()
        self.causes, self.fallbacks = [], []
        self.status = 200
        self.asked = threading.Event()
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.start()

    def start(self):
        control = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = control.status if self.path == "/purge" else 404
                control.asked.set()
                control.may_answer.wait(TIMEOUT)
                if status == 200:
                    purged = control.soft if order["soft"] else control.hard
                    purged.update(target["tag"] for target in order["targets"])
                    control.causes += self.headers.get_all("Forecourt-Cause", [])
                    control.fallbacks += self.headers.get_all("Forecourt-Fallback", [])
                with suppress(OSError):
                    self.wfile.write(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n" % status)

        address, folder = files.socket_address(self.path)
        self.server = socketserver.ThreadingUnixStreamServer(address, Handler)
        os.close(folder)
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()
        self.path.unlink()

    def forget(self):
        self.hard.clear()
        self.soft.clear()
        self.causes.clear()
        self.fallbacks.clear()
        self.asked.clear()

    def fate(self, response):
        """What became of a cached copy of this response."""
        tags = set(response.headers["Surrogate-Key"].split())
        return "removed" if tags & self.hard else "stale" if tags & self.soft else "fresh"


class Home:
    """An instance's folder, and the commands that are run on it."""

    def __init__(self, root):
        self.root = root
        self.variables = {**os.environ, "PYTHONPATH": f"{HERE.parent}:{HERE / 'site_code'}"}
        self.variables.pop("FORECOURT_CONTROL", None)

    def copy_of(self, installation, with_trials=True):
        for part in ("etc", "var/storage"):
            shutil.copytree(installation / part, self.root / part)
        shutil.copy(installation / "admin-password", self.root)
        manifest = json.loads((installation / "instance.json").read_text())
        manifest["python"] = str(installation / manifest["python"])
        (self.root / "instance.json").write_text(json.dumps(manifest))
        self.share_templates(installation)
        if not with_trials:
            return self
        zcml = self.root / "etc/site.zcml"
        include = f"<include file={quoteattr(str(HERE / 'site_code/trial.zcml'))} />"
        zcml.write_text(zcml.read_text().replace("</configure>", include + "</configure>"))
        return self

    def share_templates(self, installation):
        """Compiling them anew would cost each Zope that starts several seconds."""
        own = self.root / "var/cache/foreign"
        files.remove(own)
        own.parent.mkdir(exist_ok=True)
        own.symlink_to(installation / "var/cache/1")

    @property
    def manifest(self):
        return json.loads((self.root / "instance.json").read_text())

    @property
    def password(self):
        return (self.root / "admin-password").read_text().strip()

    def storage(self, name="Plone"):
        return self.root / "var/storage" / self.manifest["storages"][name]["folder"]

    def zeo_state(self):
        return probe.ask(Instance(self.root))

    def start(self, command, *arguments, descriptor=None, **options):
        line = [sys.executable, "-m", "forecourt_plone", command, "--dir", self.root, *arguments]
        if descriptor:
            line = ["sh", "-c", 'exec "$@" 3<&0 </dev/null', "sh", *line]
        options.setdefault("stdin", descriptor or subprocess.DEVNULL)
        return subprocess.Popen(line, env=self.variables, text=True, **options)

    def run(self, *arguments, status=0):
        """Gives the command's standard output, or its standard error if it is to fail."""
        with self.start(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            try:
                output, errors = process.communicate(timeout=5 * TIMEOUT)
            finally:
                process.kill()
        assert process.returncode == status, errors
        return errors if status else output

    def ask(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def script(self, text):
        path = self.root.parent / f"{uuid.uuid4().hex}.py"
        path.write_text(text)
        return path


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.body)


class Worker:
    def __init__(self, home):
        self.home = home
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.pid = None

    def fetch(self, target, method="GET", body=None, headers=None):
        host, port = self.listener.getsockname()
        with closing(http.client.HTTPConnection(host, port, timeout=TIMEOUT)) as connection:
            connection.request(method, target, body, headers or {})
            answer = connection.getresponse()
            return Response(answer.status, answer.headers, answer.read())

    def visit(self, path, method="GET", body=None, headers=None, site="Plone"):
        target = f"/VirtualHostBase/http/example.test:80/{site}/VirtualHostRoot{path}"
        return self.fetch(target, method, body, {"Accept": "text/html", **(headers or {})})

    def login(self, password=None):
        secret = base64.b64encode(f"admin:{password or self.home.password}".encode()).decode()
        return {"Authorization": f"Basic {secret}"}

    def api(self, method, path, fields=None, site="Plone", expect=(200, 201, 204)):
        kinds = {"Accept": "application/json", "Content-Type": "application/json"}
        body = None if fields is None else json.dumps(fields)
        response = self.visit(path, method, body, {**kinds, **self.login()}, site)
        assert response.status in expect, response.text
        return response

    def add(self, parent, kind, name=None, publish=True, site="Plone", **fields):
        name = name or f"item-{uuid.uuid4().hex[:8]}"
        self.api("POST", parent or "/", {"@type": kind, "id": name, "title": name, **fields}, site)
        if publish and kind not in ("File", "Image"):
            self.api("POST", f"{parent}/{name}/@workflow/publish", site=site)
        return f"{parent}/{name}"

    def health(self):
        return self.fetch("/_forecourt/health")

    def status(self):
        return self.fetch("/_forecourt/status").json

    def end(self, how=signal.SIGTERM):
        os.killpg(self.pid, how)
        return self.wait()

    def wait(self):
        pid, self.pid = self.pid, None
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


class Cluster:
    def __init__(self, home):
        assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
        self.home = home
        self.control = Control(home.root / "control.sock")
        home.variables["FORECOURT_CONTROL"] = str(self.control.path)
        self.log = home.root / "workers.log"
        self.workers = []
        self.zeo = self.preloader = None

    def start(self, workers=2):
        self.start_zeo()
        self.start_preloader()
        return [self.fork() for _ in range(workers)]

    def start_zeo(self):
        self.zeo = self.home.start("zeo")
        until(lambda: self.home.zeo_state() is probe.State.UP, "ZEO to start")

    def start_preloader(self):
        self.line, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.line.settimeout(TIMEOUT)
        with theirs:
            self.preloader = self.home.start("preload", "--stuck-after=0.2", descriptor=theirs)
        assert json.loads(self.line.recv(4096)) == {"ready": True}

    def fork(self, worker=None):
        if worker is None:
            self.workers.append(worker := Worker(self.home))
        with self.log.open("a") as log:
            descriptors = [worker.listener.fileno(), log.fileno()]
            socket.send_fds(self.line, [b'{"name":"cms-1"}'], descriptors)
        worker.pid = json.loads(self.line.recv(4096))["pid"]
        os.setpgid(worker.pid, worker.pid)
        return worker

    def close(self):
        for worker in self.workers:
            if worker.pid:
                worker.end(signal.SIGKILL)
            worker.listener.close()
        for process in (self.preloader, self.zeo):
            if process:
                process.kill()
                process.wait()
        self.control.stop()
        self.line.close()


class Gate:
    """Holds requests inside Zope until the test lets them go."""

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(TIMEOUT)
        self.held = []

    def path(self, action="wait_for_test"):
        return f"/@@trial?do={action}&port={self.listener.getsockname()[1]}"

    def await_arrival(self):
        self.held.append(self.listener.accept()[0])

    def open(self):
        while self.held:
            self.held.pop().close()

    def close(self):
        self.open()
        self.listener.close()


def upload(data, name="data.bin", kind="application/octet-stream"):
    encoded = base64.b64encode(data).decode()
    return {"data": encoded, "encoding": "base64", "filename": name, "content-type": kind}


def picture(side=600):
    def chunk(kind, data):
        body = kind + data
        return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes(side + 1) * side))
    return upload(b"\x89PNG\r\n\x1a\n" + head + pixels + chunk(b"IEND", b""), "a.png", "image/png")


def cache(worker, control, *paths):
    responses = [worker.visit(path) for path in paths]
    control.forget()
    return responses
