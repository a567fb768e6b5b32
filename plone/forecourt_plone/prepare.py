"""The first half of `init`, which needs no Plone: the folder, the environment and `etc/`."""

import re
import secrets
import shutil
import sys
from pathlib import Path

from . import environment, files
from .console import UsageError
from .instance import Instance, Manifest

SITE_ID = re.compile(r"(?!VirtualHost(Base|Root)$)[A-Za-z0-9][A-Za-z0-9._-]{0,99}")

ZOPE_CONF = """\
# Yours to edit. Workers read it when they start.
instancehome $(FORECOURT_PLONE_DIR)
clienthome $(FORECOURT_PLONE_DIR)/var

<dos_protection>
  form-memory-limit 16MB
</dos_protection>

# Zope starts on this empty database. Those of the sites are in instance.json.
<zodb_db main>
  mount-point /
  # Objects that each thread keeps in memory, for each storage.
  cache-size 30000
  <mappingstorage/>
</zodb_db>
"""

SITE_ZCML = """\
<configure xmlns="http://namespaces.zope.org/zope" xmlns:five="http://namespaces.zope.org/five">
  <include package="Zope2.App" />
  <five:loadProducts file="meta.zcml" />
  <five:loadProducts />
  <!-- An add-on that does not announce itself to Plone needs an include here. -->
  <five:loadProductsOverrides />
</configure>
"""


def check_site_id(site: str) -> None:
    if not SITE_ID.fullmatch(site):
        raise UsageError(
            f"`{site}` cannot be a site's ID: use up to 100 letters, digits, dots, hyphens and "
            "underscores, and begin with a letter or digit"
        )


def check_data_file(path: Path) -> None:
    if not path.is_file():
        raise UsageError(f"there is no file {path}")
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"FS21":
        raise UsageError(f"{path} was written by Python 2: convert it with zodbupdate first")
    if magic != b"FS30":
        raise UsageError(f"{path} is not a ZODB file storage")


def read_password(path: Path) -> str:
    """Reads a password from a file that holds it on one line."""
    try:
        password = path.read_text(encoding="utf-8").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot read a password from {path}: {error}") from None
    if not password or not password.isprintable():
        raise UsageError(f"{path} must hold a password, on one line")
    return password


def prepare(instance: Instance, venv: Path | None, base: str | None, timeout: float) -> None:
    """Creates whichever of the directory, the environment and `etc/` does not exist yet."""
    external = environment.check_external(venv) if venv else None
    if base and not shutil.which(base):
        raise UsageError(f"there is no program {base}")
    if not instance.file.exists():
        for folder in (instance.environments, instance.etc, instance.storages):
            if folder.exists():
                raise UsageError(f"{folder} exists, but no instance.json: choose another folder")
    instance.root.mkdir(parents=True, exist_ok=True)
    # Whoever can reach ZEO's socket can read and write everything.
    instance.var.mkdir(mode=0o700, exist_ok=True)
    with instance.maintenance("init", timeout) as lock:
        if not instance.file.exists():
            instance.write(Manifest(id=secrets.token_hex(6)))
        manifest = instance.read()
        if manifest.python is None:
            if external:
                manifest.python = str(external)
            else:
                python = environment.create(
                    instance.environments / "1", base or sys.executable, lock
                )
                manifest.python = str(python.relative_to(instance.root))
            instance.write(manifest)
        elif external and external != instance.python() and not manifest.addons:
            raise UsageError(f"this instance already runs on {instance.python()}")
        instance.storages.mkdir(exist_ok=True)
        instance.etc.mkdir(exist_ok=True)
        for name, text in (("zope.conf", ZOPE_CONF), ("site.zcml", SITE_ZCML)):
            if not (instance.etc / name).exists():
                files.write(instance.etc / name, text)
