"""Every server that can be measured, by the name that `--only` takes."""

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
class Contender:
    title: str
    start: Callable[[Rig, Server], Server]


CONTENDERS = {
    OURS: Contender("Forecourt", lambda rig, upstream: Forecourt(rig, upstream).server),
    "nginx": Contender("nginx cache", peers.nginx_cache),
    "haproxy": Contender("HAProxy cache", peers.haproxy_cache),
    "varnish": Contender("Varnish", peers.varnish),
    "chain": Contender("nginx, Varnish, HAProxy in a chain", peers.chain),
}
# H2O has no cache, so it enters only where it can serve a file.
NAMES = [*CONTENDERS, "h2o"]


@dataclass(frozen=True)
class Entrant:
    """A contender that is running."""

    title: str
    server: Server
    is_proxy: bool = True


def start_caches(rig: Rig, names: list[str], upstream: Server) -> dict[str, Entrant]:
    """Ours is watched, so that its figures include its statistics."""
    contenders = CONTENDERS | {OURS: Contender(CONTENDERS[OURS].title, start_watched)}
    chosen = {name: contenders[name] for name in names if name in contenders}
    return {name: Entrant(each.title, each.start(rig, upstream)) for name, each in chosen.items()}


def start_h2o(
    rig: Rig, names: list[str], root: Path, tls: Certificate | None = None
) -> dict[str, Entrant]:
    """It stands beside the caches for what a response can cost at least."""
    if "h2o" not in names:
        return {}
    return {"h2o": Entrant("H2O, static file", peers.h2o_files(rig, root, tls), is_proxy=False)}


def start_watched(rig: Rig, upstream: Server, binary: Path | None = None) -> Server:
    """Starts Forecourt, and polls its API as a dashboard would for as long as it runs."""
    ours = Forecourt(replace(rig, binary=binary or rig.binary), upstream)
    rig.enter(watching(ours.control_socket))
    return ours.server


def start_file_servers(rig: Rig, names: list[str], root: Path) -> dict[str, Entrant]:
    starts: dict[str, Callable[[], Entrant]] = {
        OURS: lambda: Entrant("Forecourt", Forecourt(rig, root).server),
        "nginx": lambda: Entrant("nginx", peers.nginx_files(rig, root)),
        "h2o": lambda: Entrant("H2O", peers.h2o_files(rig, root)),
    }
    return {name: start() for name, start in starts.items() if name in names}


def start_with_tls(
    rig: Rig, names: list[str], upstream: Server, served: list[Pages], tls: Certificate
) -> dict[str, Entrant]:
    starts: dict[str, Callable[[], Entrant]] = {
        OURS: lambda: Entrant("Forecourt", Forecourt(rig, upstream, tls).server),
        "nginx": lambda: Entrant("nginx cache", peers.nginx_cache(rig, upstream, tls)),
        "haproxy": lambda: Entrant("HAProxy cache", peers.haproxy_cache(rig, upstream, tls)),
    }
    caches = {name: start() for name, start in starts.items() if name in names}
    return caches | start_h2o(rig, names, document_root(rig, *served), tls)
