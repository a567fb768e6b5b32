"""Every server that can be measured, by the name that `--only` takes, and how to start it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from bench import peers
from bench.forecourt import Forecourt
from bench.origin import Pages, document_root
from bench.rig import Rig, Server
from bench.tls import Certificate
from bench.watcher import watching

OURS = "forecourt"


@dataclass(frozen=True)
class Candidate:
    """A caching proxy that can be measured."""

    title: str
    start: Callable[[Rig, Server], Server]


CANDIDATES = {
    OURS: Candidate("Forecourt", lambda rig, upstream: Forecourt(rig, upstream).server),
    "nginx": Candidate("nginx cache", peers.nginx_cache),
    "haproxy": Candidate("HAProxy cache", peers.haproxy_cache),
    "varnish": Candidate("Varnish", peers.varnish),
    "chain": Candidate("nginx, Varnish, HAProxy in a chain", peers.chain),
}
# H2O has no cache, so it enters only where it can serve a file.
NAMES = [*CANDIDATES, "h2o"]


@dataclass(frozen=True)
class Running:
    """A server that has been started, with the title of its row in the tables."""

    title: str
    server: Server
    is_proxy: bool = True


def start_caches(rig: Rig, names: list[str], upstream: Server) -> dict[str, Running]:
    """Starts the chosen caches. Forecourt's API is polled, so its figures include that work."""
    candidates = CANDIDATES | {OURS: Candidate(CANDIDATES[OURS].title, start_watched)}
    chosen = {name: candidates[name] for name in names if name in candidates}
    return {name: Running(each.title, each.start(rig, upstream)) for name, each in chosen.items()}


def start_h2o(
    rig: Rig, names: list[str], root: Path, tls: Certificate | None = None
) -> dict[str, Running]:
    """Starts H2O on static files, which shows how little a response can cost."""
    if "h2o" not in names:
        return {}
    return {"h2o": Running("H2O, static file", peers.h2o_files(rig, root, tls), is_proxy=False)}


def start_watched(rig: Rig, upstream: Server, binary: Path | None = None) -> Server:
    """Starts Forecourt, and polls its API as a dashboard would for as long as it runs."""
    ours = Forecourt(replace(rig, binary=binary or rig.binary), upstream)
    rig.enter(watching(ours.control_socket))
    return ours.server


def start_file_servers(rig: Rig, names: list[str], root: Path) -> dict[str, Running]:
    starts: dict[str, Callable[[], Running]] = {
        OURS: lambda: Running("Forecourt", Forecourt(rig, root).server),
        "nginx": lambda: Running("nginx", peers.nginx_files(rig, root)),
        "h2o": lambda: Running("H2O", peers.h2o_files(rig, root)),
    }
    return {name: start() for name, start in starts.items() if name in names}


def start_with_tls(
    rig: Rig, names: list[str], upstream: Server, served: list[Pages], tls: Certificate
) -> dict[str, Running]:
    starts: dict[str, Callable[[], Running]] = {
        OURS: lambda: Running("Forecourt", Forecourt(rig, upstream, tls).server),
        "nginx": lambda: Running("nginx cache", peers.nginx_cache(rig, upstream, tls)),
        "haproxy": lambda: Running("HAProxy cache", peers.haproxy_cache(rig, upstream, tls)),
    }
    caches = {name: start() for name, start in starts.items() if name in names}
    return caches | start_h2o(rig, names, document_root(rig, *served), tls)
