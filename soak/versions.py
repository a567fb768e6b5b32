"""The application's database: versions of pages and members, in a file that all processes map."""

import mmap
from pathlib import Path

from soak.content import MEMBERS, PAGES


def open_versions(folder: Path) -> "memoryview[int]":
    with (folder / "versions").open("a+b") as file:
        file.truncate((PAGES + MEMBERS) * 8)
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
