"""Random changes to who may see what on a real Plone site, beside those to its content."""

from urllib.parse import quote

from intranet import PASSWORD
from site_model import SiteModel

PEOPLE = ("bea", "cai", "dev", "eli", "fay", "gus", "hal", "ivy", "jon")
NAMES = ("", "Zoë O'Neil", '<b>Bold</b> & "Co"', "Plain Name", "\\ ${name} %s")
LOCAL_ROLES = ("Reader", "Reader", "Editor", "Contributor", "Reviewer")
SITE_PAGES = (
    "/",
    "/sitemap",
    "/@@search?SearchableText=apple&sort_on=sortable_title",
    "/++api++/@search?sort_on=sortable_title",
    "/@@people?do=show_email",
    "/@@people?do=show_own_items",
    "/@@people?do=show_initial",
    "/@@people?do=show_greeting",
)
ITEM_PAGES = (
    *["{}"] * 5,
    "/++api++{}?expand=actions,navigation,workflow",
    "{}/@@people?do=show_roles",
    "{}/@@people?do=show_whether_creator",
)


class PeopleModel(SiteModel):
    def __init__(self, intranet, seed):
        super().__init__(intranet.worker, seed)
        self.intranet = intranet
        languages = {
            "plone.available_languages": ["en", "de"],
            "plone.use_cookie_negotiation": True,
        }
        zones = {"plone.available_timezones": ["UTC", "Asia/Tokyo"]}
        self.api("PATCH", "/@registry", languages | zones)
        self.groups = [intranet.group(), intranet.group(), intranet.group("Editor")]
        self.people = [
            intranet.person(self.groups[number // 4], name=name)
            for number, name in enumerate(PEOPLE)
        ]
        for group in self.groups[:2]:
            intranet.share(self.pick("Folder"), group, "Reader")

    def any_page(self):
        if self.random.random() < 0.3:
            return self.random.choice(SITE_PAGES)
        return self.random.choice(ITEM_PAGES).format(self.pick())

    def change(self):
        changes = [self.join_or_leave, self.give_local_role, self.give_local_role, self.block]
        changes += [self.set_roles, self.hand_over, self.edit_profile, self.choose_language]
        changes += [self.set_group_roles, self.quote, self.lock, self.log_in_again, self.add_link]
        if self.random.random() < 0.3:
            return super().change()
        change = self.random.choice(changes)
        return f"{change.__name__} {change()}"

    def somebody(self):
        return self.random.choice(self.people)

    def join_or_leave(self):
        group, name = self.random.choice(self.groups), self.somebody().name
        members = self.api("GET", f"/@groups/{group}").json["members"]["items"]
        self.intranet.set_member(group, name, name not in members)
        return f"{name} {group}"

    def give_local_role(self):
        path, role = self.pick(), self.random.choice(LOCAL_ROLES)
        principal = self.random.choice((self.somebody().name, self.random.choice(self.groups)))
        self.intranet.share(path, principal, role, is_given=self.random.random() < 0.8)
        return f"{role} on {path} to {principal}"

    def block(self):
        inherit = self.random.random() < 0.3
        self.api("POST", f"{(path := self.pick())}/@sharing", {"entries": [], "inherit": inherit})
        return f"{path} inherits: {inherit}"

    def set_roles(self):
        roles = {self.random.choice(("Reader", "Reviewer")): self.random.random() < 0.5}
        self.api("PATCH", f"/@users/{(name := self.somebody().name)}", {"roles": roles})
        return f"{name} {roles}"

    def set_group_roles(self):
        roles = self.random.sample(("Reader", "Contributor"), self.random.randint(0, 1))
        self.api("PATCH", f"/@groups/{(group := self.groups[0])}", {"roles": roles})
        return f"{group} {roles}"

    def hand_over(self):
        self.trial(path := self.pick(), "hand_over", name=(name := self.somebody().name))
        return f"{path} to {name}"

    def edit_profile(self):
        options = {"fullname": self.random.choice(NAMES), "email": f"{self.count}@example.test"}
        self.count += 1
        self.api("PATCH", f"/@users/{(name := self.somebody().name)}", options)
        return f"{name} {options}"

    def choose_language(self):
        person, language = self.somebody(), self.random.choice(("en", "de"))
        zone = self.random.choice(("UTC", "Asia/Tokyo"))
        self.trial("", "set_preferences", name=person.name, language=language, timezone=zone)
        person.cookies["I18N_LANGUAGE"] = language
        person.cookies["plone-toolbar"] = quote('{"expanded":false}', safe='{}":')
        return f"{person.name} {language} {zone}"

    def quote(self):
        """Puts all that a worker says of its markers, and a person's token, into a page."""
        path, person = self.pick("Document", "News Item", "Event"), self.somebody()
        answer = person.from_zope("/", {"Forecourt-Share": "page"})
        quoted = f"{answer.headers['Forecourt-Markers']} {answer.headers['Forecourt-Values']}"
        self.api(
            "PATCH", path, {"description": f"{quoted} \U0010fffc"[: self.random.choice((99, 999))]}
        )
        return path

    def lock(self):
        path = self.pick("Document", "News Item", "Event") or self.pick()
        self.api("POST", f"{path}/@lock")
        self.api("DELETE", f"{path}/@lock")
        return path

    def log_in_again(self):
        person = self.somebody()
        person.get("/logout")
        person.log_in(PASSWORD)
        return person.name

    def add_link(self):
        """The navigation leads a link's creator to the item, and all others to its target."""
        name, self.count = f"link-{self.count}", self.count + 1
        self.worker.add("", "Link", name, remoteUrl="http://elsewhere.test/")
        self.trial(f"/{name}", "hand_over", name=self.somebody().name)
        return name
