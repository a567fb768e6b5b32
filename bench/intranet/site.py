"""A copy of the intranet, and the three ways in which it is served."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.day import chain, plone
from bench.day.content import Item
from bench.day.plone import VIRTUAL_ROOT, Plone
from bench.day.site import keep
from bench.intranet import layout
from bench.intranet.browser import Entrance
from bench.intranet.layout import Person, closed_to_all_but
from bench.rig import Rig
from bench.servers import OURS

FILLER = Path(__file__).parent / "fill.py"
TITLES = {OURS: "Forecourt", "zope": "Bare Zope", "chain": "The chain"}
# Varnish passes every request that has a cookie, so the theme's files are asked for without one.
SHARED_FILES = r"""
    sub vcl_recv {
        if (req.url ~ "/(\+\+(resource|plone|theme|webresource|unique)\+\+|@@iconresolver/)") {
            unset req.http.Cookie;
        }
    }
"""


class Intranet(Plone):
    title = "The intranet"
    layout = layout.LAYOUT
    counter = "log_request"
    settings = f'{Plone.settings}\ncache.logged_in = "shared"'

    @classmethod
    def build(cls, rig: Rig) -> Path:
        kept = rig.scratch / "day/intranet"
        wanted = {
            "people": list(map(_person, [*layout.PEOPLE, layout.TESTER])),
            "password": layout.PASSWORD,
            "folders": {path: closed_to_all_but(path) for path in layout.FOLDERS},
            "pictures": layout.PICTURES,
            "items": list(map(_item, cls.layout.items)),
        }
        scripts = [FILLER, plone.FILLER]
        return keep(
            kept, wanted, scripts, lambda: plone.fill(rig, kept, FILLER, "fill", "content.json")
        )

    def open_to_strangers(self, section: str) -> None:
        """Call this before the site is served."""
        plone.run_script(self.rig, self.folder, FILLER, "open", section)


def _person(person: Person) -> dict[str, object]:
    more = ["editors", f"{person.group}-editors"] if person.is_editor else []
    return {"login": person.login, "name": person.name, "groups": [person.group, *more]}


def _item(item: Item) -> dict[str, object]:
    picture, rest = divmod(item.number, layout.ILLUSTRATED_ONE_IN)
    return {
        **plone.to_fill_in(item),
        "owner": layout.owner(item).login,
        "is_private": not item.is_public or closed_to_all_but(item.path) is not None,
        "picture": None if rest else picture % layout.PICTURES,
    }


@dataclass(frozen=True)
class Contender:
    """An intranet that is being served."""

    site: Intranet
    # Visitors are spread over these.
    entrances: list[Entrance]
    # A Zope with nothing of ours in it or in front of it, on the same database.
    reference: Entrance


def with_forecourt(site: Intranet) -> Contender:
    front = site.serve_with_forecourt(site.rig.binary)
    return Contender(site, [Entrance(front)], Entrance(site.serve_beside_forecourt(), VIRTUAL_ROOT))


def _bare(site: Intranet) -> Contender:
    zopes = [Entrance(zope, VIRTUAL_ROOT) for zope in site.serve_alone()]
    return Contender(site, zopes, zopes[0])


def _behind_chain(site: Intranet) -> Contender:
    running = chain.start(site, forces_lifetime=False, more_rules=SHARED_FILES)
    site.purge_through(running.varnish, caches_pages=False)
    return Contender(site, [Entrance(running.front)], Entrance(running.backends[0], VIRTUAL_ROOT))


STARTS: dict[str, Callable[[Intranet], Contender]] = {
    OURS: with_forecourt,
    "zope": _bare,
    "chain": _behind_chain,
}
