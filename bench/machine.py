"""The hardware and versions that a report was measured with."""

import os
import platform
import re
import subprocess
from pathlib import Path

from bench import procfs

VERSION_COMMANDS = {
    "nginx": ["nginx", "-v"],
    "HAProxy": ["haproxy", "-v"],
    "Varnish": ["varnishd", "-V"],
    "H2O": ["h2o", "--version"],
    "h2load": ["h2load", "--version"],
    "wrk": ["wrk", "-v"],
}


def describe() -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    memory = procfs.size(Path("/proc/meminfo"), "MemTotal") / 2**30
    versions = ", ".join(f"{name} {_version(run)}" for name, run in VERSION_COMMANDS.items())
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB, "
        f"Linux {platform.release()}, loopback. {versions}."
    )


def _version(command: list[str]) -> str:
    run = subprocess.run(command, capture_output=True, text=True, timeout=10)
    version = re.search(r"\d+\.\d+\.\d+", run.stdout + run.stderr)
    return version[0] if version else "(unknown version)"
