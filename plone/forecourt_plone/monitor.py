"""Health checks of the database servers, so that no request waits for a dead one."""

import logging
import select
import threading
import time
from abc import ABC, abstractmethod
from contextlib import closing
from typing import Any

from ZEO.Exceptions import ClientDisconnected

from . import drivers, probe
from .console import CommandError
from .databases import Databases
from .probe import State

# A large commit keeps ZEO from answering anyone, so the committing thread waits longer.
COMMIT_TIMEOUT = 120

log = logging.getLogger(__name__)


class Monitor:
    """Polls each server that this worker needs, in a thread for each."""

    def __init__(self, databases: Databases) -> None:
        self._databases = databases
        self._zeo, self._postgres = _Zeo(databases), _Postgres(databases)
        self._coordinator = _Coordinator(databases)

    def start(self) -> None:
        self._zeo.start()
        self._postgres.start()
        if self._coordinator.is_needed():
            self._coordinator.start()

    @property
    def outage(self) -> str | None:
        """Why the worker is down. It counts as up while the server of any site is up."""
        outages = [server.outage for server in self._needed()]
        return self._coordinator.outage or (outages[0] if all(outages) else None)

    def outage_of(self, storage: str) -> str | None:
        """Why a storage cannot be used, in words for visitors, or None if it can."""
        return self._server_of(storage).outage

    def outages(self) -> list[str]:
        """The current outages for the operator, with causes that visitors must not see."""
        return [
            server.described() for server in [self._coordinator, *self._needed()] if server.outage
        ]

    def reaches(self, storage: str) -> bool:
        """Checks a storage's server now, and leaves no connection open."""
        return self._server_of(storage).ask() is State.UP

    def _server_of(self, storage: str) -> "_Server":
        return self._postgres if self._databases.manifest().database_of(storage) else self._zeo

    def _needed(self) -> list["_Server"]:
        return [server for server in (self._zeo, self._postgres) if server.is_needed()]


class _Server(ABC):
    def __init__(self, databases: Databases) -> None:
        self.databases = databases
        self.state = State.UP
        self._last_up = time.monotonic()

    @abstractmethod
    def is_needed(self) -> bool: ...

    @abstractmethod
    def ask(self) -> State: ...

    @abstractmethod
    def summary(self, state: State) -> str: ...

    @abstractmethod
    def _poll(self) -> None:
        """Records the server's state, and waits until the next check is due."""

    def described(self) -> str:
        return self.summary(self.state)

    @property
    def outage(self) -> str | None:
        state = self.state
        return None if state is State.UP else f"The database is down: {self.summary(state)}."

    def start(self) -> None:
        if self.is_needed():
            self._set_state(self.ask())
        threading.Thread(target=self._run, name="monitor", daemon=True).start()

    def _run(self) -> None:
        while True:
            try:
                if self.is_needed():
                    self._poll()
                else:
                    self._stand_by()
            except Exception:
                log.exception("Watching the database failed")
                time.sleep(1)

    def _stand_by(self) -> None:
        self.state = State.UP
        time.sleep(1)

    def _set_state(self, state: State) -> None:
        before, self.state = self.state, state
        if state is not before:
            log.log(logging.INFO if state is State.UP else logging.ERROR, "%s", self.described())
        if state is State.UP:
            self._last_up = time.monotonic()

    def _release_waiters(self, *, in_zeo: bool) -> None:
        overdue = time.monotonic() - self._last_up > COMMIT_TIMEOUT
        for database in self.databases.opened(in_zeo=in_zeo):
            if overdue or not database.storage.is_committing():
                database.storage.abort_calls()


class _Zeo(_Server):
    def is_needed(self) -> bool:
        return self.databases.manifest().needs_zeo()

    def ask(self) -> State:
        return probe.ask(self.databases.instance)

    def summary(self, state: State) -> str:
        return f"ZEO {state.value}"

    def _poll(self) -> None:
        with probe.connect(self.databases.instance) as (state, connection):
            self._set_state(state)
            if state is State.UP:
                self.databases.close_replaced()
                # The connection closes when ZEO dies, which ends this wait early.
                waiting = select.poll()
                waiting.register(connection, select.POLLIN)
                waiting.poll(1000)
                return
        if state is State.SILENT:
            self._release_waiters(in_zeo=True)
        time.sleep(0.1)


class _Postgres(_Server):
    _probe: Any = None
    _reason = ""

    def is_needed(self) -> bool:
        return bool(self.databases.manifest().databases_in_use())

    def ask(self) -> State:
        with closing(self):
            return self._ask()

    def _ask(self) -> State:
        try:
            self._probe = self._probe or _new_probe()
        except CommandError as error:
            self._reason = str(error)
            return State.ABSENT
        state: State = self._probe.ask()[0]
        self._reason = self._probe.reason
        return state

    def summary(self, state: State) -> str:
        return f"PostgreSQL {'cannot be used' if state is State.ABSENT else state.value}"

    def described(self) -> str:
        return super().described() + (f": {self._reason}" if self.outage else "")

    def _poll(self) -> None:
        self._set_state(state := self._ask())
        if state is State.UP:
            self.databases.close_replaced()
            self.databases.disconnect_idle()
            self._probe.pause(1)
            return
        if state is State.SILENT:
            self._release_waiters(in_zeo=False)
        time.sleep(0.5)

    def _stand_by(self) -> None:
        self.close()
        super()._stand_by()

    def close(self) -> None:
        if self._probe:
            self._probe.close()


class _Coordinator(_Server):
    def is_needed(self) -> bool:
        return self.databases.instance.is_remote

    def ask(self) -> State:
        try:
            self.databases.instance.refresh()
        except ClientDisconnected:
            return State.SILENT
        return State.UP

    def summary(self, state: State) -> str:
        return f"the first machine {state.value}"

    def _poll(self) -> None:
        self._set_state(self.ask())
        time.sleep(1 if self.state is State.UP else 0.1)


def _new_probe() -> Any:
    drivers.require()
    from . import postgres

    return postgres.Probe()
