"""Turns a new Plone site into the intranet. Zope's own Python runs this.

`fill.py ZOPE_CONF fill CONTENT_JSON` builds it. `fill.py ZOPE_CONF open SECTION` then lets
strangers see one section.
"""

import json
import sys
from io import BytesIO
from pathlib import Path
from random import Random
from typing import Any

import transaction
from AccessControl.SecurityManagement import (
    getSecurityManager,
    newSecurityManager,
    setSecurityManager,
)

from bench.day.fill_plone import add, add_item, close_site, keep_news_out_of_menus, open_site


def main(zope_conf: str, command: str, argument: str) -> None:
    site = open_site(zope_conf)
    {"fill": _fill, "open": _open_to_strangers}[command](site, argument)
    close_site()


def _fill(site: Any, content_file: str) -> None:
    content = json.loads(Path(content_file).read_text())
    _close_to_strangers(site)
    keep_news_out_of_menus(site)
    for person in content["people"]:
        _add_person(site, person, content["password"])
    for path, group in content["folders"].items():
        _add_folder(site, path, group)
    site.news.manage_setLocalRoles("editors", ["Contributor"])
    site.news.reindexObjectSecurity()
    add(site, "", "Folder", "pictures", title="Pictures", exclude_from_nav=True)
    pictures = [_add_picture(site, number) for number in range(content["pictures"])]
    for number, item in enumerate(content["items"]):
        if item["picture"] is not None:
            item["text"] += pictures[item["picture"]]
        _add_as_owner(site, item)
        if number % 200 == 0:
            transaction.commit()


def _close_to_strangers(site: Any) -> None:
    """Chooses Plone's intranet workflow, in which all members may see a new item at once."""
    site.manage_delObjects(["Members", "events"])
    site.portal_workflow.setDefaultChain("intranet_workflow")
    site.portal_workflow.updateRoleMappings()
    site.portal_catalog.clearFindAndRebuild()
    # The front page is a document. If the root itself were closed, Plone would forbid browsers and
    # proxies to keep the theme's files, which would burden the peers.
    add(site, "", "Document", "welcome", title="Welcome", text=site.text)
    site.setDefaultPage("welcome")
    # The list of news asks for the state `published`, which this workflow does not have.
    news = site.news.aggregator
    news.query = [criterion for criterion in news.query if criterion["i"] != "review_state"]
    news.sort_on = "created"


def _add_person(site: Any, person: dict[str, Any], password: str) -> None:
    login = person["login"]
    fields = {"username": login, "fullname": person["name"], "email": f"{login}@example.test"}
    site.portal_registration.addMember(login, password, properties=fields)
    for group in person["groups"]:
        if not site.portal_groups.getGroupById(group):
            site.portal_groups.addGroup(group)
        site.portal_groups.addPrincipalToGroup(login, group)


def _add_folder(site: Any, path: str, group: str | None) -> None:
    """A group's section is private throughout, and is shared with the group at its top."""
    parent, _, name = path.rpartition("/")
    folder = add(site, parent, "Folder", name, title=name.replace("-", " ").title())
    if group:
        site.portal_workflow.doActionFor(folder, "hide")
    if parent:
        return
    if group:
        folder.manage_setLocalRoles(group, ["Reader"])
    folder.manage_setLocalRoles(f"{group}-editors" if group else "editors", ["Contributor"])
    folder.reindexObjectSecurity()


def _add_picture(site: Any, number: int) -> str:
    """Returns the HTML that shows it. Its scale exists already, as on a site that is in use."""
    from PIL import Image
    from plone.namedfile.file import NamedBlobImage

    noise, file = Image.frombytes("RGB", (40, 30), Random(number).randbytes(3600)), BytesIO()
    noise.resize((1200, 900)).save(file, "JPEG")
    image = NamedBlobImage(file.getvalue(), filename="picture.jpg")
    added = add(site, "/pictures", "Image", f"picture-{number}", title="Picture", image=image)
    added.unrestrictedTraverse("@@images").scale("image", "large")
    return f'<p><img src="resolveuid/{added.UID()}/@@images/image/large" alt="" /></p>'


def _add_as_owner(site: Any, item: dict[str, Any]) -> None:
    admin = getSecurityManager()
    newSecurityManager(None, site.acl_users.getUserById(item["owner"]))
    added = add_item(site, item)
    if item["is_private"]:
        site.portal_workflow.doActionFor(added, "hide")
    setSecurityManager(admin)


def _open_to_strangers(site: Any, section: str) -> None:
    for found in site.portal_catalog(path=f"/Plone{section}", review_state="internal"):
        for transition in "publish_internally", "publish_externally":
            site.portal_workflow.doActionFor(found.getObject(), transition)


if __name__ == "__main__":
    main(*sys.argv[1:])
