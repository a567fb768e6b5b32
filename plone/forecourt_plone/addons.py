"""The `add` command, which installs packages into a copy of the Python environment.

Running workers keep the old environment, which stays until the `add` is committed or rolled back.
"""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import drivers, environment, files
from .console import CommandError, Outcome, say
from .instance import Instance

START_TIMEOUT = 600


def add_drivers(instance: Instance, lock: files.Lock) -> Outcome:
    """Installs the PostgreSQL and memcached drivers that are missing.

    An environment from `--venv` may have its own versions, or psycopg2 built from source.
    """
    present = {*environment.distributions(instance.python())}
    if "psycopg2" in present:
        present.add("psycopg2-binary")
    if missing := [pin for name, pin in drivers.pins().items() if name not in present]:
        return add(instance, missing, lock, are_drivers=True)
    return Outcome({"installed": []}, ["The drivers are installed already."])


def add(
    instance: Instance, packages: Sequence[str], lock: files.Lock, *, are_drivers: bool = False
) -> Outcome:
    """Installs packages into a new environment, and makes that the instance's current one."""
    manifest = instance.read()
    if manifest.before_add:
        raise CommandError("the last `add` is still open: end it with --commit or --rollback")
    before = environment.distributions(instance.python())
    # Packages that add-ons installed may change version. Plone and the drivers may not.
    movable = {name for addon in manifest.addons for name in addon["brought"]}
    movable -= drivers.pins().keys()
    pins = "".join(f"{name}=={before[name]}\n" for name in before if name not in movable)
    try:
        say("Copying the Python environment")
        python = environment.copy(instance, instance.python())
        environment.install(python, ["--", *packages], "--constraint", pins, lock)
        after = environment.distributions(python)
        brought = [name for name in sorted(after) if after[name] != before.get(name)]
        brought = [name for name in brought if name != "pip"]
        if are_drivers:
            argv = [str(python), "-I", "-c", f"import {', '.join(drivers.MODULES)}"]
            environment.run(argv, "the drivers do not load; nothing changed", lock)
        profiles = [] if are_drivers else _check_zope_starts(instance, python, brought)
        manifest.before_add = {"python": manifest.python, "addons": manifest.addons}
        manifest.python = str(python.relative_to(instance.root))
        manifest.addons = [*manifest.addons, {"packages": list(packages), "brought": brought}]
        instance.write(manifest)
    finally:
        environment.prune(instance)
    installed = [f"{name}=={after[name]}" for name in brought]
    lines = [f"Installed {', '.join(installed) or 'nothing new'}."]
    lines += [f"It offers the profile {profile}." for profile in profiles]
    return Outcome({"python": str(python), "installed": installed, "profiles": profiles}, lines)


def _check_zope_starts(instance: Instance, python: Path, distributions: Sequence[str]) -> list[str]:
    """Starts Zope in the new environment, and returns the profiles of the new packages."""
    say("Checking that Zope starts with it")
    argv = [*environment.command(python, "profiles", instance), "--json", *distributions]
    try:
        answer = subprocess.run(
            argv, env=environment.variables(), stdout=subprocess.PIPE, timeout=START_TIMEOUT
        )
    except subprocess.TimeoutExpired:
        raise CommandError(f"Zope did not start in {START_TIMEOUT} s; nothing changed") from None
    if answer.returncode:
        raise CommandError("Zope does not start with that package; nothing changed")
    return list(json.loads(answer.stdout)["profiles"])


def finish(instance: Instance, *, keep: bool) -> Outcome:
    """Commits the open `add` if `keep` is set, and otherwise rolls it back."""
    manifest = instance.read()
    text = "No `add` is open."
    if before := manifest.before_add:
        if not keep:
            manifest.python, manifest.addons = before["python"], before["addons"]
        manifest.before_add = None
        instance.write(manifest)
        text = "The add-on stays." if keep else "The add-on is taken out again."
    environment.prune(instance)
    addons = [package for addon in manifest.addons for package in addon["packages"]]
    return Outcome({"python": str(instance.python()), "addons": addons}, [text])
