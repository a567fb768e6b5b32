"""Loads over TLS. The client offers one cipher and one group, and never resumes a session."""

import re
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass

from bench.checks import BenchError, require
from bench.origin import PAGE, Pages
from bench.rig import HOST, Rig, Server
from bench.tls import Certificate

CIPHER = "TLS_AES_128_GCM_SHA256"
GROUP = "X25519"
TERMS = f"TLS 1.3 with `{CIPHER}`, {GROUP} for the key exchange, and one P-256 certificate."
AGREED = ("TLS Protocol: TLSv1.3", f"Cipher: {CIPHER}", f"Server Temp Key: {GROUP}")
STREAMS = ("-c16", "-m10")
HANDSHAKES_AT_ONCE = 200
MIXED_URLS = 1_000


@dataclass(frozen=True)
class Requests:
    """Over HTTP/2, on connections that stay open."""

    certificate: Certificate
    description = f"`h2load -t1 {' '.join(STREAMS)}`"

    def verify(self, server: Server, pages: Pages) -> None:
        _verify(server, pages, self.certificate, "2")

    def run(self, server: Server, pages: Pages, seconds: int) -> int:
        return _run(server, pages, seconds, "h2", *STREAMS, f"-D{seconds}")


@dataclass(frozen=True)
class Handshakes:
    """A new connection for each request, over HTTP/1.1."""

    certificate: Certificate
    description = f"`h2load --h1 -t1 -c{HANDSHAKES_AT_ONCE} -n{HANDSHAKES_AT_ONCE}`, repeated,"

    def verify(self, server: Server, pages: Pages) -> None:
        _verify(server, pages, self.certificate, "1.1")

    def run(self, server: Server, pages: Pages, seconds: int) -> int:
        batch = ("--h1", f"-c{HANDSHAKES_AT_ONCE}", f"-n{HANDSHAKES_AT_ONCE}")
        answered, end = 0, time.monotonic() + seconds
        while time.monotonic() < end:
            answered += _run(server, pages, seconds, "http/1.1", *batch)
        return answered


def mix(rig: Rig, server: Server, all_pages: Sequence[Pages], seconds: int) -> None:
    """Crawls over both protocols and in every coding at once. The server may refuse some of it."""
    urls = rig.folder("mix") / "urls"
    names = range(MIXED_URLS)
    urls.write_text("".join(f"{_url(server, pages, n)}\n" for n in names for pages in all_pages))
    start = ("setpriv", "--pdeathsig", "TERM", "h2load", "-t1", f"-D{seconds}", f"-i{urls}")
    groups = [
        subprocess.Popen(
            [*start, *clients, f"-HAccept-Encoding: {coding}"], stdout=subprocess.PIPE, text=True
        )
        for coding in ("gzip", "br", "zstd")
        for clients in (("--h1", "-c16"), ("-c4", "-m8"))
    ]
    reports = "".join(crowd.communicate(timeout=seconds + 30)[0] for crowd in groups)
    answered = sum(map(int, re.findall(r"(\d+) 2xx", reports)))
    require(answered > MIXED_URLS, f"{server.name} answered too little of the mix:\n{reports}")


def _url(server: Server, pages: Pages, name: object = PAGE) -> str:
    return f"https://{HOST}:{server.port}{pages.path(name)}"


def _verify(server: Server, pages: Pages, certificate: Certificate, version: str) -> None:
    command = [
        *("curl", "--disable", "--silent", "--show-error", "--noproxy", "*", f"--http{version}"),
        *("--cacert", str(certificate.chain)),
        *("--write-out", "%{stderr}%{http_version} %{http_code}", _url(server, pages)),
    ]
    run = subprocess.run(command, capture_output=True, timeout=30)
    outcome = run.stderr.decode()
    require(outcome == f"{version} 200", f"{server.name}: {pages.path()} gave {outcome}")
    require(run.stdout == pages.body, f"{server.name}: wrong body for {pages.path()}")


def _run(server: Server, pages: Pages, seconds: int, protocol: str, *arguments: str) -> int:
    command = [
        *("setpriv", "--pdeathsig", "TERM"),
        *("h2load", "-t1", f"--tls13-ciphers={CIPHER}", f"--groups={GROUP}", *arguments),
        _url(server, pages),
    ]
    run = subprocess.run(command, capture_output=True, text=True, timeout=seconds + 30)
    context = f"{server.name}, {pages.path()}:\n{run.stdout}{run.stderr}"
    require(run.returncode == 0, f"h2load failed: {context}")
    for line in (*AGREED, f"Application protocol: {protocol}"):
        require(line in run.stdout, f"no `{line}`: {context}")

    def figure(label: str) -> int:
        if found := re.search(rf"(\d+)\)? {label}\b", run.stdout):
            return int(found[1])
        raise BenchError(f"h2load reports no `{label}`: {context}")

    requests = figure("succeeded")
    require(requests > 0, f"no answers: {context}")
    errors = ("failed", "errored", "timeout", "3xx", "4xx", "5xx")
    require(not any(map(figure, errors)), f"errors: {context}")
    require(figure("data") >= requests * pages.size, f"short bodies: {context}")
    return requests
