"""What a page depends on when add-ons, caches inside the worker or the clock have a part in it."""

from datetime import UTC, datetime, timedelta

import pytest
from rig import cache

from forecourt_plone.tags import Tags

OPERATION = "plone.app.querystring.operation"


def act(worker, path, action, **fields):
    query = "".join(f"&{name}={value}" for name, value in fields.items())
    response = worker.visit(f"{path}/@@trial?do={action}{query}", "POST", headers=worker.login())
    assert response.status == 200, response.text


def fates(control, copies):
    return [control.fate(copy) for copy in copies]


def test_a_page_has_less_than_a_kilobyte_of_tags_and_says_what_they_stand_for(worker, folder, page):
    for path in (page, folder, "/"):
        headers = worker.visit(path).headers
        assert len(headers["Surrogate-Key"]) + len(headers["Forecourt-Depends"]) < 1000
        assert "items up to 3 levels under /Plone" in headers["Forecourt-Depends"]


@pytest.mark.parametrize("on_site", [False, True])
def test_data_in_an_annotation_removes_only_the_pages_that_show_it(worker, control, page, on_site):
    holder = "" if on_site else page
    act(worker, holder, "annotate", text="first")
    copies = cache(worker, control, f"{holder}/@@trial?do=show_notes", holder or "/")
    act(worker, holder, "annotate", text="second")
    assert fates(control, copies) == ["removed", "fresh"]


def test_an_annotation_counts_although_a_cached_piece_is_made_before_it_is_read(
    worker, control, page
):
    act(worker, page, "annotate", text="first")
    [copy] = cache(worker, control, f"{page}/@@trial?do=show_notes_after_a_cached_piece")
    act(worker, page, "annotate", text="second")
    assert (copy.text, control.fate(copy)) == ("first", "removed")


def test_a_listing_follows_each_way_of_ordering_its_folder(worker, control, folder, page):
    last = worker.add(folder, "Document").rpartition("/")[2]
    search = f"/++api++/@search?path.query={folder}&path.depth=1&sort_on=getObjPositionInParent"
    for action, fields in (
        ("reorder", {"name": last, "delta": "top"}),
        ("set_ordering", {"name": "unordered"}),
    ):
        [copy] = cache(worker, control, search)
        act(worker, folder, action, **fields)
        assert control.fate(copy) == "removed", action


def test_a_collection_follows_the_items_that_it_could_match(worker, control, folder, page):
    query = [{"i": "Subject", "o": f"{OPERATION}.selection.any", "v": ["rare birds"]}]
    collection = worker.add(worker.add(folder, "Folder"), "Collection", query=query)
    [copy] = cache(worker, control, collection)
    worker.api("PATCH", page, {"subjects": ["common birds"]})
    assert control.fate(copy) == "fresh"
    worker.api("PATCH", page, {"subjects": ["rare birds"]})
    assert control.fate(copy) == "removed"


def test_a_search_follows_the_items_with_its_words(worker, control, page):
    [copy] = cache(worker, control, "/@@search?SearchableText=xylophone")
    worker.api("PATCH", page, {"text": "<p>A trombone</p>"})
    assert control.fate(copy) == "fresh"
    worker.api("PATCH", page, {"text": "<p>Two xylophones</p>"})
    assert control.fate(copy) == "removed"
    [copy] = cache(worker, control, "/@@search?SearchableText=zither")
    many = " ".join(f"{number:04}x" for number in range(600))
    worker.api("PATCH", page, {"text": f"<p>{many} zither</p>"})
    assert control.fate(copy) == "removed"


def test_the_search_form_follows_the_types_that_are_in_use(worker, control, folder):
    [copy] = cache(worker, control, "/@@search?SearchableText=zebra")
    link = worker.add(folder, "Link", publish=False, remoteUrl="https://example.test/")
    assert control.fate(copy) == "removed"
    assert 'value="Link"' not in copy.text
    assert 'value="Link"' in worker.visit("/@@search?SearchableText=zebra").text
    worker.api("DELETE", link)


def test_related_items_and_links_follow_their_targets(worker, control, section, page):
    target = worker.add(worker.add(section, "Folder"), "Document")
    uid = worker.api("GET", target).json["UID"]
    [referrers] = cache(worker, control, f"{target}/@@trial?do=show_referrers")
    worker.api("PATCH", page, {"relatedItems": [uid]})
    assert control.fate(referrers) == "removed"
    [copy] = cache(worker, control, page)
    worker.api("PATCH", target, {"title": "A better title"})
    assert control.fate(copy) == "removed"

    link = f'<p><a href="resolveuid/{uid}">There</a></p>'
    worker.api("PATCH", page, {"relatedItems": [], "text": link})
    # The second render takes the text from Plone's cache of transforms.
    copies = cache(worker, control, page, page)
    worker.api("PATCH", target, {"id": "renamed"})
    assert fates(control, copies) == ["removed"] * 2
    assert "/renamed" in worker.visit(page).text


def test_a_piece_from_a_cache_in_the_worker_brings_its_own_dependencies(worker, control, folder):
    worker.add("", "Document", "notice", title="Open")
    pages = [worker.add(folder, "Document") for _ in range(4)]
    views = [f"{page}/@@trial?do=show_notice" for page in ("/notice", *pages)]
    copies = cache(worker, control, *views[1:])
    worker.api("PATCH", pages[0], {"text": "<p>The piece was first made for this page.</p>"})
    assert fates(control, copies) == ["removed"] + ["fresh"] * 3
    copies = cache(worker, control, *views)
    worker.api("PATCH", "/notice", {"title": "Closed"})
    assert fates(control, copies) == ["removed"] * 5
    assert worker.visit(views[1]).text == "Closed."
    worker.api("DELETE", "/notice")


def test_an_item_counts_although_it_was_unloaded_before_the_render_ended(worker, control, page):
    [copy] = cache(worker, control, f"/@@trial?do=show_after_unloading&path={page[1:]}")
    assert "Forecourt-Fallback" not in copy.headers
    worker.api("PATCH", page, {"text": "<p>Changed</p>"})
    assert control.fate(copy) == "removed"


@pytest.mark.parametrize(
    ("view", "reason"),
    [("show_after_overflowing", "Zope's cache"), ("show_counter", "trial_views keeps data")],
)
def test_a_page_whose_reads_are_unknown_depends_on_everything(worker, control, page, view, reason):
    [copy] = cache(worker, control, f"/@@trial?do={view}")
    assert reason in copy.headers["Forecourt-Fallback"]
    worker.api("PATCH", page, {"text": "<p>Changed</p>"})
    assert control.fate(copy) == "removed"


def test_a_list_of_upcoming_events_lasts_until_one_ends(worker, folder):
    now = datetime.now(UTC)
    start, end = ((now + timedelta(minutes=minutes)).isoformat() for minutes in (10, 30))
    event = worker.add(folder, "Event", start=start, end=end)
    listing = f"{folder}/@@event_listing"
    copy = worker.visit(listing)
    assert event in copy.text
    assert 0 < int(copy.headers["Forecourt-Max-Age"]) <= 30 * 60

    page = worker.visit(folder)
    etag = page.headers["ETag"]
    assert "|until-" in etag
    unchanged = worker.visit(folder, headers={"If-None-Match": etag})
    assert (unchanged.status, unchanged.headers["ETag"]) == (304, etag)
    assert "Forecourt-Max-Age" in unchanged.headers
    passed = f'{etag.partition("|until-")[0]}|until-{int(now.timestamp())}"'
    assert worker.visit(folder, headers={"If-None-Match": passed}).status == 200
    worker.api("DELETE", event)
    assert "Forecourt-Max-Age" not in worker.visit(folder).headers


def test_workers_of_the_first_release_and_these_purge_each_others_pages(cluster, control, page):
    worker = cluster.workers[0]
    tags = Tags(cluster.home.manifest["id"], "Plone")
    [copy] = cache(worker, control, page)
    assert tags.older_commits in copy.headers["Surrogate-Key"].split()
    worker.api("PATCH", page, {"text": "<p>Changed</p>"})
    assert tags.older_pages((1).to_bytes(8)) in control.hard
    # These are the tags that version 0.1 gave to redirects, and to all under Zope's root.
    first = Tags("abc", "Plone")
    assert [first.older_commits, first.older_pages(bytes(8))] == [
        "pabc-afe79f9afbd8bb7",
        "pabc-ib074eed5295fc6",
    ]
