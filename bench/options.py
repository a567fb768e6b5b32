"""What the command line asks of the sections."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    rounds: int
    seconds: int
    only: list[str]
    cases: list[str]

    def chosen(self, *names: str) -> list[str]:
        return [name for name in names if name in self.only]

    def cases_of(self, section: Mapping[str, T]) -> list[T]:
        return [section[name] for name in self.cases if name in section]
