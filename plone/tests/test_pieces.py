"""The pieces of pages that a worker keeps."""

import re

import pytest
from intranet import comparable

FROM_SCRATCH = {"Cache-Control": "no-store"}


@pytest.fixture
def pages(worker, folder):
    """Two documents and a folder that have the viewlets of an add-on."""
    pages = [worker.add(folder, kind) for kind in ("Document", "Document", "Folder")]
    for page in pages:
        worker.visit(f"{page}/@@people?do=give_viewlets", "POST", headers=worker.login())
    return pages


def shown(worker, page, word, headers=None):
    return re.search(f"<p>{word} ([^<]*)\\.</p>", worker.visit(page, headers=headers).text)[1]


def test_an_add_ons_viewlet_is_kept_until_another_worker_changes_what_it_read(
    worker, other, control, pages
):
    notice = other.add("", "Document", "trial-notice", exclude_from_nav=True)
    first = shown(worker, pages[0], "Notice")
    other.api("PATCH", pages[0], {"text": "<p>An edit of something else</p>"})
    assert shown(worker, pages[1], "Notice") == first
    assert shown(worker, pages[1], "Notice", FROM_SCRATCH) != first

    copy = worker.visit(pages[1])
    control.forget()
    other.api("PATCH", notice, {"title": "Changed"})
    assert control.fate(copy) == "removed"
    assert shown(worker, pages[1], "Notice").startswith("Changed ")
    other.api("DELETE", notice)
    assert shown(worker, pages[1], "Notice").startswith("none ")


def test_a_commit_that_the_journal_lacks_drops_every_piece(cluster, worker, other, pages):
    first = shown(worker, pages[0], "Notice")
    other.api("PATCH", pages[0], {"text": "<p>As if on another machine</p>"})
    for path in (cluster.home.root / "var/journal").iterdir():
        path.write_text(path.read_text()[:-1])
    assert shown(worker, pages[0], "Notice") != first


def test_a_forced_reload_renews_the_pieces(worker, pages):
    first = shown(worker, pages[0], "Notice")
    second = shown(worker, pages[0], "Notice", {"Cache-Control": "no-cache"})
    assert first != second == shown(worker, pages[1], "Notice")


def test_a_key_keeps_a_viewlet_for_each_of_its_values(worker, pages):
    first, second, folder = (shown(worker, page, "Kind") for page in pages)
    assert (first.split()[0], second, folder.split()[0]) == ("Document", first, "Folder")


def test_a_piece_that_was_made_for_one_person_goes_to_nobody_else(worker, pages):
    for name in ("una", "val"):
        fields = {"username": name, "password": "x" * 12, "email": f"{name}@example.test"}
        worker.api("POST", "/@users", fields)
        token = worker.api("POST", "/@login", {"login": name, "password": "x" * 12}).json["token"]
        login = {"Authorization": f"Bearer {token}"}
        for _ in range(2):
            for_class = worker.visit(pages[0], headers={**login, "Forecourt-Share": "page"})
            assert for_class.headers["Forecourt-Except"] == "*"
            assert shown(worker, pages[0], "Write to", login) == fields["email"]
    assert "example.test" not in shown(worker, pages[0], "Write to")


def test_a_stock_piece_with_an_add_ons_template_is_rendered_for_each_page(worker, pages):
    worker.visit("/@@people?do=give_viewlets", "POST", headers=worker.login())
    try:
        for page in pages:
            assert shown(worker, page, "Colophon of") == page.rpartition("/")[2]
    finally:
        worker.visit("/@@people?do=take_viewlets", "POST", headers=worker.login())


def test_a_folders_documents_share_one_navigation_portlet(worker, pages):
    def renders(page):
        worker.visit(page)
        return int(worker.visit("/@@people?do=count_menus").text)

    assert renders(pages[0]) == renders(pages[1]) == renders(pages[2]) - 1


def test_each_item_of_a_folder_gets_the_navigation_that_plone_would_render(worker, folder):
    items = [worker.add(folder, kind) for kind in ("Document", "Folder", "News Item", "Document")]
    items.append(worker.add(folder, "Document", exclude_from_nav=True))
    items.append(default := worker.add(folder, "Document"))
    name = default.rpartition("/")[2]
    worker.visit(f"{folder}/@@trial?do=default_page&name={name}", "POST", headers=worker.login())
    for page in (*items, folder):
        got = comparable(worker.visit(page))
        assert got == comparable(worker.visit(page, headers=FROM_SCRATCH)), page
        assert "navTreeCurrentItem" in "".join(got)
