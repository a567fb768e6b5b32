"""Dispatches a command line to the module that carries it out.

Modules that need Plone are imported late, after the process has entered the instance's environment.
"""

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


def main(argv: Sequence[str]) -> int:
    """Runs one command, and returns its exit status."""
    args = options.parser().parse_args(argv)
    start_log()
    try:
        if "json" not in args:
            _run(Instance(args.dir), args, argv)
            return 0
        # Lets a command clear away its drafts, as on Ctrl-C.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        # Whatever Plone or an add-on prints is not part of the report.
        with redirect_stdout(sys.stderr):
            result = _report(Instance(args.dir), args, argv)
        print(json.dumps(result.data) if args.json else "\n".join(result.lines))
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
        say(f"error: {args.command} failed: {error!r}")
    return 1


def _run(instance: Instance, args: Namespace, argv: Sequence[str]) -> None:
    """Runs a command that prints no report: a server, the schedule or a script."""
    if args.command == "schedule":
        instance.read()
        schedule.run(instance, _jobs(args))
        return
    if args.command in ("worker", "preload"):
        _check_descriptor(args.command)
        if services := os.environ.get(SERVICES):
            from .node import NodeInstance

            instance = NodeInstance(instance.root, Path(services))
            instance.point_drivers_at_tunnels()
    environment.enter(instance, argv)
    if args.command == "zeo":
        from . import zeo

        zeo.serve(instance, temporary=args.temporary)
    elif args.command == "nodes":
        from . import coordinator

        coordinator.serve(instance)
    elif args.command == "run":
        from . import scripts

        scripts.run(instance, args.site, args.script, args.arguments)
    else:
        from . import preload, worker

        inherited = socket.socket(fileno=3)
        inherited.set_inheritable(False)
        settings = worker.Settings(args.threads, args.stuck_after)
        if args.command == "preload":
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


def _jobs(args: Namespace) -> list[schedule.Job]:
    backup = ["--files-only", f"--keep={args.keep}", *([f"--to={args.to}"] if args.to else [])]
    jobs = [
        schedule.Job("backup", backup, args.backup_every),
        schedule.Job("pack", [f"--days={args.days}"], args.pack_every),
    ]
    if not any(job.every for job in jobs):
        raise UsageError("give --backup-every, --pack-every or both")
    return [job for job in jobs if job.every]


def _report(instance: Instance, args: Namespace, argv: Sequence[str]) -> Outcome:
    """Runs a command that ends with a report."""
    if args.command == "init":
        return _init(instance, args, argv)
    instance.read()
    if args.command == "report":
        count = Outbox(instance).deliver_kept()
        return Outcome({"delivered": count}, [f"Delivered {count} reports."])
    if args.command == "add":
        with instance.maintenance("add", args.wait) as lock:
            if args.drivers:
                return addons.add_drivers(instance, lock)
            if args.packages:
                return addons.add(instance, args.packages, lock)
            return addons.finish(instance, keep=args.commit)
    if args.command == "profiles":
        # `add` runs this in an environment that is not yet the instance's.
        environment.activate(instance)
        from . import application

        return application.profiles(instance, args.distributions)
    environment.enter(instance, argv)
    if args.command == "install":
        from . import scripts

        return scripts.install(instance, args.site, args.profile)
    if args.command == "backup" and args.list:
        from . import backups

        return backups.list_backups(instance, args.sites, args.to, verify=False)
    with instance.maintenance(args.command, args.wait):
        return _maintain(instance, args)


def _maintain(instance: Instance, args: Namespace) -> Outcome:
    from . import backups, packing

    match args.command:
        case "pack":
            return packing.pack(instance, args.sites, args.days)
        case "backup" if args.verify:
            return backups.list_backups(instance, args.sites, args.to, verify=True)
        case "backup":
            return backups.backup(
                instance, args.sites, args.to, args.keep, files_only=args.files_only
            )
        case "restore" if args.undo:
            return backups.undo(instance, args.site)
        case "restore" if args.database:
            return backups.restore_database(instance, args.site, args.database)
        case "convert":
            drivers.require()
            from . import convert

            return convert.convert(instance, args.sites, to_postgres=args.to == "postgres")
        case "restore":
            return backups.restore(instance, args.site, args.backup, args.root)
    from . import migrate

    return migrate.migrate(instance, args.sites, dry_run=args.dry_run)


def _init(instance: Instance, args: Namespace, argv: Sequence[str]) -> Outcome:
    known = instance.read().sites if instance.file.exists() else {}
    for site in args.sites:
        if site not in known:
            prepare.check_site_id(site)
    if args.source:
        prepare.check_data_file(args.source)
    if args.blobs and not (args.source and args.blobs.is_dir()):
        raise UsageError("--blobs takes an existing folder, and needs --from")
    if environment.ENTERED not in os.environ:
        if args.password_file:
            os.environ[PASSWORD] = prepare.read_password(args.password_file)
        prepare.prepare(instance, args.venv, args.python, args.wait)
    environment.enter(instance, argv)
    password = os.environ.pop(PASSWORD, None)
    from . import sites

    wanted = sites.InitOptions(args.sites, args.source, args.blobs, password, args.language)
    with instance.maintenance("init", args.wait):
        return sites.init(instance, wanted)
