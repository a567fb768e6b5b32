"""The health check of ZEO.

It greets each new connection from its event loop, which proves it alive.
"""

import enum
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from . import files
from .instance import Instance

TIMEOUT = 4


class State(enum.Enum):
    """The result of checking a server."""

    UP = "is running"
    ABSENT = "is not running"
    SILENT = "does not answer"


@contextmanager
def connect(instance: Instance) -> Iterator[tuple[State, socket.socket]]:
    """Connects to ZEO, and yields its state and the connection."""
    address, folder = files.socket_address(instance.socket)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(TIMEOUT)
        try:
            connection.connect(address)
            state = State.UP if connection.recv(64) else State.ABSENT
        except (TimeoutError, BlockingIOError):
            state = State.SILENT
        except OSError:
            state = State.ABSENT
        finally:
            os.close(folder)
        yield state, connection


def ask(instance: Instance) -> State:
    """Checks ZEO once."""
    with connect(instance) as (state, _):
        return state
