"""The command line's subcommands, options and value parsers."""

import argparse
import math
import re
from pathlib import Path

UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def duration(text: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw]?)", text)
    if not found:
        raise argparse.ArgumentTypeError(f"`{text}` is not a duration such as 90s, 10m, 12h or 7d")
    return float(found[1]) * UNITS[found[2]]


def interval(text: str) -> float:
    if (seconds := duration(text)) < 1:
        raise argparse.ArgumentTypeError("it must be at least a second")
    return seconds


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"`{text}` is not a number from 1 up")
    return int(text)


def days(text: str) -> float:
    if not (math.isfinite(number := float(text)) and 0 <= number <= 10_000):
        raise argparse.ArgumentTypeError(f"`{text}` is not a number of days from 0 to 10000")
    return number


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="forecourt plone")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, *shared: str) -> argparse.ArgumentParser:
        one = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        one.add_argument("--dir", type=Path, required=True, help="the instance's folder")
        for option in shared:
            _add_shared(one, option)
        return one

    _init(command("init", "Install Plone and create sites", "sites", "wait", "json"))
    _add(command("add", "Install an add-on's package", "wait", "json"))
    _backup(command("backup", "Back up sites", "sites", "to", "keep", "wait", "json"))
    _restore(command("restore", "Replace a site with a backup", "site", "wait", "json"))
    command("pack", "Drop old revisions", "sites", "days", "wait", "json")
    migrate = command("migrate", "Run Plone's upgrade steps", "sites", "wait", "json")
    migrate.add_argument("--dry-run", action="store_true", help="upgrade a copy, and discard it")
    convert = command("convert", "Move sites to PostgreSQL or to ZEO", "sites", "wait", "json")
    convert.add_argument("--to", choices=["postgres", "zeo"], required=True)
    install = command("install", "Apply an add-on's profile to a site", "site", "json")
    install.add_argument("profile", help="PACKAGE or PACKAGE:NAME")
    run = command("run", "Run a script with `app` and `site` bound", "site")
    run.add_argument("script", type=Path)
    run.add_argument("arguments", nargs=argparse.REMAINDER, default=[])
    schedule = command("schedule", "Back up and pack at intervals", "to", "keep", "days")
    schedule.add_argument("--backup-every", type=interval, metavar="DURATION")
    schedule.add_argument("--pack-every", type=interval, metavar="DURATION")
    command("report", "Deliver the purges that Forecourt missed", "json")
    zeo = command("zeo", "Run the database server")
    zeo.add_argument("--temporary", action="store_true", help=argparse.SUPPRESS)
    command("nodes", "Keep the locks and reports of workers on other machines")
    command("worker", "Serve on the socket in descriptor 3", "worker")
    command("preload", "Fork workers as the keeper on descriptor 3 asks", "worker")
    profiles = command("profiles", "Start Zope, and list the profiles of packages", "json")
    profiles.add_argument("distributions", nargs="*", metavar="PACKAGE")
    return top


def _add_shared(command: argparse.ArgumentParser, option: str) -> None:
    add = command.add_argument
    match option:
        case "json":
            add("--json", action="store_true", help="report as JSON")
        case "site":
            add("--site", metavar="ID")
        case "sites":
            add(
                "--site", dest="sites", action="append", default=[], metavar="ID", help="repeatable"
            )
        case "wait":
            text = "how long to wait for another command (10m)"
            add("--wait", type=duration, default=600, metavar="DURATION", help=text)
        case "to":
            add("--to", type=Path, metavar="DIR", help="where backups are kept (var/backups)")
        case "keep":
            add("--keep", type=count, default=7, metavar="N", help="backups to keep of each (7)")
        case "days":
            add("--days", type=days, default=7, metavar="N", help="history that a pack keeps (7)")
        case "worker":
            add("--threads", type=count, default=2, metavar="N")
            text = "from when on status shows a request's stack (10s)"
            add("--stuck-after", type=duration, default=10, metavar="DURATION", help=text)


def _init(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--password-file", type=Path, metavar="FILE", help="the password for admin")
    add("--language", default="en", metavar="CODE", help="the language of new sites (en)")
    add("--from", dest="source", type=Path, metavar="DATA.FS", help="take over a copy of this")
    add("--blobs", type=Path, metavar="DIR", help="the blobs that belong to --from")
    add = command.add_mutually_exclusive_group().add_argument
    add("--venv", type=Path, metavar="DIR", help="an environment that has Plone already")
    add("--python", metavar="PROGRAM", help="the interpreter for a new environment")


def _add(command: argparse.ArgumentParser) -> None:
    add = command.add_mutually_exclusive_group(required=True).add_argument
    add("packages", nargs="*", default=[], metavar="PACKAGE", help="as pip takes it")
    add("--drivers", action="store_true", help="whatever PostgreSQL needs and is missing")
    add("--commit", action="store_true", help="keep the last one")
    add("--rollback", action="store_true", help="take the last one out again")


def _backup(command: argparse.ArgumentParser) -> None:
    add = command.add_mutually_exclusive_group().add_argument
    add("--list", action="store_true", help="only list the backups")
    add("--verify", action="store_true", help="only check the backups")
    add("--files-only", action="store_true", help="only warn of sites that are in PostgreSQL")


def _restore(command: argparse.ArgumentParser) -> None:
    command.add_argument("--from", dest="root", type=Path, metavar="DIR", help="as backup's --to")
    add = command.add_mutually_exclusive_group().add_argument
    add("--backup", metavar="NAME", help="a backup's name or folder (the newest)")
    add("--database", metavar="NAME", help="a database that pg_restore has filled")
    add("--undo", action="store_true", help="go back to before the last restore or migrate")
