"""Connections to the PostgreSQL server, its health check, and the creation of databases."""

import os
import re
import secrets
import select
import socket
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg2
from psycopg2 import extensions, sql
from psycopg2.errors import InsufficientPrivilege

from . import drivers, files, prepare
from .console import CommandError
from .instance import Instance
from .probe import TIMEOUT, State

# From its vote to its end, a commit locks its objects by their ids. A pack's lock is negative.
COMMITS = """
SELECT DISTINCT virtualtransaction FROM pg_locks JOIN pg_database ON pg_database.oid = database
WHERE locktype = 'advisory' AND classid::bigint < 2147483648 AND datname = ANY(%s)
"""


class AbortableConnection(extensions.connection):  # type: ignore[misc]
    """A connection that another thread can abort, even while it waits for an answer."""

    def __init__(self, dsn: str) -> None:
        super().__init__(dsn)
        self._socket = socket.socket(fileno=os.dup(self.fileno()))

    def abort(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        super().close()
        self._socket.close()


def _parameters(database: str | None) -> dict[str, Any]:
    settings = drivers.settings()
    # The file is read each time, so that a new password needs no restart and no object holds it.
    file = settings.get("password_file")
    return {
        "host": settings["host"],
        "port": settings["port"],
        "user": settings["user"],
        "password": prepare.read_password(Path(file)) if file else None,
        "dbname": database or settings.get("database", "postgres"),
        "sslmode": settings.get("sslmode"),
        "sslrootcert": settings.get("ca"),
        "application_name": "forecourt",
        "connect_timeout": TIMEOUT,
        # Nothing watches the server for a command, so the kernel must notice when it has gone.
        "keepalives_idle": 30,
        "keepalives_interval": 10,
        "keepalives_count": 3,
    }


def connect(database: str | None = None) -> Any:
    """Connects to a database, or by default to the one in the pool's settings."""
    return psycopg2.connect(connection_factory=AbortableConnection, **_parameters(database))


@contextmanager
def session(database: str | None = None) -> Iterator[Any]:
    """Yields a cursor in autocommit mode."""
    with closing(connect(database)) as connection:
        connection.autocommit = True
        yield connection.cursor()


def is_outage(error: BaseException) -> bool:
    """Whether an error means that the server is unreachable.

    A connection that breaks in the middle of a statement raises the most general error.
    """
    lost = (psycopg2.OperationalError, psycopg2.InterfaceError)
    return isinstance(error, lost) or type(error) is psycopg2.DatabaseError


def cause(error: BaseException) -> str:
    """The first line of an error's message."""
    return str(error).strip().partition("\n")[0] or repr(error)


@contextmanager
def as_command_errors() -> Iterator[None]:
    """Turns the driver's errors into command errors, which print without a traceback."""
    try:
        yield
    except psycopg2.Error as error:
        raise CommandError(f"PostgreSQL: {cause(error)}") from None


class Probe:
    """A health check with its own connection, and a timeout on every answer."""

    def __init__(self) -> None:
        self._connection: Any = None
        self.reason = ""

    def ask(self, query: str = "SELECT 1", *values: object) -> tuple[State, list[Any]]:
        is_fresh = self._connection is None
        try:
            if is_fresh:
                self._connection = psycopg2.connect(async_=True, **_parameters(None))
                self._await_answer()
            cursor = self._connection.cursor()
            cursor.execute(query, values)
            self._await_answer()
            return State.UP, cursor.fetchall()
        except TimeoutError:
            state, self.reason = State.SILENT, f"nothing came for {TIMEOUT} s"
        except (psycopg2.Error, CommandError) as error:
            state, self.reason = State.ABSENT, cause(error)
        self.close()
        # Only this connection may have ended, so try once more with a new one.
        return (state, []) if is_fresh or state is State.SILENT else self.ask(query, *values)

    def _await_answer(self) -> None:
        while (need := self._connection.poll()) != extensions.POLL_OK:
            event = select.POLLIN if need == extensions.POLL_READ else select.POLLOUT
            if not self._await(event, TIMEOUT):
                raise TimeoutError

    def _await(self, event: int, seconds: float) -> bool:
        waiting = select.poll()
        waiting.register(self._connection, event)
        return bool(waiting.poll(seconds * 1000))

    def pause(self, seconds: float) -> None:
        """Sleeps, and wakes early if the server closes the connection."""
        self._await(select.POLLIN, seconds)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()


def await_commits(databases: Collection[str]) -> bool:
    """Waits for the commits in progress, and returns whether they have all ended.

    The server finishes a commit even if its client has died.
    """
    deadline = time.monotonic() + TIMEOUT
    with closing(Probe()) as probe:
        state, rows = probe.ask(COMMITS, list(databases))
        under_way = set(rows)
        while under_way and time.monotonic() < deadline:
            time.sleep(0.02)
            state, rows = probe.ask(COMMITS, list(databases))
            under_way &= set(rows)
    return state is not State.SILENT and not under_way


@contextmanager
def draft_database(instance: Instance, storage: str) -> Iterator[str]:
    """Creates a database that is dropped if the block fails. No other is ever dropped."""
    marker = instance.var / "unfinished-database"
    _drop_unfinished(marker)
    name = f"plone_{re.sub('[^a-z0-9]', '_', storage.lower())[:40]}_{secrets.token_hex(4)}"
    files.write(marker, name)
    try:
        _create(name)
        yield name
    except BaseException:
        with suppress(psycopg2.Error, CommandError):
            _drop_unfinished(marker)
        raise
    marker.unlink()
    files.sync(marker.parent)


def _create(name: str) -> None:
    with session() as cursor:
        try:
            cursor.execute(_with_name(name, "CREATE DATABASE {} TEMPLATE template0"))
        except InsufficientPrivilege:
            user = drivers.settings()["user"]
            raise CommandError(
                f"each storage gets a database of its own, and the role {user} may not create "
                f'one: run ALTER ROLE "{user}" CREATEDB'
            ) from None


def _drop_unfinished(marker: Path) -> None:
    if marker.exists():
        with session() as cursor:
            cursor.execute(_with_name(marker.read_text(), "DROP DATABASE IF EXISTS {}"))
        marker.unlink()


def _with_name(database: str, statement: str) -> Any:
    return sql.SQL(statement).format(sql.Identifier(database))
