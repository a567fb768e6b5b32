"""Which cached responses a commit removes, which it makes stale, and which it leaves alone."""

import re
import struct
import zlib
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest
from rig import until, upload

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def picture(side=600):
    def chunk(kind, data):
        body = kind + data
        return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes(side + 1) * side))
    return upload(b"\x89PNG\r\n\x1a\n" + head + pixels + chunk(b"IEND", b""), "a.png", "image/png")


def cache(worker, control, *paths):
    responses = [worker.visit(path) for path in paths]
    control.forget()
    return responses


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
def folder(worker):
    return worker.add("", "Folder")


@pytest.fixture
def page(worker, folder):
    return worker.add(folder, "Document")


def test_an_edit_removes_the_item_by_every_name_and_makes_the_rest_stale(
    worker, other, control, folder, page
):
    sibling = worker.add(folder, "Document")
    names = (page, f"{page}/view", f"{folder}{page}", f"/Plone{page}", f"/++api++{page}")
    copies = cache(other, control, *names, sibling, folder, "/")
    assert {copy.status for copy in copies} == {200}
    worker.api("PATCH", page, {"title": "Second thoughts"})
    assert [control.fate(copy) for copy in copies] == ["removed"] * 5 + ["stale"] * 3
    assert "Second thoughts" in other.visit(page).text


def test_retracting_a_folder_removes_the_files_and_scales_in_it(worker, control, folder):
    image = worker.add(folder, "Image", image=picture())
    file = worker.add(folder, "File", file=upload(b"secret"))
    hashed = worker.api("GET", image).json["image"]["scales"]["thumb"]["download"]
    hashed = hashed.removeprefix("http://example.test")
    paths = (hashed, f"{image}/@@images/image/mini", f"{file}/@@download/file", image)
    copies = cache(worker, control, *paths, "/")
    assert {copy.status for copy in copies} == {200}
    worker.api("POST", f"{folder}/@workflow/retract")
    assert [control.fate(copy) for copy in copies] == ["removed"] * 4 + ["stale"]


def test_a_default_page_is_removed_under_its_folders_name(worker, control, folder, page):
    submit(worker, f"{folder}/@@trial", do="default_page", name=page.rpartition("/")[2])
    [copy] = cache(worker, control, folder)
    worker.api("PATCH", page, {"title": "Another"})
    assert control.fate(copy) == "removed"


@pytest.mark.parametrize("at_root", [False, True])
def test_a_new_item_removes_its_404_but_not_its_neighbours(worker, control, folder, page, at_root):
    parent = "" if at_root else folder
    missing, *rest = cache(worker, control, f"{parent}/newcomer", page, folder, "/")
    assert missing.status == 404
    worker.add(parent, "Document", "newcomer")
    assert control.fate(missing) == "removed"
    assert [control.fate(copy) for copy in rest] == ["stale"] * 3
    worker.api("DELETE", f"{parent}/newcomer")
    assert [control.fate(copy) for copy in rest] == ["stale"] * 3


def test_a_new_item_removes_what_acquisition_had_served_in_its_place(worker, control, folder):
    outer = worker.add("", "Document")
    alias, original = cache(worker, control, folder + outer, outer)
    assert alias.status == 200
    worker.add(folder, "Document", outer[1:], publish=False)
    assert (control.fate(alias), control.fate(original)) == ("removed", "stale")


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
    worker.api("PATCH", folder, {"id": renamed[1:]})
    assert [control.fate(copy) for copy in copies] == ["removed"] * 3 + ["stale"]
    copies = cache(worker, control, page, moved, "/")
    assert [copy.status // 100 for copy in copies] == [3, 2, 2]
    worker.api("DELETE", renamed)
    assert [control.fate(copy) for copy in copies] == ["removed"] * 2 + ["stale"]


def test_a_setting_shows_everywhere_whatever_plone_has_cached(worker, other, control, page):
    [copy] = cache(other, control, page)
    unchanged = other.visit(page, headers={"If-None-Match": copy.headers["ETag"]})
    assert unchanged.status == 304
    assert unchanged.headers["Surrogate-Key"] == copy.headers["Surrogate-Key"]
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
    copies = cache(worker, control, page, folder)
    worker.api("POST", f"{page}/@comments", {"text": "Well said"})
    assert [control.fate(copy) for copy in copies] == ["removed", "stale"]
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
    actions = {
        "scale": lambda: worker.visit(f"{image}/@@images/image/large"),
        "another scale": lambda: worker.visit(f"{image}/@@images/image/icon"),
        "counter": lambda: worker.visit(f"{page}/@@trial?do=count_view"),
        "form login": lambda: worker.visit("/login", "POST", form, FORM),
        "edit form": lambda: worker.visit(f"{page}/edit", headers=worker.login()),
        "refresh": lambda: submit(worker, f"{page}/@@plone_lock_operations/refresh_lock"),
        "cancel": lambda: submit(worker, f"{page}/edit", **{"form.buttons.cancel": "1"}),
        "REST lock": lambda: worker.api("POST", f"{page}/@lock"),
        "REST unlock": lambda: worker.api("DELETE", f"{page}/@lock"),
    }
    control.forget()
    for name, action in actions.items():
        size = data.stat().st_size
        assert action().status < 400, name
        assert data.stat().st_size > size, f"{name} wrote nothing"
        assert not control.asked.is_set(), name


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
    cluster, control, folder, page
):
    worker = cluster.fork()
    soon = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    ending = worker.add(folder, "Document", expires=soon)
    embargoed = worker.add(folder, "Document", effective=soon)
    *copies, listing = cache(worker, control, ending, embargoed, page, folder)
    assert [item in listing.text for item in (ending, embargoed)] == [True, False]

    worker.visit("/@@trial?do=skip_ahead&seconds=4000")
    until(lambda: control.fate(listing) != "fresh", "the purge")
    assert [control.fate(copy) for copy in (*copies, listing)] == ["removed"] * 2 + ["stale"] * 2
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
    assert [control.fate(copy) for copy in copies] == ["removed", "stale"]
    assert "--scripted" in worker.visit(page).text


def test_tags_are_safe_in_a_header_whatever_was_asked_for(worker):
    response = worker.visit("/caf%C3%A9%20a,b%22" + "/x" * 500)
    assert response.status == 404
    assert re.fullmatch(r"[a-z0-9 -]{1,2000}", response.headers["Surrogate-Key"])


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
