"""The one certificate that every server presents."""

import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bench.rig import HOST, Rig


@dataclass(frozen=True)
class Certificate:
    """Self-signed, with a P-256 key."""

    chain: Path
    key: Path

    @classmethod
    def make(cls, rig: Rig) -> Self:
        folder = rig.folder("certificate")
        made = cls(folder / "site.pem", folder / "site.pem.key")
        command = [
            *("openssl", "req", "-x509", "-nodes", "-days", "30", "-subj", "/CN=localhost"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-addext", f"subjectAltName=DNS:localhost,IP:{HOST}"),
            *("-addext", "basicConstraints=critical,CA:FALSE"),
            *("-out", str(made.chain), "-keyout", str(made.key)),
        ]
        subprocess.run(command, capture_output=True, check=True, timeout=30)
        return made
