"""The application of the scenarios with nodes. It says which release it is, and where it runs."""

import os
import socket
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MACHINE = os.environ.get("MACHINE", "first")
RELEASE = Path("release").read_text()
# The test's own folder, of which no node has a copy.
SHARED = Path(os.environ["SHARED"])
if f"broken-on-{MACHINE}" == RELEASE:
    raise RuntimeError("the application is broken")


def control(request, body=""):
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(os.environ["FORECOURT_CONTROL"])
        head = f"{request} HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n"
        line.sendall((head + body).encode())
        return line.makefile().readline().split()[1]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        with (SHARED / "requests").open("a") as log:
            log.write(f"{MACHINE} {RELEASE} {self.path}\n")
        if self.path == "/page":
            return self.answer((SHARED / "page").read_text(), "max-age=600")
        if self.path == "/status":
            return self.answer(control("GET /status"))
        while self.path == "/hold" and not (SHARED / f"go-{MACHINE}").exists():
            time.sleep(0.005)
        status = 500 if f"fragile-on-{MACHINE}" == RELEASE and self.path == "/fragile" else 200
        return self.answer(f"{RELEASE} {MACHINE} {os.environ['FORECOURT_WORKER']}", status=status)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/edit":
            (SHARED / "page").write_text(body)
            body = control("POST /purge", '{"targets": [{"tag": "all"}]}')
        time.sleep(0.003)
        self.answer(body)

    def answer(self, text, lifetime="no-store", status=200):
        self.send_response(status)
        self.send_header("Cache-Control", lifetime)
        self.send_header("Surrogate-Key", "all")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(None, Handler, bind_and_activate=False)
server.socket = socket.socket(fileno=3)
server.serve_forever()
