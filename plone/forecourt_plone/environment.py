"""The virtual environments under `env/`: making, copying, entering and removing them."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from . import files
from .console import CommandError, UsageError, say
from .instance import Instance

PACKAGE = Path(__file__).resolve().parent
ENTERED = "FORECOURT_PLONE_ENTERED"
LIST_DISTRIBUTIONS = """
import importlib.metadata as m, json, re
print(json.dumps({re.sub(r"[-_.]+", "-", d.name).lower(): d.version for d in m.distributions()}))
"""


def variables() -> dict[str, str]:
    """The environment variables with which another interpreter finds this package."""
    paths = [str(PACKAGE.parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(dict.fromkeys(filter(None, paths)))}


def command(python: str | Path, name: str, instance: Instance) -> list[str]:
    """The command line that runs one of this package's commands in another interpreter."""
    return [str(python), "-m", PACKAGE.name, name, "--dir", str(instance.root)]


def enter(instance: Instance, arguments: Sequence[str]) -> None:
    """Returns if this is the instance's interpreter, and otherwise executes the command in that."""
    python = instance.python()
    entered = os.environ.pop(ENTERED, None) == str(python)
    if entered or Path(sys.prefix).resolve() == python.parent.parent.resolve():
        activate(instance)
        return
    if not python.exists():
        raise CommandError(f"the instance's interpreter {python} is missing")
    argv = [str(python), "-m", PACKAGE.name, *arguments]
    os.execve(python, argv, {**variables(), ENTERED: str(python)})


def activate(instance: Instance) -> None:
    """Prepares this process for Zope. Call it first, as Zope reads these variables on import."""
    # The lock is held until this process and its forks end, so that `prune` spares their code.
    files.Lock(Path(sys.prefix)).take(shared=True)
    if _is_ours(instance, Path(sys.prefix)):
        # Our environments are installed without bytecode, most of which is never needed. Zope would
        # start twice as slowly if the rest were not kept.
        sys.dont_write_bytecode = False
    cache = template_cache(instance, Path(sys.prefix))
    cache.mkdir(parents=True, exist_ok=True)
    os.environ["FORECOURT_PLONE_DIR"] = str(instance.root)
    os.environ["CHAMELEON_CACHE"] = str(cache)
    os.environ.setdefault("zope_i18n_compile_mo_files", "true")


def run(argv: Sequence[str | Path], failure: str, lock: files.Lock) -> None:
    """Runs a program that shares `lock`, and raises `failure` if it does not succeed."""
    # The child shares the lock: if we are killed, nobody starts over while it still writes.
    if subprocess.run(argv, stdout=sys.stderr, pass_fds=[lock.descriptor]).returncode:
        raise CommandError(failure)


def create(folder: Path, base: str, lock: files.Lock) -> Path:
    """Installs the pinned Plone in a new environment, and returns its interpreter."""
    files.remove(folder)
    say(f"Making a Python environment in {folder}")
    if uv := shutil.which("uv"):
        argv = [uv, "venv", "--quiet", "--no-project", "--python", base, str(folder)]
        run(argv, f"uv could not make an environment with {base}", lock)
    else:
        failure = f"{base} could not make an environment (on Debian, install python3-venv)"
        run([base, "-I", "-m", "venv", folder], failure, lock)
    python = folder / "bin/python"
    say("Installing Plone")
    install(
        python, ["--no-deps"], "--requirement", (PACKAGE / "requirements.txt").read_text(), lock
    )
    return python


def install(python: Path, words: Sequence[str], option: str, pins: str, lock: files.Lock) -> None:
    """Runs uv or pip with `words`, and with `pins` as the file that `option` takes."""
    if uv := shutil.which("uv"):
        argv = [uv, "pip", "install", "--python", str(python)]
    else:
        if "pip" not in distributions(python):
            run([python, "-I", "-m", "ensurepip"], "neither uv nor pip is available", lock)
        argv = [str(python), "-I", "-m", "pip", "install", "--disable-pip-version-check"]
        argv.append("--no-compile")
    # Both tools take some characters in a file's name for syntax, so it gets a plain one.
    with os.fdopen(os.memfd_create("pins"), "w") as file:
        file.write(pins)
        file.flush()
        argv += [option, f"/proc/{os.getpid()}/fd/{file.fileno()}", *words]
        run(argv, "the packages could not be installed; the reason is above", lock)


def distributions(python: Path) -> dict[str, str]:
    """The version of everything that is installed."""
    answer = subprocess.run([python, "-I", "-c", LIST_DISTRIBUTIONS], stdout=subprocess.PIPE)
    if answer.returncode:
        raise CommandError(f"{python} does not work")
    return dict(json.loads(answer.stdout))


def check_external(folder: Path) -> Path:
    """Checks that an environment from `--venv` has Plone 6.2, and returns its interpreter."""
    python = folder.resolve() / "bin/python"
    if not python.exists():
        raise UsageError(f"{folder} is not a virtual environment: it has no bin/python")
    found = distributions(python)
    if missing := [name for name in ("products-cmfplone", "zeo", "waitress") if name not in found]:
        raise UsageError(f"{folder} lacks these packages: {', '.join(missing)}")
    if not (version := found["products-cmfplone"]).startswith("6.2."):
        raise UsageError(f"{folder} has Plone {version}, and Forecourt runs only 6.2")
    return python


def copy(instance: Instance, python: Path) -> Path:
    """Copies an environment by hard links. Installers replace files, but never alter them."""
    source = python.parent.parent
    if not (source / "pyvenv.cfg").exists():
        raise CommandError(f"{source} is not a virtual environment, so it cannot be copied")
    instance.environments.mkdir(exist_ok=True)
    taken = [int(path.name) for path in instance.environments.iterdir() if path.name.isdecimal()]
    target = instance.environments / str(max(taken, default=0) + 1)
    shutil.copytree(source, target, symlinks=True, copy_function=files.link_or_copy)
    return target / "bin/python"


def template_cache(instance: Instance, folder: Path) -> Path:
    """An environment's directory of compiled templates, which fit one set of packages only."""
    return instance.var / "cache" / (folder.name if _is_ours(instance, folder) else "foreign")


def _is_ours(instance: Instance, folder: Path) -> bool:
    return folder.resolve().parent == instance.environments


def prune(instance: Instance) -> None:
    """Removes the environments that neither `instance.json` nor a process refers to."""
    manifest = instance.read()
    pythons = [manifest.python, (manifest.before_add or {}).get("python")]
    wanted = {(instance.root / python).parent.parent for python in pythons if python}
    for folder in instance.environments.glob("*"):
        if folder.name.isdecimal() and folder not in wanted:
            with files.Lock(folder) as lock:
                if lock.take():
                    files.remove(template_cache(instance, folder))
                    files.remove(folder)
