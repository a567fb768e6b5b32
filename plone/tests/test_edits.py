"""Which cached responses a commit removes, and which it leaves alone."""

import json
import re
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest
from rig import TIMEOUT, cache, picture, until, upload

from forecourt_plone.instance import Instance

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def token(worker):
    page = worker.visit("/@@authenticator/token", headers=worker.login())
    assert page.status == 200
    return page.text


def submit(worker, path, **fields):
    body = urlencode({**fields, "_authenticator": token(worker)})
    response = worker.visit(path, "POST", body, {**FORM, **worker.login()})
    assert response.status in (200, 204, 302)
    return response


@pytest.fixture
def dates(cluster):
    """The record of the last look at dates. One left in the future would cause a purge later."""
    path = cluster.home.root / "var/dates.json"
    yield path
    with Instance(cluster.home.root).lock("dates") as lock:
        assert lock.take(TIMEOUT)
        path.unlink()


def test_an_edit_removes_the_item_by_every_name_and_the_pages_that_show_its_title(
    worker, other, control, folder, page
):
    sibling = worker.add(folder, "Document")
    names = (page, f"{page}/view", f"{folder}{page}", f"/Plone{page}", f"/++api++{page}")
    copies = cache(other, control, *names, sibling, folder, "/")
    assert {copy.status for copy in copies} == {200}
    worker.api("PATCH", page, {"title": "Second thoughts"})
    assert [control.fate(copy) for copy in copies] == ["removed"] * 7 + ["fresh"]
    assert control.causes == [f"PATCH /Plone{page}: new Title of /Plone{page}"]
    assert "Second thoughts" in other.visit(page).text


@pytest.mark.parametrize("where", ["deep", "in the navigation"])
def test_an_edit_of_the_text_leaves_the_pages_that_show_only_the_title(
    worker, control, folder, where
):
    parent = folder if where == "deep" else ""
    page, sibling = worker.add(parent, "Document"), worker.add(parent, "Document")
    copies = cache(worker, control, page, sibling, "/", "/sitemap", "/++resource++plone-logo.svg")
    worker.api("PATCH", page, {"text": "<p>Second thoughts</p>"})
    assert [control.fate(copy) for copy in copies] == ["removed"] + ["fresh"] * 4


def test_a_title_in_the_navigation_removes_every_page_but_no_file(worker, control, page):
    top = worker.add("", "Document")
    copies = cache(worker, control, page, "/sitemap", "/++resource++plone-logo.svg")
    worker.api("PATCH", top, {"title": "Another"})
    assert [control.fate(copy) for copy in copies] == ["removed", "removed", "fresh"]


@pytest.mark.parametrize("how", ["editing", "retracting"])
def test_changing_a_folder_removes_the_files_and_scales_in_it(worker, control, folder, how):
    image = worker.add(folder, "Image", image=picture())
    file = worker.add(folder, "File", file=upload(b"secret"))
    hashed = worker.api("GET", image).json["image"]["scales"]["thumb"]["download"]
    hashed = hashed.removeprefix("http://example.test")
    paths = (hashed, f"{image}/@@images/image/mini", f"{file}/@@download/file", image)
    copies = cache(worker, control, *paths, "/")
    assert {copy.status for copy in copies} == {200}
    if how == "editing":
        worker.api("PATCH", folder, {"title": "Another"})
    else:
        worker.api("POST", f"{folder}/@workflow/retract")
    assert [control.fate(copy) for copy in copies] == ["removed"] * 4 + ["fresh"]


@pytest.mark.parametrize("how", ["retracting", "deleting", "moving"])
def test_what_is_withdrawn_from_the_public_is_left_in_no_listing(worker, control, folder, how):
    kind = {"file": upload(b"public")} if how == "moving" else {}
    item = worker.add(folder, "File" if kind else "Document", **kind)
    private = worker.add("", "Folder", publish=False)
    name = item.rpartition("/")[2]
    query = [{"i": "Title", "o": "plone.app.querystring.operation.string.contains", "v": name}]
    collection = worker.add("", "Collection", query=query)
    searches = (f"/@@search?SearchableText={name}", f"/++api++/@search?id={name}")
    others = cache(worker, control, "/", "/++resource++plone-logo.svg")
    listings = cache(worker, control, folder, collection, *searches)
    assert all(item in listing.text for listing in listings)
    if how == "retracting":
        worker.api("POST", f"{item}/@workflow/retract")
    elif how == "deleting":
        worker.api("DELETE", item)
    else:
        worker.api("POST", f"{private}/@move", {"source": item})
    assert [control.fate(listing) for listing in listings] == ["removed"] * 4
    assert [(copy.status, control.fate(copy)) for copy in others] == [(200, "fresh")] * 2


@pytest.mark.parametrize("at_root", [False, True])
def test_a_draft_that_comes_and_goes_removes_no_page(worker, control, folder, page, at_root):
    copies = cache(worker, control, folder, page, "/", "/sitemap", "/@@search?SearchableText=draft")
    draft = worker.add("" if at_root else folder, "Document", publish=False, title="A draft")
    worker.api("PATCH", draft, {"title": "Another draft"})
    worker.api("DELETE", draft)
    assert [control.fate(copy) for copy in copies] == ["fresh"] * 5


def test_a_default_page_is_removed_under_its_folders_name(worker, control, folder, page):
    submit(worker, f"{folder}/@@trial", do="default_page", name=page.rpartition("/")[2])
    [copy] = cache(worker, control, folder)
    worker.api("PATCH", page, {"title": "Another"})
    assert control.fate(copy) == "removed"


@pytest.mark.parametrize("at_root", [False, True])
def test_a_new_item_removes_its_404_and_then_the_listings(worker, control, folder, at_root):
    parent = "" if at_root else folder
    missing, listing = cache(worker, control, f"{parent}/newcomer", parent or "/")
    assert missing.status == 404
    newcomer = worker.add(parent, "Document", "newcomer", publish=False)
    assert (control.fate(missing), control.fate(listing)) == ("removed", "fresh")
    worker.api("POST", f"{newcomer}/@workflow/publish")
    assert control.fate(listing) == "removed"
    worker.api("DELETE", newcomer)


def test_pasting_a_copy_removes_only_the_listing(worker, control, folder, page):
    file = worker.add(folder, "File", file=upload(b"original"))
    copies = cache(worker, control, page, file, folder)
    worker.api("POST", f"{folder}/@copy", {"source": [page, file]})
    assert [control.fate(copy) for copy in copies] == ["fresh", "fresh", "removed"]


def test_a_new_item_removes_what_acquisition_had_served_in_its_place(worker, control, folder):
    outer = worker.add("", "Document")
    alias, original = cache(worker, control, folder + outer, outer)
    assert alias.status == 200
    worker.add(folder, "Document", outer[1:], publish=False)
    assert (control.fate(alias), control.fate(original)) == ("removed", "fresh")


def test_publishing_removes_the_redirect_to_the_login(worker, control, folder):
    draft = worker.add(folder, "Document", publish=False)
    copies = cache(worker, control, draft, f"/++api++{draft}")
    assert [copy.status for copy in copies] == [302, 401]
    worker.api("POST", f"{draft}/@workflow/publish")
    assert [control.fate(copy) for copy in copies] == ["removed"] * 2


def test_renaming_and_deleting_remove_both_names_and_what_lies_under(worker, control, folder, page):
    renamed = f"{folder}-renamed"
    moved = page.replace(folder, renamed)
    copies = cache(worker, control, folder, page, moved, "/")
    worker.api("PATCH", folder, {"id": renamed.rpartition("/")[2]})
    assert [control.fate(copy) for copy in copies] == ["removed"] * 3 + ["fresh"]
    copies = cache(worker, control, page, moved, "/")
    assert [copy.status // 100 for copy in copies] == [3, 2, 2]
    worker.api("DELETE", renamed)
    assert [control.fate(copy) for copy in copies] == ["removed"] * 2 + ["fresh"]


def test_a_setting_shows_everywhere_whatever_plone_has_cached(worker, other, control, page):
    [copy] = cache(other, control, page)
    unchanged = other.visit(page, headers={"If-None-Match": copy.headers["ETag"]})
    assert unchanged.status == 304
    # A 304 has read next to nothing, so its tags must not replace those of the stored page.
    assert "Surrogate-Key" not in unchanged.headers
    assert "X-RAMCache" not in other.visit(page).headers
    worker.api("PATCH", "/@registry", {"plone.site_title": "A new name"})
    assert control.fate(copy) == "removed"
    changed = other.visit(page, headers={"If-None-Match": copy.headers["ETag"]})
    assert changed.status == 200
    assert "A new name" in changed.text


def test_portlets_show_when_added_and_when_hidden(worker, control, page):
    column = "/++contextportlets++plone.rightcolumn"
    [copy] = cache(worker, control, page)
    fields = {"header": "Notice board", "text": "Pinned", "text.mimeType": "text/html"}
    fields = {f"form.widgets.{name}": value for name, value in fields.items()}
    submit(worker, f"{column}/+/plone.portlet.static.Static", **fields, **{"form.buttons.add": "1"})
    assert control.fate(copy) == "removed"
    [copy] = cache(worker, control, page)
    assert "Notice board" in copy.text
    submit(worker, f"{column}/@@toggle-visibility", name="notice-board", referer="/")
    assert control.fate(copy) == "removed"
    assert "Notice board" not in worker.visit(page).text


def test_a_comment_removes_its_page(worker, control, folder, page):
    submit(worker, f"{page}/@@trial", do="allow_comments")
    copies = cache(worker, control, page, worker.add(folder, "Document"))
    worker.api("POST", f"{page}/@comments", {"text": "Well said"})
    assert [control.fate(copy) for copy in copies] == ["removed", "fresh"]
    assert "Well said" in worker.visit(page).text


def test_a_file_of_the_theme_removes_the_site(worker, control, page):
    for text in ("added", "changed"):
        [copy] = cache(worker, control, page)
        submit(worker, "/@@trial", do="write_theme_file", text=text)
        assert control.fate(copy) == "removed"


def test_scales_logins_and_locks_flush_nothing(cluster, worker, control, folder, page):
    image = worker.add(folder, "Image", image=picture())
    data = cluster.home.storage() / "Data.fs"
    credentials = {"__ac_name": "editor", "__ac_password": "a long password"}
    user = {"username": "editor", "password": "a long password", "email": "e@example.test"}
    [front] = cache(worker, control, "/")
    worker.api("POST", "/@users", user)
    assert control.fate(front) != "removed"
    form = urlencode({**credentials, "buttons.login": "Log in"})
    annotated_counter = f"{page}/@@trial?do=count_view_in_annotation"
    editors_scale = f"{image}/@@images/image/teaser"
    actions = {
        "scale": lambda: worker.visit(f"{image}/@@images/image/large"),
        "another scale": lambda: worker.visit(f"{image}/@@images/image/icon"),
        "counter": lambda: worker.visit(f"{page}/@@trial?do=count_view"),
        "counter in an annotation": lambda: worker.visit(annotated_counter),
        "that counter again": lambda: worker.visit(annotated_counter),
        "an editor's scale": lambda: worker.visit(editors_scale, headers=worker.login()),
        "form login": lambda: worker.visit("/login", "POST", form, FORM),
        "edit form": lambda: worker.visit(f"{page}/edit", headers=worker.login()),
        "refresh": lambda: submit(worker, f"{page}/@@plone_lock_operations/refresh_lock"),
        "cancel": lambda: submit(worker, f"{page}/edit", **{"form.buttons.cancel": "1"}),
        "REST lock": lambda: worker.api("POST", f"{page}/@lock"),
        "REST unlock": lambda: worker.api("DELETE", f"{page}/@lock"),
    }
    [copy] = cache(worker, control, page)
    for name, action in actions.items():
        control.forget()
        size = data.stat().st_size
        assert action().status < 400, name
        assert data.stat().st_size > size, f"{name} wrote nothing"
        # A lock purges one tag, which only the pages of logged-in visitors have.
        is_lock = name in ("edit form", "cancel", "REST lock", "REST unlock")
        assert (len(control.hard), control.soft, control.fate(copy)) == (is_lock, set(), "fresh"), (
            name
        )


def test_a_commit_inside_a_failing_request_is_reported_and_an_abort_is_not(worker, control, page):
    [copy] = cache(worker, control, page)
    assert worker.visit(f"{page}/@@trial?do=abort", "POST").status == 500
    assert control.fate(copy) == "fresh"
    assert worker.visit(f"{page}/@@trial?do=commit_then_fail", "POST").status == 500
    assert control.fate(copy) == "removed"


def test_an_undo_removes_the_site(worker, control, page):
    worker.api("PATCH", page, {"title": "A mistake"})
    [copy] = cache(worker, control, page)
    assert worker.visit("/@@trial?do=undo", "POST").status == 200
    assert control.fate(copy) == "removed"
    assert "A mistake" not in worker.visit(page).text


def test_a_date_that_passes_removes_its_item_and_changes_the_listings_etag(
    cluster, control, folder, dates
):
    worker = cluster.fork()
    soon = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    ending = worker.add(folder, "Document", expires=soon)
    embargoed = worker.add(folder, "Document", effective=soon)
    *copies, listing = cache(worker, control, ending, embargoed, "/", folder)
    assert [item in listing.text for item in (ending, embargoed)] == [True, False]

    worker.visit("/@@trial?do=skip_ahead&seconds=4000")
    until(lambda: control.fate(listing) == "removed", "the purge")
    assert [control.fate(copy) for copy in (listing, *copies)] == ["removed"] * 3 + ["fresh"]
    renewed = worker.visit(folder, headers={"If-None-Match": listing.headers["ETag"]})
    assert renewed.status == 200
    assert [item in renewed.text for item in (ending, embargoed)] == [False, True]
    worker.end()


def test_a_script_is_reported_although_it_sends_no_event(cluster, worker, control, folder, page):
    sibling = worker.add(folder, "Document")
    copies = cache(worker, control, page, sibling)
    script = cluster.home.script(
        "import sys, transaction\n"
        "app.Plone.unrestrictedTraverse(sys.argv[1][1:]).title = sys.argv[2]\n"
        "transaction.savepoint()\n"
        "app._p_jar.cacheMinimize()\n"
        "transaction.commit()\n"
        "print(site.getId())\n"
    )
    assert cluster.home.run("run", script, page, "--scripted") == "Plone\n"
    assert [control.fate(copy) for copy in copies] == ["removed", "fresh"]
    assert "--scripted" in worker.visit(page).text


def test_a_script_that_replaces_only_a_files_bytes_removes_it(cluster, worker, control, folder):
    file = worker.add(folder, "File", file=upload(b"old"))
    download = f"{file}/@@download/file"
    copies = cache(worker, control, download, "/")
    script = cluster.home.script(
        "import sys, transaction\n"
        "site.unrestrictedTraverse(sys.argv[1][1:]).file.data = b'new'\n"
        "transaction.commit()\n"
    )
    # `Last-Modified` counts whole seconds.
    time.sleep(1)
    cluster.home.run("run", script, file)
    assert [control.fate(copy) for copy in copies] == ["removed", "fresh"]
    # A browser that has the old bytes asks in this way.
    since = {"If-Modified-Since": copies[0].headers["Last-Modified"]}
    renewed = worker.visit(download, headers=since)
    assert (renewed.status, renewed.body) == (200, b"new")
    since = {"If-Modified-Since": renewed.headers["Last-Modified"]}
    assert worker.visit(download, headers=since).status == 304


def test_a_script_that_adds_and_edits_in_plones_way_spares_other_pages(
    cluster, worker, control, folder, page
):
    copies = cache(worker, control, page, "/")
    script = cluster.home.script(
        "import sys, transaction\n"
        "from plone import api\n"
        "from zope.lifecycleevent import modified\n"
        "page = site.unrestrictedTraverse(sys.argv[1][1:])\n"
        "page.title = 'Imported'\n"
        "modified(page)\n"
        "for number in range(40):\n"
        "    added = api.content.create(page.__parent__, 'Document', title=f'Import {number}')\n"
        "    api.content.transition(added, 'publish')\n"
        "transaction.commit()\n"
    )
    cluster.home.run("run", script, page)
    assert [control.fate(copy) for copy in copies] == ["removed", "fresh"]


def test_first_changes_to_what_a_script_has_made_spare_the_other_pages(
    cluster, worker, control, section
):
    script = cluster.home.script(
        "import sys, transaction\n"
        "from plone import api\n"
        "parent = site.unrestrictedTraverse(sys.argv[1][1:])\n"
        "folder = api.content.create(parent, 'Folder', 'made')\n"
        "pages = [api.content.create(folder, 'Document', name, name) for name in ('one', 'two')]\n"
        "for item in (folder, *pages):\n"
        "    api.content.transition(item, 'publish')\n"
        "print(folder.Creator())\n"
        "transaction.commit()\n"
    )
    assert cluster.home.run("run", script, section) == "admin\n"
    one, two = f"{section}/made/one", f"{section}/made/two"
    copies = cache(worker, control, one, two, "/")
    worker.add(f"{section}/made", "Document", publish=False)
    assert worker.visit(f"{one}/edit", headers=worker.login()).status == 200
    assert [control.fate(copy) for copy in copies[1:]] == ["fresh"] * 2
    fields = {"IDublinCore.title": "one", "IRichTextBehavior.text": "<p>Saved</p>"}
    fields |= {"IExcludeFromNavigation.exclude_from_nav-empty-marker": "1"}
    fields |= {"IRichTextBehavior.text.mimeType": "text/html", "IDublinCore.language:list": "en"}
    fields = {f"form.widgets.{name}": value for name, value in fields.items()}
    assert submit(worker, f"{one}/edit", **fields, **{"form.buttons.save": "1"}).status == 302
    assert [control.fate(copy) for copy in copies] == ["removed", "fresh", "fresh"], control.causes


def test_a_draft_in_a_folder_that_has_no_creator_spares_the_pages_elsewhere(worker, control, page):
    folder = worker.add("", "Folder")
    child = worker.add(folder, "Document")
    worker.api("PATCH", folder, {"creators": []})
    copies = cache(worker, control, page, f"/++api++{child}")
    worker.add(folder, "Document", publish=False)
    assert worker.api("GET", folder).json["creators"] == ["admin"]
    assert [control.fate(copy) for copy in copies] == ["fresh"] * 2


def test_a_blob_is_not_overlooked_beside_an_edit_of_another_item(worker, control, folder, page):
    file = worker.add(folder, "File", file=upload(b"old"))
    copies = cache(worker, control, page, file, "/")
    names = {"edited": page.rpartition("/")[2], "replaced": file.rpartition("/")[2]}
    submit(worker, f"{folder}/@@trial", do="edit_one_and_replace_bytes_of_another", **names)
    assert [control.fate(copy) for copy in copies] == ["removed", "removed", "fresh"]


def test_hiding_a_viewlet_by_its_link_removes_the_site(worker, control, page):
    for verb, is_shown in (("hide", False), ("show", True)):
        [copy] = cache(worker, control, page)
        query = urlencode({verb: "plone.portalheader:plone.logo", "_authenticator": token(worker)})
        assert worker.visit(f"/@@manage-viewlets?{query}", headers=worker.login()).status == 302
        assert control.fate(copy) == "removed"
        assert ('id="portal-logo"' in worker.visit(page).text) == is_shown


@pytest.mark.parametrize(
    ("action", "is_logged_in", "others_fate"),
    [
        ("replace_bytes", True, "fresh"),
        ("replace_bytes_of_forgotten_item", True, "removed"),
        ("set_title", False, "fresh"),
        ("share", False, "fresh"),
        ("replace_bytes", False, "fresh"),
    ],
)
def test_a_get_that_writes_is_reported(worker, control, folder, action, is_logged_in, others_fate):
    file = worker.add(folder, "File", file=upload(b"old"))
    headers = worker.login() if is_logged_in else {}
    # The first write may add an object, and the second changes nothing but that object.
    for text in ("first", "second"):
        copies = cache(worker, control, file, "/")
        assert (
            worker.visit(f"{file}/@@trial?do={action}&text={text}", headers=headers).status == 200
        )
        assert [control.fate(copy) for copy in copies] == ["removed", others_fate]


def test_scales_that_are_thrown_away_are_removed(worker, control, folder):
    image = worker.add(folder, "Image", image=picture())
    copies = cache(worker, control, f"{image}/@@images/image/mini", "/")
    assert worker.visit(f"{image}/@@trial?do=clear_scales", "POST").status == 200
    assert [control.fate(copy) for copy in copies] == ["removed", "fresh"]


def test_an_item_that_is_deleted_without_events_is_removed(worker, control, folder, page):
    [copy] = cache(worker, control, page)
    trial = f"{folder}/@@trial?name={page.rpartition('/')[2]}&do="
    assert worker.visit(trial + "remove_without_events", "POST").status == 200
    fate = control.fate(copy)
    # Its entry in the catalog would break the site map for later tests.
    assert worker.visit(trial + "uncatalog", "POST").status == 200
    assert fate == "removed"


@pytest.mark.parametrize("is_logged_in", [False, True])
def test_a_write_to_a_tool_removes_the_pages_that_use_it(worker, control, page, is_logged_in):
    copies = cache(worker, control, f"/++api++{page}", "/++resource++plone-logo.svg")
    target, headers = f"/@@trial?do=change_tool&text={page}", worker.login() if is_logged_in else {}
    assert worker.visit(target, "POST", headers=headers).status == 200
    assert [control.fate(copy) for copy in copies] == ["removed", "fresh"]


@pytest.mark.parametrize(("is_logged_in", "fate"), [(False, "stale"), (True, "removed")])
def test_a_write_that_is_not_understood_reaches_the_site_and_says_why(
    worker, control, page, is_logged_in, fate
):
    submit(worker, f"{page}/@@trial", do="annotate", text="first")
    [copy] = cache(worker, control, "/")
    headers = worker.login() if is_logged_in else {}
    assert (
        worker.visit(f"{page}/@@trial?do=annotate_forgotten", "POST", None, headers).status == 200
    )
    assert control.fate(copy) == fate
    assert control.fallbacks == ["an object of unknown use was written (PersistentMapping)"]


def test_a_write_says_that_it_was_reported_and_a_visit_that_it_wrote(worker, page):
    def said(*request):
        return worker.visit(*request).headers["Forecourt-Changes"]

    assert said(page) is None
    assert said(f"{page}/@@trial?do=show_notes", "POST") == "reported"
    assert said(f"{page}/@@trial?do=count_view") == "wrote"


def test_an_embargo_holds_again_when_the_clock_steps_back(cluster, worker, control, folder, dates):
    soon = datetime.now(UTC) + timedelta(days=10)
    embargoed = worker.add(folder, "Document", effective=soon.isoformat())
    [copy] = cache(worker, control, embargoed)
    with Instance(cluster.home.root).lock("dates") as lock:
        assert lock.take(TIMEOUT)
        last_look = {"Plone": int(soon.timestamp() // 60) + 60}
        dates.write_text(json.dumps(last_look))
    # A worker looks at the dates when it starts.
    newcomer = cluster.fork()
    until(lambda: control.fate(copy) == "removed", "the purge")
    newcomer.end()


def test_tags_are_safe_in_a_header_whatever_was_asked_for(worker):
    response = worker.visit("/caf%C3%A9%20a,b%22" + "/x" * 500)
    assert response.status == 404
    assert re.fullmatch(r"[\w -]{1,2000}", response.headers["Surrogate-Key"])


def test_only_a_real_login_is_confirmed(worker):
    assert "__ac" in worker.visit("/search", headers=worker.login()).headers["Forecourt-Login"]
    for forged in ({}, {"Cookie": "__ac=forged"}, {"Authorization": "Basic eDp4"}):
        assert "Forecourt-Login" not in worker.visit("/search", headers=forged).headers


def test_nothing_for_someone_logged_in_may_be_shared(worker, folder):
    file = worker.add(folder, "File", file=upload(b"public"))
    assert "s-maxage" in worker.visit(file).headers["Cache-Control"]
    query = urlencode({"__ac_name": "admin", "__ac_password": worker.home.password})
    responses = [
        worker.visit(path, headers=worker.login()) for path in (file, "/search", "/nothing")
    ]
    for response in [*responses, worker.visit(f"{file}?{query}")]:
        directives = response.headers["Cache-Control"]
        assert "private" in directives
        assert not re.search("public|s-maxage", directives)
        assert response.headers["Surrogate-Control"] == "no-store"
