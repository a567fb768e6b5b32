"""What the command line asks of the sections."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    rounds: int
    seconds: int
    only: list[str]
    cases: list[str]

    def chosen(self, *names: str) -> list[str]:
        return [name for name in names if name in self.only]
