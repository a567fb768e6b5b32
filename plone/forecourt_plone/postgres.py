"""The PostgreSQL server: connecting to it, asking whether it is there, and making databases."""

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
from .probe import PATIENCE, State

# From its vote to its end, a commit locks its objects by their ids. A pack's lock is negative.
COMMITS = """
SELECT DISTINCT virtualtransaction FROM pg_locks JOIN pg_database ON pg_database.oid = database
WHERE locktype = 'advisory' AND classid::bigint < 2147483648 AND datname = ANY(%s)
"""


class Line(extensions.connection):  # type: ignore[misc]
    """A connection that another thread can cut, even while it waits for an answer."""

    def __init__(self, dsn: str) -> None:
        super().__init__(dsn)
        self._socket = socket.socket(fileno=os.dup(self.fileno()))

    def cut(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        super().close()
        self._socket.close()


def _parameters(database: str | None) -> dict[str, Any]:
    settings = drivers.settings()
    # Read each time, so that a new password needs no restart, and no object holds it.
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
        "connect_timeout": PATIENCE,
        # Nothing watches the server for a command, so the kernel must notice when it has gone.
        "keepalives_idle": 30,
        "keepalives_interval": 10,
        "keepalives_count": 3,
    }


def connect(database: str | None = None) -> Any:
    return psycopg2.connect(connection_factory=Line, **_parameters(database))


@contextmanager
def session(database: str | None = None) -> Iterator[Any]:
    """Gives a cursor, each of whose statements is a transaction."""
    with closing(connect(database)) as line:
        line.autocommit = True
        yield line.cursor()


def is_outage(error: BaseException) -> bool:
    """A connection that breaks in the middle of a statement gives the most general error."""
    lost = (psycopg2.OperationalError, psycopg2.InterfaceError)
    return isinstance(error, lost) or type(error) is psycopg2.DatabaseError


def cause(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or repr(error)


@contextmanager
def explained() -> Iterator[None]:
    """For commands: the server's complaint, without a traceback."""
    try:
        yield
    except psycopg2.Error as error:
        raise CommandError(f"PostgreSQL: {cause(error)}") from None


class Probe:
    """Asks on a connection of its own, and waits only so long for each answer."""

    def __init__(self) -> None:
        self._line: Any = None
        self.reason = ""

    def ask(self, query: str = "SELECT 1", *values: object) -> tuple[State, list[Any]]:
        is_fresh = self._line is None
        try:
            if is_fresh:
                self._line = psycopg2.connect(async_=True, **_parameters(None))
                self._await_answer()
            cursor = self._line.cursor()
            cursor.execute(query, values)
            self._await_answer()
            return State.UP, cursor.fetchall()
        except TimeoutError:
            state, self.reason = State.SILENT, f"nothing came for {PATIENCE} s"
        except (psycopg2.Error, CommandError) as error:
            state, self.reason = State.ABSENT, cause(error)
        self.close()
        # It may be only this connection that has ended.
        return (state, []) if is_fresh or state is State.SILENT else self.ask(query, *values)

    def _await_answer(self) -> None:
        while (need := self._line.poll()) != extensions.POLL_OK:
            event = select.POLLIN if need == extensions.POLL_READ else select.POLLOUT
            if not self._await(event, PATIENCE):
                raise TimeoutError

    def _await(self, event: int, seconds: float) -> bool:
        waiting = select.poll()
        waiting.register(self._line, event)
        return bool(waiting.poll(seconds * 1000))

    def pause(self, seconds: float) -> None:
        """Ends early if the server hangs up."""
        self._await(select.POLLIN, seconds)

    def close(self) -> None:
        line, self._line = self._line, None
        if line is not None:
            line.close()


def has_settled(databases: Collection[str]) -> bool:
    """Waits for the commits that are under way. The server finishes one whose author has died."""
    deadline = time.monotonic() + PATIENCE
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
    """A new database, which goes if the block fails. No other is ever dropped."""
    note = instance.var / "unfinished-database"
    _drop_noted(note)
    name = f"plone_{re.sub('[^a-z0-9]', '_', storage.lower())[:40]}_{secrets.token_hex(4)}"
    files.write(note, name)
    try:
        _create(name)
        yield name
    except BaseException:
        with suppress(psycopg2.Error, CommandError):
            _drop_noted(note)
        raise
    note.unlink()
    files.sync(note.parent)


def _create(name: str) -> None:
    with session() as cursor:
        try:
            cursor.execute(_about(name, "CREATE DATABASE {} TEMPLATE template0"))
        except InsufficientPrivilege:
            user = drivers.settings()["user"]
            raise CommandError(
                f"each storage gets a database of its own, and the role {user} may not create "
                f'one: run ALTER ROLE "{user}" CREATEDB'
            ) from None


def _drop_noted(note: Path) -> None:
    if note.exists():
        with session() as cursor:
            cursor.execute(_about(note.read_text(), "DROP DATABASE IF EXISTS {}"))
        note.unlink()


def _about(database: str, statement: str) -> Any:
    return sql.SQL(statement).format(sql.Identifier(database))
