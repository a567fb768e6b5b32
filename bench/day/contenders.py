"""What stands in front of a site for the day: a build of Forecourt, or a setting of the chain."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.day import chain
from bench.day.content import Change
from bench.day.plone import Plone
from bench.day.site import Ban, Site
from bench.day.wordpress import WordPress
from bench.rig import Server

OURS = "forecourt"
BASELINE = "baseline"
# Plone sends its purges from a thread, after it has answered. The next visit leaves it this long.
PURGE_SECONDS = 0.5
TITLES = {
    OURS: "Forecourt",
    BASELINE: "The baseline build",
    "advised": "The chain, as advised",
    "moderate": "The chain, with moderate caching",
    "ban-all": "The chain, banning everything",
    "ban-tuned": "The chain, with bans fitted to the site",
}


@dataclass(frozen=True)
class Front:
    """A contender that runs."""

    server: Server
    # Called as soon as the application has answered a change, and before the next visit.
    after_change: Callable[[Change], None] = lambda _: None


def applies(name: str, application: type[Site]) -> bool:
    return name != "moderate" or application is Plone


def start(name: str, site: Site, binary: Path | None) -> Front:
    """Starts this build of Forecourt, or without one the chain in the named setting."""
    if binary:
        return Front(site.serve_with_forecourt(binary))
    if name == "ban-all":
        return _banning(site, lambda change: [Ban("^/")] if change.kind.is_visible else [])
    if name == "ban-tuned":
        return _banning(
            site, lambda change: site.narrowest_bans(change) if change.kind.is_visible else []
        )
    if isinstance(site, WordPress):
        return _banning(site, site.advised_bans)
    assert isinstance(site, Plone)
    running = chain.start(site, forces_lifetime=False)
    site.purge_through(running.varnish, caches_pages=name == "moderate")
    return Front(running.front, lambda _: time.sleep(PURGE_SECONDS))


def _banning(site: Site, bans: Callable[[Change], list[Ban]]) -> Front:
    """The chain, with bans that we send for the application, so that they cost it nothing."""
    running = chain.start(site, forces_lifetime=True)

    def after_change(change: Change) -> None:
        for ban in bans(change):
            running.ban(ban)

    return Front(running.front, after_change)
