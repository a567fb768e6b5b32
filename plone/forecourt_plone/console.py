"""Output for people: progress, errors, command results and the log."""

import logging
import re
import sys
from dataclasses import dataclass
from typing import Any

# Matches a password in a query, in a query quoted inside another, or in a printed dictionary.
PASSWORD = re.compile(
    r"""(__ac_password(?:=|%(?:25)*3D))[^&\s]*|(__ac_password['"][:,] ).*""", re.IGNORECASE
)


class CommandError(Exception):
    """The command could not be done, for the reason given."""

    status = 1


class UsageError(CommandError):
    """The command line or its arguments are wrong."""

    status = 2


@dataclass
class Outcome:
    """A command's result: `data` for `--json`, and `lines` for people."""

    data: dict[str, Any]
    lines: list[str]


def say(text: str) -> None:
    """Prints progress or a warning on standard error."""
    print(text, file=sys.stderr, flush=True)


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def without_passwords(text: str) -> str:
    """Replaces the value of every `__ac_password` in the text."""
    return PASSWORD.sub(lambda found: (found[1] or found[2]) + "...", text)


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return without_passwords(super().format(record))


def start_log() -> None:
    """Logs to standard error without a time, since the keeper adds one to each line."""
    handler = logging.StreamHandler()
    handler.setFormatter(_RedactingFormatter("%(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger(__package__).setLevel(logging.INFO)
    # Forecourt does the queueing, and reports it.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
