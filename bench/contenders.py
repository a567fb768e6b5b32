"""Every server that can be measured, by the name that `--only` takes."""

from collections.abc import Callable
from dataclasses import dataclass

from bench import peers
from bench.forecourt import Forecourt
from bench.rig import Rig, Server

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
