"""The model that judges the answers of the `day` section, and the day's schedule."""

from collections import Counter

import pytest

from bench.day import schedule
from bench.day.content import Content, Kind, Layout, Listing, in_group, make_items
from bench.day.plone import Plone
from bench.day.wordpress import WordPress

LAYOUT = Layout(
    make_items(["/a", "/a"], ["/a"], "{group}/{slug}"),
    listings=[Listing("/a", in_group("/a"), size=10)],
    searches=[],
    feeds=[],
    path_format="{group}/{slug}",
)
PAGE = b"mark-title-0-1 mark-text-0-1"
LISTING = b"mark-title-0-1 mark-title-1-1"


@pytest.mark.parametrize(
    ("kind", "number", "page_fault", "listing_fault"),
    [
        (Kind.EDIT, 0, "still shows mark-text-0-1", None),
        (Kind.RETITLE, 0, "still shows mark-title-0-1", "still shows mark-title-0-1"),
        (Kind.COMMENT, 0, "lacks mark-comment-0-1", None),
        (Kind.RETRACT, 0, "has status 200, but is not public", "still shows mark-title-0-1"),
        (Kind.PUBLISH, 2, None, "lacks mark-title-2-1"),
        (Kind.NEW_DRAFT, 0, None, None),
        (Kind.SAVE_DRAFT, 2, None, None),
    ],
)
def test_an_old_answer_is_outdated_only_if_the_change_shows_in_it(
    kind, number, page_fault, listing_fault
):
    content = Content(LAYOUT)
    content.apply(content.change(kind, content.items[number]))
    assert content.fault("/a/item-0", 200, PAGE) == page_fault
    assert content.fault("/a", 200, LISTING) == listing_fault


@pytest.mark.parametrize("layout", [Plone.layout, WordPress.layout])
def test_the_results_of_every_search_fit_on_one_page(layout):
    assert max(Counter(item.keyword for item in layout.items).values()) <= 10


@pytest.mark.parametrize("layout", [Plone.layout, WordPress.layout])
def test_a_seed_gives_one_day_with_the_stated_mix(layout):
    day = schedule.plan(layout, 2000, seed=1)
    assert day == schedule.plan(layout, 2000, seed=1)
    assert day != schedule.plan(layout, 2000, seed=2)
    assert [len(period.visits) for period in day.periods] == [200] * 10
    assert Counter(period.change.kind for period in day.periods) == Counter(schedule.MIX)
