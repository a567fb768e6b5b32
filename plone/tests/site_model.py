"""Random changes to a real Plone site, and the pages that might show them."""

import random
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

from rig import picture

WORDS = ("apple", "banana", "cherry", "damson", "elder", "fig", "grape", "hazel")
TYPES = ("Document", "Document", "Folder", "Folder", "News Item", "Event", "Image", "Collection")
NAMES = ("alpha", "beta", "gamma", "index_html", "notice")
MAX_ITEMS = 24
QUERY = "plone.app.querystring.operation"
SETTINGS = {
    "plone.site_title": ("One", "Two"),
    "plone.navigation_depth": (1, 1, 2, 3),
    "plone.nonfolderish_tabs": (True, False),
    "plone.show_excluded_items": (True, False),
    "plone.allow_anon_views_about": (True, False),
}
SITE_PAGES = (
    "/",
    "/sitemap",
    "/sitemap.xml.gz?page=1",
    "/news/aggregator/RSS",
    "/@@search?SearchableText=apple&sort_on=sortable_title",
    "/++api++/@navigation?expand.navigation.depth=2",
    "/++api++/@search?SearchableText=banan*&sort_on=sortable_title",
    "/++api++/@search?SearchableText=fig+OR+hazel&sort_on=sortable_title&metadata_fields=_all",
    "/++api++/@search?Subject=cherry&sort_on=sortable_title",
    "/++api++/@search?portal_type=Document&sort_on=sortable_title&b_size=2",
    "/@@trial?do=show_keywords",
    "/@@trial?do=show_notes",
    "/@@trial?do=show_notice",
    "/@@trial?do=show_raw_index",
)
ITEM_PAGES = (
    *["{}"] * 4,
    "/++api++{}",
    "/++api++{}?expand=breadcrumbs,contextnavigation",
    "/++api++{}/@comments",
    "{}/@@trial?do=show_notes",
    "{}/@@trial?do=show_notice",
    "{}/@@trial?do=show_children",
    "{}/@@trial?do=show_referrers",
    "{}/beta",
)


class SiteModel:
    def __init__(self, worker, seed):
        self.worker, self.random, self.count = worker, random.Random(seed), 0
        self.items = {}
        self.trial("", "allow_comments")
        worker.api(
            "PATCH", "/@registry", {"plone.enable_sitemap": True, "plone.navigation_depth": 1}
        )
        worker.api(
            "POST", "/@users", {"username": "ann", "password": "x" * 12, "email": "a@b.test"}
        )
        for _ in range(10):
            self.add()

    def trial(self, path, action, **fields):
        target = f"{path}/@@trial?{urlencode({'do': action, **fields})}"
        assert self.worker.visit(target, "POST", headers=self.worker.login()).status == 200

    def any_page(self):
        return self.random.choice(ITEM_PAGES).format(self.pick())

    def change(self):
        """Makes one change, and says which."""
        changes = [self.edit] * 5 + [self.publish_or_retract] * 3 + [self.add] * 3
        changes += [self.move, self.rename, self.reorder, self.delete, self.share, self.comment]
        changes += [self.annotate, self.set_dates, self.relate, self.arrange, self.configure]
        change = self.random.choice(changes)
        if not MAX_ITEMS // 3 <= len(self.items) <= MAX_ITEMS:
            change = self.delete if len(self.items) > MAX_ITEMS else self.add
        return f"{change.__name__} {change()}"

    def pick(self, *types):
        fitting = [path for path, kind in self.items.items() if not types or kind in types]
        return self.random.choice(sorted(fitting)) if fitting else ""

    def folder(self):
        return "" if self.random.random() < 0.2 else self.pick("Folder")

    def words(self):
        self.count += 1
        return f"{' '.join(self.random.sample(WORDS, 2))} {self.count}"

    def free_name(self, folder):
        name = self.random.choice(NAMES)
        self.count += 1
        is_free = f"{folder}/{name}" not in self.items and self.random.random() < 0.5
        return name if is_free else f"item-{self.count}"

    def date(self):
        self.count += 1
        days = self.random.choice((-30, -2, 2, 30))
        moment = datetime.now(UTC) + timedelta(days=days, minutes=self.count * 3 % 1000)
        return moment.replace(second=0, microsecond=0)

    def api(self, method, path, fields=None, may_be_refused=False):
        expect = (200, 201, 204, 400) if may_be_refused else (200, 201, 204)
        return self.worker.api(method, path or "/", fields, expect=expect)

    def add(self):
        folder, kind = self.folder(), self.random.choice(TYPES) if self.items else "Folder"
        name = self.free_name(folder)
        fields = {"@type": kind, "id": name, "title": self.words(), "allow_discussion": True}
        if kind == "Image":
            fields["image"] = picture(40)
        elif kind == "Event":
            start = self.date()
            fields |= {"start": start.isoformat(), "end": (start + timedelta(hours=1)).isoformat()}
        elif kind == "Collection":
            fields |= {"query": self.criteria(), "sort_on": "sortable_title", "limit": 3}
        if self.api("POST", folder, fields, may_be_refused=True).status == 400:
            return "nothing"
        self.items[path := f"{folder}/{name}"] = kind
        if kind != "Image" and self.random.random() < 0.7:
            self.api("POST", f"{path}/@workflow/publish", {"effective": self.past()})
        return path

    def past(self):
        return (self.date() - timedelta(days=40)).isoformat()

    def criteria(self):
        options = (
            ("portal_type", "selection.any", ["Document", "News Item"]),
            ("Subject", "selection.any", self.random.sample(WORDS, 3)),
            ("SearchableText", "string.contains", self.random.choice(WORDS)),
            ("Title", "string.contains", self.random.choice(WORDS)),
            ("path", "string.relativePath", "..::1"),
            ("start", "date.afterToday", ""),
        )
        chosen = self.random.sample(options, self.random.randint(1, 2))
        return [{"i": index, "o": f"{QUERY}.{how}", "v": value} for index, how, value in chosen]

    def edit(self):
        path = self.pick()
        link = f'<a href="resolveuid/{self.uid(self.pick())}">link</a>'
        image = f'<img src="resolveuid/{self.uid(self.pick("Image"))}/@@images/image/mini">'
        options = {
            "title": self.words(),
            "description": self.words(),
            "text": f"<p>{self.words()} {self.random.choice(('', link, image))}</p>",
            "subjects": self.random.sample(WORDS, 2),
            "exclude_from_nav": self.random.random() < 0.4,
            "image": picture(self.random.randint(20, 60)),
            "nextPreviousEnabled": True,
        }
        name = self.random.choice([*options, "text", "title"])
        self.api("PATCH", path, {name: options[name]})
        return f"{name} of {path}"

    def uid(self, path):
        return self.api("GET", f"{path}/@search?path.depth=0&metadata_fields=UID").json["items"][0][
            "UID"
        ]

    def publish_or_retract(self):
        path = self.pick("Document", "Folder", "News Item", "Event", "Collection")
        if not path:
            return "nothing"
        is_public = self.api("GET", f"{path}/@workflow").json["state"]["id"] == "published"
        fields = {} if is_public else {"effective": self.past()}
        self.api("POST", f"{path}/@workflow/{'retract' if is_public else 'publish'}", fields)
        return path

    def follow(self, old, new):
        for path in [path for path in self.items if f"{path}/".startswith(f"{old}/")]:
            kind = self.items.pop(path)
            if new:
                self.items[new + path.removeprefix(old)] = kind

    def move(self):
        path, folder = self.pick(), self.folder()
        if f"{folder}/".startswith(f"{path}/") or folder == path.rpartition("/")[0]:
            return "nothing"
        [moved] = self.api("POST", f"{folder}/@move", {"source": path}).json
        self.follow(path, moved["target"].removeprefix("http://example.test"))
        return f"{path} to {folder}"

    def rename(self):
        path = self.pick()
        folder = path.rpartition("/")[0]
        name = self.free_name(folder)
        if self.api("PATCH", path, {"id": name}, may_be_refused=True).status != 400:
            self.follow(path, f"{folder}/{name}")
        return f"{path} to {name}"

    def reorder(self):
        folder, _, name = self.pick().rpartition("/")
        delta = self.random.choice(("top", "bottom", 1, -1))
        self.trial(folder, "reorder", name=name, delta=delta)
        return f"{folder}/{name} by {delta}"

    def delete(self):
        path = self.pick()
        # Plone catalogs a deleted folder's items again when it deletes their comments.
        search = f"{path}/@search?portal_type=Discussion+Item&b_size=100"
        for comment in (
            self.api("GET", search).json["items"] if self.items[path] == "Folder" else ()
        ):
            item, _, name = comment["@id"].partition("/++conversation++default/")
            self.api("DELETE", f"{item.removeprefix('http://example.test')}/@comments/{name}")
        self.api("DELETE", path)
        self.follow(path, None)
        return path

    def share(self):
        path, is_reader = self.pick(), self.random.random() < 0.5
        entries = [{"id": "ann", "type": "user", "roles": {"Reader": is_reader}}]
        self.api("POST", f"{path}/@sharing", {"entries": entries, "inherit": is_reader})
        return path

    def comment(self):
        if not (path := self.pick("Document", "News Item", "Event")):
            return "nothing"
        comments = self.api("GET", f"{path}/@comments").json["items"]
        if comments and self.random.random() < 0.5:
            target = f"{path}/@comments/{comments[0]['comment_id']}"
            self.api(self.random.choice(("PATCH", "DELETE")), target, {"text": self.words()})
        else:
            self.api("POST", f"{path}/@comments", {"text": self.words()})
        return path

    def annotate(self):
        self.trial(path := self.random.choice(("", self.pick())), "annotate", text=self.words())
        return path

    def set_dates(self):
        path, start = self.pick(), self.date()
        options = [
            {"effective": start.isoformat(), "expires": None},
            {"effective": self.past(), "expires": start.isoformat()},
            {"start": start.isoformat(), "end": (start + timedelta(hours=1)).isoformat()},
        ]
        self.api("PATCH", path, fields := self.random.choice(options))
        return f"{path} {fields}"

    def relate(self):
        path = self.pick()
        others = [self.uid(self.pick()) for _ in range(self.random.randint(0, 2))]
        self.api("PATCH", path, {"relatedItems": sorted(set(others))})
        return path

    def arrange(self):
        folder, _, name = self.pick().rpartition("/")
        if self.random.random() < 0.5:
            self.trial(folder, "default_page", name=name)
        else:
            self.trial(folder, "toggle_portlet", kind=self.random.choice(("news", "events")))
        return f"{folder} {name}"

    def configure(self):
        name = self.random.choice([*SETTINGS, "fullname"])
        if name == "fullname":
            self.api("PATCH", "/@users/ann", {"fullname": self.words()})
        else:
            self.api("PATCH", "/@registry", {name: self.random.choice(SETTINGS[name])})
        return name
