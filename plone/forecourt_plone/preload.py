"""The parent of forked workers. It loads Zope once, and they share those pages of memory."""

import gc
import json
import logging
import os
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from OFS import LockItem
from zope.component.hooks import setSite

from . import worker
from .instance import Instance

MAX_MESSAGE = 4096

log = logging.getLogger(__name__)


def serve(instance: Instance, keeper: socket.socket, settings: worker.Settings) -> None:
    """Loads Zope, and then forks a worker whenever the keeper asks for one."""
    publisher = worker.load(instance)
    # A fork would hang on ZEO's connections, whose threads it lacks, and would share PostgreSQL's.
    publisher.databases.close()
    setSite(None)
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        # A thread of the closed databases may not have ended yet.
        thread.join(1)
        if thread.is_alive():
            log.warning("Forked workers will lack the thread %r: use independent ones", thread.name)
    # The collector writes to every object that it visits, which would unshare its page.
    gc.collect()
    gc.freeze()
    ready = worker.Worker(publisher, settings)
    with suppress(BrokenPipeError, ConnectionResetError):
        keeper.send(b'{"ready":true}')
        while True:
            message, descriptors, _, _ = socket.recv_fds(keeper, MAX_MESSAGE, 8)
            if not message and not descriptors:
                return
            keeper.send(json.dumps(_answer(ready, keeper, message, descriptors)).encode())


def _answer(
    ready: worker.Worker, keeper: socket.socket, message: bytes, descriptors: list[int]
) -> dict[str, Any]:
    try:
        name = str(json.loads(message)["name"])
        if len(descriptors) != 2:
            return {"error": f"a worker needs two descriptors, not {len(descriptors)}"}
        return {"pid": _spawn(lambda: _become_worker(ready, keeper, name, *descriptors))}
    except (ValueError, KeyError, TypeError):
        return {"error": 'the message is not JSON of the form {"name":"..."}'}
    except OSError as error:
        return {"error": f"cannot fork: {error}"}
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def _spawn(work: Callable[[], None]) -> int:
    """Forks twice, so that the keeper adopts the worker, and gives its process id.

    The worker stays in our process group, and so ends with us, until the keeper has taken it.
    """
    sys.stdout.flush()
    sys.stderr.flush()
    reading, writing = os.pipe()

    def middle() -> None:
        if os.fork() == 0:
            os.write(writing, str(os.getpid()).encode())
            os.close(reading)
            os.close(writing)
            work()

    with os.fdopen(reading, "rb") as answer:
        try:
            if (child := os.fork()) == 0:
                _exit_after(middle)
        finally:
            os.close(writing)
        pid = answer.read()
    os.waitpid(child, 0)
    if not pid:
        raise OSError("the worker did not come into being")
    return int(pid)


def _exit_after(work: Callable[[], None]) -> NoReturn:
    """Runs `work` and exits, since a fork must never return into its parent's loop."""
    status = 1
    try:
        work()
        status = 0
    except BaseException:
        log.exception("The worker failed")
    finally:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


def _become_worker(
    ready: worker.Worker, keeper: socket.socket, name: str, listener: int, output: int
) -> None:
    keeper.close()
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.set_inheritable(listener, False)
    with suppress(OSError):
        Path("/proc/self/comm").write_text(name, errors="replace")
    # Python reseeds only its own generator. Without this, all workers would make the same lock
    # tokens.
    LockItem._randGen.seed()
    ready.serve(socket.socket(fileno=listener))
