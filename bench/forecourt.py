"""The server under test."""

import json
import subprocess

from bench.checks import require
from bench.rig import HOST, Rig, Server


class Forecourt:
    def __init__(self, rig: Rig, upstream: Server, **settings: str) -> None:
        folder, port = rig.folder("forecourt"), rig.free_port()
        lines = [
            f'listen = ["{HOST}:{port}"]',
            'state_dir = "state"',
            "threads = 1",
            *(f'{name} = "{value}"' for name, value in settings.items()),
            "[pool.app]",
            f'servers = ["http://{HOST}:{upstream.port}"]',
            "[[site]]",
            'hosts = ["*"]',
            'pool = "app"',
        ]
        (folder / "forecourt.toml").write_text("\n".join(lines) + "\n")
        self._binary, self._folder = str(rig.binary), folder
        self.server = rig.start("forecourt", self._command("run"), folder, port)

    def cache_status(self, name: str) -> int:
        command = [*self._command("status"), "--json"]
        status = subprocess.run(
            command, cwd=self._folder, capture_output=True, text=True, timeout=30
        )
        require(status.returncode == 0, f"forecourt status failed: {status.stderr.strip()}")
        cache = json.loads(status.stdout).get("cache", {})
        require(name in cache, f"forecourt status has no cache.{name}")
        return int(cache[name])

    def _command(self, verb: str) -> list[str]:
        return [self._binary, verb, "-c", "forecourt.toml"]
