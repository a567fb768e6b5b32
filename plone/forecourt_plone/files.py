"""Writing, locking and copying in ways that a crash cannot leave half done."""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def write(path: Path, text: str, mode: int = 0o644) -> None:
    """Replaces a file atomically and durably."""
    draft = path.with_name(f".{path.name}.draft")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(descriptor)
    draft.replace(path)
    sync(path.parent)


def sync(path: Path) -> None:
    """Flushes a file or a directory to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(draft: Path, final: Path) -> None:
    """Renames a finished directory to its final name, once all of it is on disk."""
    for path in [*draft.rglob("*"), draft]:
        sync(path)
    draft.rename(final)
    sync(final.parent)


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


@contextmanager
def draft_folder(parent: Path, name: str = ".draft") -> Iterator[Path]:
    """An empty directory that is removed unless it is published.

    The caller must be the only process that makes drafts in `parent`.
    """
    draft = parent / name
    remove(draft)
    draft.mkdir(parents=True)
    try:
        yield draft
    finally:
        remove(draft)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Hard-links a file that is never written again, or copies it if linking fails."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def digest(path: Path) -> str | None:
    """A file's SHA-256 in hexadecimal, or None if there is no such file."""
    sha = hashlib.sha256()
    with suppress(FileNotFoundError), path.open("rb") as file:
        while piece := file.read(1 << 20):
            sha.update(piece)
        return sha.hexdigest()
    return None


def socket_address(path: Path) -> tuple[str, int]:
    """An address that fits a socket's 108 bytes, and the descriptor that it depends on."""
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    return f"/proc/self/fd/{folder}/{path.name}", folder


class Lock:
    """A lock on a file or folder, which the kernel releases however its holder ends."""

    def __init__(self, path: Path) -> None:
        flags = os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT
        self.descriptor = os.open(path, flags, 0o600)

    def take(
        self,
        timeout: float = 0,
        *,
        shared: bool = False,
        on_wait: Callable[[], None] | None = None,
    ) -> bool:
        """Waits up to `timeout` seconds for the lock, and returns whether it was taken."""
        deadline = time.monotonic() + timeout
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        while True:
            try:
                fcntl.flock(self.descriptor, kind | fcntl.LOCK_NB)
                return True
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    return False
            if on_wait:
                on_wait()
                on_wait = None
            time.sleep(0.02)

    def close(self) -> None:
        os.close(self.descriptor)

    def __enter__(self) -> "Lock":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
