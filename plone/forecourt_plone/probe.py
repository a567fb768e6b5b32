"""Whether ZEO is there. It greets each new connection from its one loop, which proves it alive."""

import enum
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from . import files
from .instance import Instance

PATIENCE = 4


class State(enum.Enum):
    UP = "is running"
    ABSENT = "is not running"
    SILENT = "does not answer"


@contextmanager
def connect(instance: Instance) -> Iterator[tuple[State, socket.socket]]:
    address, folder = files.socket_address(instance.socket)
    with socket.socket(socket.AF_UNIX) as line:
        line.settimeout(PATIENCE)
        try:
            line.connect(address)
            state = State.UP if line.recv(64) else State.ABSENT
        except (TimeoutError, BlockingIOError):
            state = State.SILENT
        except OSError:
            state = State.ABSENT
        finally:
            os.close(folder)
        yield state, line


def ask(instance: Instance) -> State:
    with connect(instance) as (state, _):
        return state
