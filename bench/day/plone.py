"""A Plone of 2,000 items: folders three deep with documents in them, and a folder of news."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from random import Random

from bench import plone
from bench.checks import require
from bench.day import content
from bench.day.content import DRAFTS, Change, Item, Kind, Layout, Listing, in_group
from bench.day.site import DOMAIN, HERE, Ban, Site, call_api, keep
from bench.rig import HOST, Rig, Server

WORKERS = 2
THREADS = 2
NEWS = "/news"
SECTIONS = [f"/section-{number}" for number in range(5)]
AREAS = [f"{section}/area-{number}" for section in SECTIONS for number in range(4)]
TOPICS = [f"{area}/topic-{number}" for area in AREAS for number in range(4)]
FOLDERS = [*SECTIONS, *AREAS, *TOPICS]
# With one draft, they fit on the first page of their folder's listing.
DOCUMENTS_EACH = 19
NEWS_ITEMS = 2000 - len(FOLDERS) - DOCUMENTS_EACH * len(TOPICS)
TYPES = ["File", "Image", "News Item", "Document", "Folder", "Collection", "Discussion Item"]
VIRTUAL_ROOT = f"/VirtualHostBase/http/{DOMAIN}:80/Plone/VirtualHostRoot"
FILLER = HERE / "fill_plone.py"

COUNTER = """
  <subscriber xmlns="http://namespaces.zope.org/zope"
      for="ZPublisher.interfaces.IPubEnd" handler="count_renders.{}" />
</configure>
"""
ZOPE_CONF = """
instancehome {instance}
clienthome {instance}/var
<environment>
  CHAMELEON_CACHE {templates}
</environment>
<zodb_db main>
  mount-point /
  cache-size 30000
  {storage}
</zodb_db>
"""
WSGI_INI = """
[app:zope]
use = egg:Zope#main
zope_conf = %(here)s/zope.conf
[pipeline:main]
pipeline = egg:Zope#httpexceptions zope
[server:main]
use = egg:waitress#main
listen = {address}
threads = {threads}
"""


def _layout() -> Layout:
    random, path_format = Random(0), "{group}/{slug}"
    public = [*TOPICS * DOCUMENTS_EACH, *[NEWS] * NEWS_ITEMS]
    random.shuffle(public)
    topics = random.sample(TOPICS, len(TOPICS))
    # A fifth of the drafts are news, as a fifth of the items are.
    drafts = [NEWS if number % 5 == 0 else topics[number] for number in range(DRAFTS)]
    random.shuffle(topics)

    def without_items(path: str) -> Listing:
        return Listing(path, in_group(path), size=0)

    return Layout(
        content.make_items(public, drafts, path_format),
        listings=[
            without_items("/"),
            Listing(NEWS, in_group(NEWS), size=30),
            *map(without_items, SECTIONS),
            Listing(f"{NEWS}?b_start:int=30", in_group(NEWS), size=30, start=30),
            *(Listing(topic, in_group(topic), size=DOCUMENTS_EACH + 1) for topic in topics),
            *map(without_items, AREAS),
        ],
        searches=content.searches("/@@search?SearchableText={}"),
        feeds=[
            Listing(f"{NEWS}/aggregator/{name}", in_group(NEWS), size=15)
            for name in ("rss.xml", "atom.xml")
        ],
        path_format=path_format,
        linked_groups=frozenset(TOPICS),
    )


class Plone(Site):
    title = "Plone"
    layout = _layout()
    capacity = WORKERS * THREADS
    backend_path = f'"{VIRTUAL_ROOT}" + bereq.url'
    # The function of count_renders.py that writes the log of renders.
    counter = "log_render"
    # Forecourt's settings for the site, and the number of its workers.
    settings = 'profile = "plone"'
    workers = WORKERS

    def __init__(self, rig: Rig) -> None:
        super().__init__(rig, self.build(rig))
        self._instance = self.folder / "plone"
        self._password = (self._instance / "admin-password").read_text().strip()
        [packages] = _python(self._instance).parents[1].glob("lib/*/site-packages")
        shutil.copy(HERE / "count_renders.py", packages)
        # Compiled templates are kept between runs, which only shortens the warming.
        (self._instance / "var/cache/foreign").symlink_to(rig.scratch / "day/templates")
        zcml = self._instance / "etc/site.zcml"
        zcml.write_text(zcml.read_text().replace("</configure>", COUNTER.format(self.counter)))

    @classmethod
    def build(cls, rig: Rig) -> Path:
        """Returns the folder with the site that each run copies, and builds it if need be."""
        kept = rig.scratch / "day/plone"
        wanted = {"folders": FOLDERS, "items": list(map(to_fill_in, cls.layout.items))}
        return keep(kept, wanted, [FILLER], lambda: fill(rig, kept, FILLER, "content.json"))

    def serve_with_forecourt(self, binary: Path) -> Server:
        pool = f"plone = {{ threads = {THREADS} }}\nworkers = {self.workers}"
        return self._start_forecourt(binary, self.settings, pool)

    def serve_alone(self) -> list[Server]:
        rig, programs = self.rig, _python(self._instance).parent
        storage, port = _storage(self._instance), rig.free_port()
        folder = rig.folder("zeo")
        (folder / "zeo.conf").write_text(
            f"<zeo>\naddress {HOST}:{port}\n</zeo>\n{_file_storage(storage, '1')}"
        )
        zeo = rig.start("ZEO", [f"{programs}/runzeo", "-C", "zeo.conf"], folder, port, rig.cores)
        zopes = [self._start_zope(f"server {HOST}:{port}") for _ in range(WORKERS)]
        self.roots += [root for server in [zeo, *zopes] for root in server.roots]
        return zopes

    def serve_beside_forecourt(self) -> Server:
        """Starts a Zope with nothing of ours on Forecourt's ZEO. It is not among the `roots`."""
        name = _storage(self._instance).name
        return self._start_zope(f"server {self._instance}/var/zeo.sock\nstorage {name}")

    def _start_zope(self, zeo: str) -> Server:
        folder, port = self.rig.folder("zope"), self.rig.free_port()
        storage = (
            f"<zeoclient>\n{zeo}\nblob-dir {_storage(self._instance)}/blobs\n"
            "shared-blob-dir on\ncache-size 128MB\n</zeoclient>"
        )
        _write_zope_conf(self.rig, folder, self._instance, storage)
        (folder / "wsgi.ini").write_text(WSGI_INI.format(address=f"{HOST}:{port}", threads=THREADS))
        command = [f"{_python(self._instance).parent}/runwsgi", "wsgi.ini"]
        return self.rig.start("Zope", command, folder, port, self.rig.cores)

    def purge_through(self, varnish: Server, *, caches_pages: bool) -> None:
        """Turns Plone's own purging on, and perhaps moderate caching for its pages."""
        purging = "plone.cachepurging.interfaces.ICachePurgingSettings"
        records: dict[str, object] = {
            f"{purging}.enabled": True,
            f"{purging}.cachingProxies": [f"http://{HOST}:{varnish.port}"],
        }
        if caches_pages:
            mapping = "plone.caching.interfaces.ICacheSettings.operationMapping"
            rules = call_api(varnish, self._password, "GET", f"/@registry/{mapping}", None)
            for view in "itemView", "folderView":
                rules[f"plone.content.{view}"] = "plone.app.caching.moderateCaching"
            records[mapping] = rules
            records["plone.app.caching.interfaces.IPloneCacheSettings.purgedContentTypes"] = TYPES
        call_api(varnish, self._password, "PATCH", "/@registry", records)

    def make(self, change: Change, front: Server) -> None:
        item = change.item
        edit = ("PATCH", item.path, {"text": _fields(item)["text"]})
        method, path, fields = {
            Kind.EDIT: edit,
            Kind.SAVE_DRAFT: edit,
            Kind.RETITLE: ("PATCH", item.path, {"title": item.title}),
            Kind.NEW_DRAFT: ("POST", item.group, _fields(item)),
            Kind.PUBLISH: ("POST", f"{item.path}/@workflow/publish", {}),
            Kind.RETRACT: ("POST", f"{item.path}/@workflow/retract", {}),
            Kind.COMMENT: ("POST", f"{item.path}/@comments", {"text": item.last_comment}),
        }[change.kind]
        call_api(front, self._password, method, path, fields)

    def narrowest_bans(self, change: Change) -> list[Ban]:
        item = change.item
        bans = [Ban(f"^{item.path}$"), Ban("^/@@search")]
        if item.group == NEWS:
            return [*bans, Ban(f"^{NEWS}", unless="/item-")]
        if change.kind in (Kind.EDIT, Kind.COMMENT):
            return [*bans, Ban(f"^{item.group}$")]
        # The navigation portlet of each document in the folder names this one.
        return [*bans, Ban(f"^{item.group}")]


def _fields(item: Item) -> dict[str, str]:
    """An item in the terms of the REST API."""
    kind = "News Item" if item.group == NEWS else "Document"
    names = {"@type": kind, "id": item.slug, "title": item.title}
    return {**names, "description": item.summary, "text": item.text}


def to_fill_in(item: Item) -> dict[str, object]:
    """An item as the script that fills a site takes it."""
    return {**_fields(item), "folder": item.group, "is_public": item.is_public}


def fill(rig: Rig, folder: Path, script: Path, *arguments: str) -> None:
    """Copies the new site of the `plone` section, whose environment it shares, and fills it."""
    source, instance = plone.install(rig), folder / "plone"
    shutil.copytree(source, instance, ignore=shutil.ignore_patterns("env", "reports", "*.sock"))
    manifest = json.loads((instance / "instance.json").read_text())
    manifest["python"] = str(_python(source))
    (instance / "instance.json").write_text(json.dumps(manifest))
    run_script(rig, folder, script, *arguments)


def run_script(rig: Rig, folder: Path, script: Path, *arguments: str) -> None:
    """Runs a script with Zope's Python, on the database of a site that is not being served."""
    instance = folder / "plone"
    _write_zope_conf(rig, folder, instance, _file_storage(_storage(instance)))
    command = [str(_python(instance)), "-B", "-P", str(script), "zope.conf", *arguments]
    environment = {**os.environ, "PYTHONPATH": str(HERE.parents[1])}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    require(done.returncode == 0, f"Plone could not be filled: {done.stderr[-2000:]}")


def _write_zope_conf(rig: Rig, folder: Path, instance: Path, storage: str) -> None:
    templates = rig.scratch / "day/templates"
    templates.mkdir(exist_ok=True)
    text = ZOPE_CONF.format(instance=instance, templates=templates, storage=storage)
    (folder / "zope.conf").write_text(text)


def _python(instance: Path) -> Path:
    return instance / str(json.loads((instance / "instance.json").read_text())["python"])


def _storage(instance: Path) -> Path:
    storages = json.loads((instance / "instance.json").read_text())["storages"]
    return instance / "var/storage" / str(storages["Plone"]["folder"])


def _file_storage(storage: Path, name: str = "") -> str:
    lines = [f"path {storage}/Data.fs", f"blob-dir {storage}/blobs", "pack-keep-old false"]
    return "\n".join([f"<filestorage {name}>", *lines, "</filestorage>\n"])
