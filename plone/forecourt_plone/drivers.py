"""What PostgreSQL needs before any of its code can be imported: packages, and settings."""

import json
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .console import CommandError

SETTINGS = "FORECOURT_POSTGRES"
MEMCACHED = "FORECOURT_MEMCACHED"
MODULES = ("psycopg2", "relstorage", "memcache")


def pins() -> dict[str, str]:
    lines = Path(__file__).with_name("requirements-postgres.txt").read_text().splitlines()
    return {line.partition("==")[0]: line for line in lines if not line.startswith("#")}


def require() -> None:
    """Comes before importing a module that needs the drivers, to fail with a clearer error."""
    if SETTINGS not in os.environ:
        raise CommandError("PostgreSQL is needed, but the pool's `plone` has no `postgres`")
    if not all(map(find_spec, MODULES)):
        raise CommandError("RelStorage or its drivers are missing: `convert` installs them")


def settings() -> dict[str, Any]:
    """How this process reaches PostgreSQL. It fails if it cannot."""
    require()
    return dict(json.loads(os.environ[SETTINGS]))
