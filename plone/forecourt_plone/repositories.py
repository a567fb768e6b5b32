"""The repozo repository in a backup: a full copy of `Data.fs`, and the increments since.

repozo names its files by the clock. It orders them by name, and silently ignores any that is dated
in the future. So it only writes here. Reading follows its list of pieces, the `.dat` file, which
needs no clock.
"""

import gzip
import hashlib
import os
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ZODB.scripts import repozo

from . import files
from .console import CommandError, say

MAX_INCREMENTS = 30


@dataclass
class _Piece:
    path: Path
    start: int
    end: int
    md5: str

    def read(self) -> Iterator[bytes]:
        """Raises an error after the last block if the bytes are not those that were listed."""
        md5, size = hashlib.md5(usedforsecurity=False), 0
        try:
            with gzip.open(self.path) as file:
                while block := file.read(1 << 20):
                    md5.update(block)
                    size += len(block)
                    yield block
        except (OSError, EOFError, zlib.error) as error:
            raise CommandError(f"{self.path} is lost or damaged: {error}") from None
        if (size, md5.hexdigest()) != (self.end - self.start, self.md5):
            raise CommandError(f"{self.path} is damaged: its size or its checksum is wrong")


def _pieces(repository: Path) -> list[_Piece]:
    pieces: list[_Piece] = []
    try:
        for line in max(repository.glob("*.dat")).read_text().splitlines():
            name, start, end, md5 = line.rsplit(maxsplit=3)
            piece = _Piece(repository / Path(name).name, int(start), int(end), md5)
            # When repozo has overlooked an increment from the future, the next one replaces it.
            while pieces and pieces[-1].end > piece.start:
                pieces.pop()
            if piece.start != (pieces[-1].end if pieces else 0):
                raise ValueError(f"there is a gap before {piece.path.name}")
            pieces.append(piece)
        if not pieces:
            raise ValueError("it is empty")
    except (OSError, ValueError) as error:
        raise CommandError(f"the .dat file in {repository} is lost or damaged: {error}") from None
    return pieces


def verify(repository: Path) -> int:
    """Reads the whole repository, and returns the size of the data file."""
    return sum(len(block) for piece in _pieces(repository) for block in piece.read())


def recover(repository: Path, data: Path) -> None:
    """Writes the data file that a repository holds."""
    with data.open("wb") as file:
        for piece in _pieces(repository):
            file.writelines(piece.read())


def make(data: Path, repository: Path, last: Path | None) -> int:
    """Backs up `data`, as an increment to a copy of `last` if possible, and returns its size."""
    repository.mkdir()
    if last and len(list(last.glob("*.deltafsz"))) < MAX_INCREMENTS:
        try:
            return _add_increment(data, repository, last)
        except CommandError as error:
            say(f"warning: making a full backup, as the last cannot be built on ({error})")
            files.remove(repository)
            repository.mkdir()
    return _run_repozo(data, repository)


def _add_increment(data: Path, repository: Path, last: Path) -> int:
    _check_order(last)
    for path in last.iterdir():
        # repozo appends to its list, and only adds the other files.
        copy = shutil.copyfile if path.suffix == ".dat" else files.link_or_copy
        copy(path, repository / path.name)
    size = _run_repozo(data, repository)
    _check_order(repository)
    for index in sorted(repository.glob("*.index"))[:-1]:
        index.unlink()
    return size


def _check_order(repository: Path) -> None:
    """Makes sure that repozo, which goes by names, would read exactly the listed pieces."""
    listed = [piece.path for piece in _pieces(repository)]
    if listed[-1].stem > time.strftime("%Y-%m-%d-%H-%M-%S", time.gmtime()):
        raise CommandError("it is dated ahead of this machine's clock")
    if listed != sorted(path for path in repository.iterdir() if repozo.is_data_file(path.name)):
        raise CommandError("its files are missing or out of order")


def _run_repozo(data: Path, repository: Path) -> int:
    arguments = ["--backup", "--gzip", "--kill-old-on-full", "--file", str(data)]
    # It records the repository's path in a file that it later splits at spaces.
    with _inside(repository.parent):
        try:
            repozo.main([*arguments, "--repository", repository.name])
        except (SystemExit, EOFError, KeyError, ValueError, zlib.error) as error:
            raise CommandError(f"repozo failed in {repository}: {error}") from None
    return _pieces(repository)[-1].end


@contextmanager
def _inside(folder: Path) -> Iterator[None]:
    origin = os.open(".", os.O_PATH)
    try:
        os.chdir(folder)
        yield
    finally:
        os.fchdir(origin)
        os.close(origin)
