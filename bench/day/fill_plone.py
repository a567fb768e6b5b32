"""Fills a new Plone site. Zope's own Python runs this: `fill_plone.py ZOPE_CONF CONTENT_JSON`."""

import json
import sys
from pathlib import Path
from typing import Any

import transaction
import Zope2
from AccessControl.SecurityManagement import newSecurityManager
from AccessControl.users import UnrestrictedUser
from DateTime import DateTime
from Testing.makerequest import makerequest
from zope.component.hooks import setSite
from zope.globalrequest import setRequest
from Zope2.Startup.run import make_wsgi_app

TYPES = ("Document", "News Item")
FIRST_DAY = DateTime("2020/01/01 12:00 UTC")


def main(zope_conf: str, content_file: str) -> None:
    content = json.loads(Path(content_file).read_text())
    site = open_site(zope_conf)
    _allow_comments_and_feeds(site)
    keep_news_out_of_menus(site)
    for path in content["folders"]:
        parent, _, name = path.rpartition("/")
        _publish(site, add(site, parent, "Folder", name, title=name.replace("-", " ").title()), 0)
    for number, item in enumerate(content["items"]):
        added = add_item(site, item)
        if item["is_public"]:
            _publish(site, added, number)
        if number % 200 == 0:
            transaction.commit()
    close_site()


def open_site(zope_conf: str) -> Any:
    make_wsgi_app({}, zope_conf)
    app = makerequest(Zope2.app())
    app.REQUEST["PARENTS"] = [app]
    setRequest(app.REQUEST)
    newSecurityManager(None, UnrestrictedUser("admin", "", ["Manager"], []).__of__(app.acl_users))
    setSite(app.Plone)
    return app.Plone


def close_site() -> None:
    transaction.commit()
    Zope2.DB.pack()
    Zope2.DB.close()


def _allow_comments_and_feeds(site: Any) -> None:
    site.portal_setup.runAllImportStepsFromProfile("profile-plone.app.discussion:default")
    registry = site.portal_registry
    registry["plone.app.discussion.interfaces.IDiscussionSettings.globally_enabled"] = True
    registry["plone.base.interfaces.syndication.ISiteSyndicationSettings.default_enabled"] = True
    for name in TYPES:
        site.portal_types[name].allow_discussion = True


def keep_news_out_of_menus(site: Any) -> None:
    registry = site.portal_registry
    shown = registry["plone.displayed_types"]
    registry["plone.displayed_types"] = tuple(name for name in shown if name != "News Item")


def add_item(site: Any, item: dict[str, Any]) -> Any:
    from plone.app.textfield.value import RichTextValue

    text = RichTextValue(item["text"], "text/html", "text/x-html-safe")
    fields = {"title": item["title"], "description": item["description"], "text": text}
    return add(site, item["folder"], item["@type"], item["id"], **fields)


def add(site: Any, folder: str, kind: str, name: str, **fields: Any) -> Any:
    parent = site.unrestrictedTraverse(folder.lstrip("/"))
    return parent[parent.invokeFactory(kind, name, **fields)]


def _publish(site: Any, item: Any, day: int) -> None:
    item.setEffectiveDate(FIRST_DAY + day)
    site.portal_workflow.doActionFor(item, "publish")


if __name__ == "__main__":
    main(*sys.argv[1:])
