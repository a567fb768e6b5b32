"""The least that a preloader does. Its workers turn into gunicorn, so it saves nothing."""

import json
import os
import socket
import time
from pathlib import Path


def work(name, listener, output):
    for stream in (1, 2):
        os.dup2(output, stream)
    os.environ.update(FORECOURT_WORKER=name, PRELOADER=str(PRELOADER))
    os.execvp("gunicorn", ["gunicorn", "--bind", f"fd://{listener}", "app:app"])


def fork_twice(name, listener, output):
    reader, writer = os.pipe()
    if not (middle := os.fork()):
        if worker := os.fork():
            os.write(writer, str(worker).encode())
            os._exit(0)
        os.close(writer)
        # It could not be given a group after its exec.
        while os.getpgrp() != os.getpid():
            time.sleep(0.005)
        work(name, listener, output)
    os.close(writer)
    os.waitpid(middle, 0)
    with os.fdopen(reader) as pipe:
        return int(pipe.read())


PRELOADER = os.getpid()
keeper = socket.socket(fileno=3)
keeper.set_inheritable(False)
if Path("broken").exists():
    raise SystemExit("the preloader is broken")
keeper.send(b'{"ready": true}')
while (received := socket.recv_fds(keeper, 4096, 2))[0]:
    message, descriptors = received[:2]
    pid = int(Path("lie").read_text()) if Path("lie").exists() else None
    pid = pid or fork_twice(json.loads(message)["name"], *descriptors)
    if Path("stall").exists():
        Path("forked.draft").write_text(str(pid))
        Path("forked.draft").rename("forked")
        keeper.recv(1)
    keeper.send(json.dumps({"pid": pid}).encode())
    for descriptor in descriptors:
        os.close(descriptor)
