"""Checks that stop a measurement whose figure would mean nothing."""

import time
from collections.abc import Callable


class BenchError(Exception):
    """A measurement could not be made or trusted. A missed target is not an error."""


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise BenchError(problem)


def wait_until(condition: Callable[[], bool], problem: str, seconds: float = 30) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        require(time.monotonic() < deadline, f"{problem} after {seconds} s")
        time.sleep(0.02)
