"""From a command line to the code that does it. What needs Plone is imported late."""

import json
import os
import signal
import socket
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from . import addons, drivers, environment, options, prepare, schedule
from .console import CommandError, Outcome, UsageError, say, start_log
from .instance import Instance
from .reports import Outbox, UndeliveredError

# Carries the password into the instance's interpreter: its file may be a pipe, and read only once.
PASSWORD = "FORECOURT_PLONE_PASSWORD"
# On a worker node, the folder of the sockets that lead to the first machine.
SERVICES = "FORECOURT_SERVICES"


def main(line: Sequence[str]) -> int:
    given = options.parser().parse_args(line)
    start_log()
    try:
        if "json" not in given:
            _run(Instance(given.dir), given, line)
            return 0
        # Lets a command clear away its drafts, as on Ctrl-C.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        # Whatever Plone or an add-on prints is not part of the report.
        with redirect_stdout(sys.stderr):
            outcome = _report(Instance(given.dir), given, line)
        print(json.dumps(outcome.data) if given.json else "\n".join(outcome.lines))
        return 0
    except CommandError as error:
        say(f"error: {error}")
        return error.status
    except (OSError, UndeliveredError) as error:
        say(f"error: {error}")
    except KeyboardInterrupt:
        say("error: interrupted")
    except Exception as error:
        traceback.print_exc()
        say(f"error: {given.command} failed: {error!r}")
    return 1


def _run(instance: Instance, given: Namespace, line: Sequence[str]) -> None:
    """The commands that report nothing."""
    if given.command == "schedule":
        instance.read()
        schedule.run(instance, _jobs(given))
        return
    if given.command in ("worker", "preload"):
        _check_descriptor(given.command)
        if services := os.environ.get(SERVICES):
            from .node import NodeInstance

            instance = NodeInstance(instance.root, Path(services))
            instance.point_drivers_at_tunnels()
    environment.enter(instance, line)
    if given.command == "zeo":
        from . import zeo

        zeo.serve(instance, temporary=given.temporary)
    elif given.command == "nodes":
        from . import desk

        desk.serve(instance)
    elif given.command == "run":
        from . import scripts

        scripts.run(instance, given.site, given.script, given.arguments)
    else:
        from . import preload, worker

        inherited = socket.socket(fileno=3)
        inherited.set_inheritable(False)
        settings = worker.Settings(given.threads, given.stuck_after)
        if given.command == "preload":
            inherited.setblocking(True)
            preload.serve(instance, inherited, settings)
        else:
            worker.Worker(worker.load(instance), settings).serve(inherited)


def _check_descriptor(command: str) -> None:
    kind = socket.SOCK_SEQPACKET if command == "preload" else socket.SOCK_STREAM
    try:
        inherited = socket.socket(fileno=3)
    except OSError:
        raise UsageError(f"`{command}` needs a socket as descriptor 3") from None
    found = inherited.type
    inherited.detach()
    if found != kind:
        raise UsageError(f"`{command}` needs a {kind.name} socket as descriptor 3")


def _jobs(given: Namespace) -> list[schedule.Job]:
    backup = ["--files-only", f"--keep={given.keep}", *([f"--to={given.to}"] if given.to else [])]
    jobs = [
        schedule.Job("backup", backup, given.backup_every),
        schedule.Job("pack", [f"--days={given.days}"], given.pack_every),
    ]
    if not any(job.every for job in jobs):
        raise UsageError("give --backup-every, --pack-every or both")
    return [job for job in jobs if job.every]


def _report(instance: Instance, given: Namespace, line: Sequence[str]) -> Outcome:
    if given.command == "init":
        return _init(instance, given, line)
    instance.read()
    if given.command == "report":
        count = Outbox(instance).deliver_kept()
        return Outcome({"delivered": count}, [f"Delivered {count} reports."])
    if given.command == "add":
        with instance.maintenance("add", given.wait) as lock:
            if given.drivers:
                return addons.add_drivers(instance, lock)
            if given.packages:
                return addons.add(instance, given.packages, lock)
            return addons.conclude(instance, keep=given.commit)
    if given.command == "profiles":
        # `add` runs this in an environment that is not yet the instance's.
        environment.settle(instance)
        from . import application

        return application.profiles(instance, given.distributions)
    environment.enter(instance, line)
    if given.command == "install":
        from . import scripts

        return scripts.install(instance, given.site, given.profile)
    if given.command == "backup" and given.list:
        from . import backups

        return backups.survey(instance, given.sites, given.to, verify=False)
    with instance.maintenance(given.command, given.wait):
        return _maintain(instance, given)


def _maintain(instance: Instance, given: Namespace) -> Outcome:
    from . import backups, packing

    match given.command:
        case "pack":
            return packing.pack(instance, given.sites, given.days)
        case "backup" if given.verify:
            return backups.survey(instance, given.sites, given.to, verify=True)
        case "backup":
            return backups.backup(
                instance, given.sites, given.to, given.keep, files_only=given.files_only
            )
        case "restore" if given.undo:
            return backups.undo(instance, given.site)
        case "restore" if given.database:
            return backups.restore_database(instance, given.site, given.database)
        case "convert":
            drivers.require()
            from . import convert

            return convert.convert(instance, given.sites, to_postgres=given.to == "postgres")
        case "restore":
            return backups.restore(instance, given.site, given.backup, given.root)
    from . import migrate

    return migrate.migrate(instance, given.sites, dry_run=given.dry_run)


def _init(instance: Instance, given: Namespace, line: Sequence[str]) -> Outcome:
    known = instance.read().sites if instance.file.exists() else {}
    for site in given.sites:
        if site not in known:
            prepare.check_site_id(site)
    if given.source:
        prepare.check_data_file(given.source)
    if given.blobs and not (given.source and given.blobs.is_dir()):
        raise UsageError("--blobs takes an existing folder, and needs --from")
    if environment.ENTERED not in os.environ:
        if given.password_file:
            os.environ[PASSWORD] = prepare.read_password(given.password_file)
        prepare.prepare(instance, given.venv, given.python, given.wait)
    environment.enter(instance, line)
    password = os.environ.pop(PASSWORD, None)
    from . import sites

    wishes = sites.Wishes(given.sites, given.source, given.blobs, password, given.language)
    with instance.maintenance("init", given.wait):
        return sites.init(instance, wishes)
