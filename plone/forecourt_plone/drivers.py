"""The packages and settings that must be present before any PostgreSQL code is imported."""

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
    """The pinned requirement of each driver, by package name."""
    lines = Path(__file__).with_name("requirements-postgres.txt").read_text().splitlines()
    return {line.partition("==")[0]: line for line in lines if not line.startswith("#")}


def require() -> None:
    """Raises a clear error if the drivers or their settings are missing. Call it before imports."""
    if SETTINGS not in os.environ:
        raise CommandError("PostgreSQL is needed, but the pool's `plone` has no `postgres`")
    if not all(map(find_spec, MODULES)):
        raise CommandError("RelStorage or its drivers are missing: `convert` installs them")


def settings() -> dict[str, Any]:
    """The settings with which this process reaches PostgreSQL. Raises if there are none."""
    require()
    return dict(json.loads(os.environ[SETTINGS]))
