"""The application's database: one number for each page, in a file that all processes map."""

import mmap
from pathlib import Path

from soak.content import PAGES


def open_versions(folder: Path) -> "memoryview[int]":
    with (folder / "versions").open("a+b") as file:
        file.truncate(PAGES * 8)
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
