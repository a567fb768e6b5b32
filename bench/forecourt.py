"""Starts Forecourt for a measurement, and runs its commands."""

import json
import subprocess
from pathlib import Path
from typing import Any

from bench.checks import require
from bench.rig import HOST, Rig, Server
from bench.tls import Certificate


class Forecourt:
    def __init__(
        self,
        rig: Rig,
        source: Server | Path,
        tls: Certificate | None = None,
        max_active: int | None = None,
        site: str = "",
        tables: str = "",
        **settings: str,
    ) -> None:
        """Proxies to an origin, or serves a directory. `site` and `tables` are extra TOML."""
        folder, port = rig.folder("forecourt"), rig.free_port()
        lines = [
            f'{"listen_tls" if tls else "listen"} = ["{HOST}:{port}"]',
            'state_dir = "state"',
            f"threads = {rig.threads}",
            *(f'{name} = "{value}"' for name, value in settings.items()),
            "[[site]]",
            'hosts = ["*"]',
            site,
        ]
        if tls:
            lines.append(f'tls = {{ cert = "{tls.chain}", key = "{tls.key}" }}')
        if isinstance(source, Path):
            lines.append(f'root = "{source}"')
        else:
            lines += ['pool = "app"', "[pool.app]", f'servers = ["http://{HOST}:{source.port}"]']
        if max_active:
            lines.append(f"max_active = {max_active}")
        (folder / "forecourt.toml").write_text("\n".join([*lines, tables]) + "\n")
        self._binary, self._folder = str(rig.binary), folder
        self.control_socket = folder / "state/control.sock"
        self.server = rig.start("forecourt", self._command("run"), folder, port)

    def command(self, verb: str) -> Any:
        return report_of(self._command(verb), self._folder)

    def status(self) -> Any:
        return self.command("status")

    def cache_status(self, name: str) -> int:
        cache = self.status().get("cache", {})
        require(name in cache, f"forecourt status has no cache.{name}")
        return int(cache[name])

    def _command(self, verb: str) -> list[str]:
        return [self._binary, verb, "-c", "forecourt.toml"]


def report_of(command: list[str], folder: Path) -> Any:
    words = [*command, "--json"]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=60)
    require(done.returncode == 0, f"forecourt {command[1]} failed: {done.stderr.strip()}")
    return json.loads(done.stdout)
