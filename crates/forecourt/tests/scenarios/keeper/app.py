"""The application of the keeper's scenarios. Files steer it, and it notes what it is asked."""

import os
import time
from pathlib import Path


def wait_while(condition):
    while condition():
        time.sleep(0.005)


def note(name, *words):
    with Path(name).open("a") as file:
        file.write(" ".join(map(str, words)) + "\n")


note("starts", os.environ["FORECOURT_WORKER"])
wait_while(Path("slow").exists)
if Path("broken").exists():
    raise RuntimeError("the application is broken")
RELEASE = Path("release").read_text()
HOARD = []


def app(environ, start_response):
    path, query = environ["PATH_INFO"], environ["QUERY_STRING"]
    # The process that the keeper knows is gunicorn's master.
    worker = os.getpgrp()
    status, lifetime, body = "200 OK", "no-store", f"{RELEASE} {worker}"
    note("requests", worker, environ["REQUEST_METHOD"], f"{path}?{query}")
    if environ["REQUEST_METHOD"] == "POST":
        body = environ["wsgi.input"].read().decode()
        time.sleep(0.003)
    if path == "/page":
        lifetime, body = "max-age=600", Path(f"page-{query}").read_text()
    elif path == "/brief":
        lifetime = "max-age=1"
    elif path == "/hold":
        wait_while(lambda: not Path(f"go-{query}").exists())
    elif path == "/stick":
        time.sleep(600)
    elif path == "/env":
        body = os.environ.get(query, "unset")
    elif path == "/say":
        print(f"\x1b[2J{'word ' * int(query)}")
    elif path == "/hoard":
        HOARD.append(b"x" * (int(query) << 20))
    elif path == "/fragile" and RELEASE == "bad":
        status = "500 Internal Server Error"
    headers = [
        ("Content-Type", "text/html"),
        ("Cache-Control", lifetime),
        ("Content-Length", str(len(body))),
    ]
    start_response(status, headers)
    return [body.encode()]
