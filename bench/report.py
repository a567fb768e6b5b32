"""Tables of figures, as Markdown and as JSON."""

import sys
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Figure:
    value: float
    unit: str = ""
    digits: int = 1
    at_least: float | None = None
    at_most: float | None = None
    samples: list[float] = field(default_factory=list)

    def __str__(self) -> str:
        text = f"{self.value:,.{self.digits}f} {self.unit}".strip()
        if self.at_least is not None:
            return self._judged(text, "≥", self.at_least, self.value >= self.at_least)
        if self.at_most is not None:
            return self._judged(text, "≤", self.at_most, self.value <= self.at_most)
        return text

    def _judged(self, text: str, sign: str, target: float, met: bool) -> str:
        return f"{text} (target {sign} {target:,g}: {'met' if met else '**missed**'})"


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    rows: dict[str, dict[str, Figure]]

    def markdown(self) -> str:
        columns = list(dict.fromkeys(column for row in self.rows.values() for column in row))
        lines = [["", *columns], ["---"] * (len(columns) + 1)]
        for name, row in self.rows.items():
            lines.append([name, *(str(row.get(column, "")) for column in columns)])
        grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return f"### {self.title}\n\n{self.note}\n\n{grid}\n"


def progress(message: str) -> None:
    print(f"  {message}", file=sys.stderr, flush=True)
