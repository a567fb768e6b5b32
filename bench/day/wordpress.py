"""A WordPress of 2,000 posts, each with a category and a tag, in the theme that it comes with."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from random import Random
from urllib.parse import urlencode

from bench import nginx
from bench.checks import require, wait_until
from bench.day import content
from bench.day.content import DRAFTS, Change, Item, Kind, Layout, Listing, in_group
from bench.day.site import HERE, Ban, Site, call_api, keep, send
from bench.rig import HOST, Rig, Server

PACKAGED = Path("/usr/share/wordpress")
POSTS = 2000
CATEGORIES = [f"category-{number}" for number in range(20)]
TAGS = 100
PER_PAGE = 10
API = "/wp-json/wp/v2/posts"
IS_ROOT = os.geteuid() == 0

FPM_CONF = """
[global]
error_log = /dev/stderr
[site]
listen = {address}
pm = static
pm.max_children = {children}
"""
FASTCGI = """
    root "{root}";
    location / {{ try_files $uri /index.php$is_args$args; }}
    location ~ \\.php$ {{
        include /etc/nginx/fastcgi.conf;
        fastcgi_pass {address};
    }}
"""


def _tag(item: Item) -> str:
    return f"tag-{item.number % TAGS}"


def _layout() -> Layout:
    random, path_format = Random(0), "/{slug}/"
    public, drafts = random.choices(CATEGORIES, k=POSTS), random.choices(CATEGORIES, k=DRAFTS)

    def everything(path: str, start: int = 0) -> Listing:
        return Listing(path, lambda _: True, PER_PAGE, start)

    def categories(suffix: str, start: int = 0) -> list[Listing]:
        return [
            Listing(f"/category/{name}/{suffix}", in_group(name), PER_PAGE, start)
            for name in CATEGORIES
        ]

    def tagged(name: str) -> Listing:
        return Listing(f"/tag/{name}/", lambda item: _tag(item) == name, PER_PAGE)

    return Layout(
        content.make_items(public, drafts, path_format),
        listings=[
            everything("/"),
            everything("/page/2/", PER_PAGE),
            *categories(""),
            everything("/page/3/", 2 * PER_PAGE),
            *(tagged(f"tag-{number}") for number in range(TAGS)),
            *categories("page/2/", PER_PAGE),
        ],
        searches=content.searches("/?s={}"),
        feeds=[everything("/feed/"), *categories("feed/")],
        path_format=path_format,
    )


class WordPress(Site):
    title = "WordPress"
    layout = _layout()

    def __init__(self, rig: Rig) -> None:
        kept = rig.scratch / "day/wordpress"
        posts = [
            {
                **_fields(item),
                "category": item.group,
                "tag": _tag(item),
                "is_public": item.is_public,
            }
            for item in self.layout.items
        ]
        files = [HERE / "fill_wordpress.php", HERE / "wp-config.php"]
        super().__init__(rig, keep(kept, posts, files, lambda: _build(rig, kept)))
        made = json.loads((self.folder / "site.json").read_text())
        self._password: str = made["password"]
        self._ids: list[int] = made["posts"]
        self._categories: dict[str, int] = made["categories"]
        self.roots.append(_start_database(rig, self.folder))

    def serve_with_forecourt(self, binary: Path) -> Server:
        # Another user could not enter the scratch folder.
        user = 'user = "root"' if IS_ROOT else ""
        pool = f"php = {{ children = {self.capacity} }}\n{user}"
        return self._start_forecourt(binary, 'root = "public"\nprofile = "wordpress"', pool)

    def serve_alone(self) -> list[Server]:
        rig, folder, port = self.rig, self.rig.folder("fpm"), self.rig.free_port()
        address = f"{HOST}:{port}"
        (folder / "fpm.conf").write_text(FPM_CONF.format(address=address, children=self.capacity))
        program = max(Path("/usr/sbin").glob("php-fpm*"))
        command = [str(program), "--nodaemonize", "--allow-to-run-as-root", "-y", "fpm.conf"]
        self.roots += rig.start("PHP-FPM", command, folder, port, rig.cores).roots
        # Varnish speaks no FastCGI. This nginx counts as part of the chain, not of the application.
        server = FASTCGI.format(root=self.folder / "public", address=address)
        return [nginx.start(rig, "nginx", server=server)]

    def make(self, change: Change, front: Server) -> None:
        item = change.item
        if change.kind is Kind.NEW_DRAFT:
            draft = {**_fields(item), "categories": [self._categories[item.group]]}
            self._ids.append(call_api(front, self._password, "POST", API, draft)["id"])
        elif change.kind is Kind.COMMENT:
            author = {"author": "A reader", "email": "reader@example.test"}
            form = {**author, "comment": item.last_comment, "comment_post_ID": self._id(item)}
            kind = {"Content-Type": "application/x-www-form-urlencoded"}
            send(front, "POST", "/wp-comments-post.php", kind, urlencode(form))
        else:
            fields = {
                Kind.EDIT: {"content": _fields(item)["content"]},
                Kind.SAVE_DRAFT: {"content": _fields(item)["content"]},
                Kind.RETITLE: {"title": item.title},
                Kind.PUBLISH: {"status": "publish"},
                Kind.RETRACT: {"status": "draft"},
            }[change.kind]
            call_api(front, self._password, "POST", f"{API}/{self._id(item)}", fields)

    def advised_bans(self, change: Change) -> list[Ban]:
        """Those of the day's pages that the plug-in Proxy Cache Purge purges for any change."""
        item = change.item
        paths = [item.path, "/", "/feed/", f"/category/{item.group}/", f"/tag/{_tag(item)}/"]
        return [Ban(f"^{path}$") for path in paths]

    def narrowest_bans(self, change: Change) -> list[Ban]:
        item = change.item
        if change.kind is Kind.COMMENT:
            # The theme's listings show no comments, but feeds count them.
            return [Ban(f"^({item.path}|/feed/|/category/{item.group}/feed/)$")]
        lists = f"^/($|\\?s=|page/|feed/|category/{item.group}/|tag/{_tag(item)}/)"
        return [Ban(f"^{item.path}$"), Ban(lists)]

    def _id(self, item: Item) -> int:
        return self._ids[item.number]


def _fields(item: Item) -> dict[str, str]:
    """A post in the terms of the REST API, as the block editor would save it."""
    blocks = item.text.replace("<p>", "<!-- wp:paragraph --><p>")
    blocks = blocks.replace("</p>", "</p><!-- /wp:paragraph -->")
    return {"slug": item.slug, "title": item.title, "content": blocks}


def _build(rig: Rig, folder: Path) -> None:
    require(PACKAGED.exists(), "WordPress is missing: install Debian's package `wordpress`")
    shutil.copytree(PACKAGED, folder / "public", ignore_dangling_symlinks=True)
    shutil.copy(HERE / "wp-config.php", folder / "public")
    (folder / "db").mkdir()
    with rig.scope():
        _start_database(rig, folder)
        command = ["php", str(HERE / "fill_wordpress.php")]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        require(done.returncode == 0, f"WordPress could not be filled: {done.stdout}{done.stderr}")


def _start_database(rig: Rig, folder: Path) -> int:
    """Starts MariaDB, and returns its process ID. Without accounts it needs no system tables."""
    socket = folder / "db.sock"
    command = [
        *("mariadbd", "--no-defaults", "--skip-networking", "--skip-grant-tables"),
        *(f"--datadir={folder}/db", f"--socket={socket}", "--innodb-log-file-size=16M"),
        *(["--user=root"] if IS_ROOT else []),
    ]
    process = rig.spawn("MariaDB", command, rig.folder("mariadb"), rig.cores)
    wait_until(socket.exists, "MariaDB does not listen")
    return process.pid
