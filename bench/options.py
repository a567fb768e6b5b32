"""What the command line asks of the sections."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    rounds: int
    seconds: int
    only: list[str]
    cases: list[str]
    # Another build of Forecourt, which `cpu` and `day` measure as if it were a peer.
    baseline: Path | None
    # These shape the `day` and `intranet` sections, each of which has its own default for `visits`.
    contenders: list[str]
    visits: int | None
    seed: int
    # How many of an intranet's visits bare Zope and the chain play.
    peer_visits: int

    def chosen(self, *names: str) -> list[str]:
        return [name for name in names if name in self.only]

    def cases_of(self, section: Mapping[str, T]) -> list[T]:
        return [section[name] for name in self.cases if name in section]
