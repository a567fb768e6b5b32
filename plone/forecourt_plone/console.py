"""What a person reads: progress, errors, reports and the log."""

import logging
import re
import sys
from dataclasses import dataclass
from typing import Any

# In a query, also one that is quoted inside another, and in the text of a dictionary.
PASSWORD = re.compile(
    r"""(__ac_password(?:=|%(?:25)*3D))[^&\s]*|(__ac_password['"][:,] ).*""", re.IGNORECASE
)


class CommandError(Exception):
    """The command could not be done, for the reason given."""

    status = 1


class UsageError(CommandError):
    status = 2


@dataclass
class Outcome:
    """A command's report, for programs and for people."""

    data: dict[str, Any]
    lines: list[str]


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def without_passwords(text: str) -> str:
    return PASSWORD.sub(lambda found: (found[1] or found[2]) + "...", text)


class _Discreet(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return without_passwords(super().format(record))


def start_log() -> None:
    """Logs to standard error, without a time: whoever collects the lines adds one."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Discreet("%(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger(__package__).setLevel(logging.INFO)
    # Forecourt does the queueing, and reports it.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
