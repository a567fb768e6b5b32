"""What people do with Plone's forms and toolbar: log in, and make changes."""

import re

from bench.checks import require
from bench.day.content import Change, Item, Kind
from bench.day.plone import NEWS
from bench.intranet.browser import Answer, Browser, Entrance, Form
from bench.intranet.layout import PASSWORD, Person, closed_to_all_but

SAVE = "form.buttons.save"
LOG_IN = "buttons.login"
TEXT = "form.widgets.IRichTextBehavior.text"
DETAILS = "form.widgets.IDublinCore"


def log_in(person: Person, entrance: Entrance) -> Browser:
    """Asks for the front page with a new browser, which is sent to the login form first."""
    browser = Browser(entrance)
    form = Form(browser.open("/"), LOG_IN)
    form["__ac_name"], form["__ac_password"] = person.login, PASSWORD
    require(person.name in browser.submit(form, LOG_IN).text, f"{person.login} is not logged in")
    return browser


def make(change: Change, browser: Browser) -> None:
    item = change.item
    if change.kind is Kind.NEW_ITEM:
        page = _add(item, browser)
    elif change.kind in (Kind.PUBLISH, Kind.RETRACT):
        page = _set_state(browser.open(item.path), browser, is_private=not item.is_public)
    else:
        page = _edit(item, browser)
    marks = item.mark("title", item.title_version), item.mark("text", item.text_version)
    is_saved = page.path.removesuffix("/view") == item.path and all(
        mark in page.text for mark in marks
    )
    require(is_saved, f"the editor does not see the {change.kind.value} at {item.path}")


def _edit(item: Item, browser: Browser) -> Answer:
    form = Form(browser.open(browser.open(item.path).link(f"{item.slug}/edit")), SAVE)
    form[f"{DETAILS}.title"] = item.title
    form[TEXT] = re.sub(r"mark-text-\d+-\d+", item.mark("text", item.text_version), form[TEXT])
    return browser.submit(form, SAVE)


def _add(item: Item, browser: Browser) -> Answer:
    kind = "News" if item.group == NEWS else "Document"
    form = Form(browser.open(browser.open(item.group).link(f"++add++{kind}")), SAVE)
    form[f"{DETAILS}.title"], form[f"{DETAILS}.description"] = item.title, item.summary
    form[TEXT], form["form.widgets.IShortName.id"] = item.text, item.slug
    page = browser.submit(form, SAVE)
    return _set_state(page, browser, is_private=True) if closed_to_all_but(item.path) else page


def _set_state(page: Answer, browser: Browser, *, is_private: bool) -> Answer:
    transition, state = ("hide", "private") if is_private else ("show_internally", "internal")
    after = browser.open(page.link(f"workflow_action={transition}"))
    require(f"label-state-{state}" in after.text, f"{page.path} has not become {state}")
    return after
