"""The `intranet` section's schedule, browser, check of pages, and arithmetic."""

import threading
from collections import Counter
from http.client import HTTPMessage
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from bench.intranet import judge, layout, lifetimes, schedule, tables
from bench.intranet.browser import Answer, Browser, Entrance, Form
from bench.intranet.layout import READERS
from bench.intranet.replay import Part
from bench.intranet.schedule import Visit
from bench.rig import HOST, Server
from bench.sections.intranet import in_turn

ANN, BOB = READERS[0], READERS[4]


def page(text, path="/a", status=200):
    return Answer(path, status, HTTPMessage(), text.encode())


def link(digit):
    return f'<a href="edit?_authenticator={digit * 40}">'


def test_the_intranet_has_a_thousand_pages_that_readers_may_see():
    items = [item.path for item in layout.LAYOUT.items if item.is_public]
    assert len({"/", "/news", *layout.FOLDERS, *items}) == 1000


def test_a_seed_gives_one_day_with_the_stated_mix():
    day = schedule.plan(2000, seed=1)
    assert day == schedule.plan(2000, seed=1)
    assert day != schedule.plan(2000, seed=2)
    assert [len(period.visits) for period in day] == [200] * 10
    assert Counter(period.change.kind for period in day) == Counter(schedule.MIX)
    assert [sum(visit.is_checked for visit in period.visits) for period in day] == [5] * 10


def test_people_keep_to_their_own_sections_and_to_one_sitting_at_a_time():
    for period in schedule.plan(4000, seed=1):
        assert all(visit.person.may_enter(visit.path) for visit in period.visits)
        assert len({sitting[0].person for sitting in period.sittings}) == len(period.sittings)


def test_a_short_part_of_the_day_is_spread_over_the_whole_run():
    turns = in_turn({"ours": "abcdef", "peer": "AB"})
    assert "".join(period for _, period in turns) == "abAcdeBf"


def test_pages_that_differ_only_in_their_tokens_are_equal():
    assert judge.difference(page(link("1")), page(link("2"))) is None


@pytest.mark.parametrize(
    "wrong",
    [
        page(f"old {link('1')}"),
        page(f"new {link('z')}"),
        page(f"new {link('1')}", status=404),
        page(f"new {link('1')}", path="/login"),
    ],
)
def test_another_text_a_marker_a_status_or_a_redirect_makes_a_page_wrong(wrong):
    assert judge.difference(wrong, page(f"new {link('1')}"))


def test_a_page_needs_its_visitors_name_and_a_token_that_nobody_else_got():
    identities = judge.Identities()
    assert identities.fault(page(ANN.name + link("1")), ANN) is None
    assert identities.fault(page(ANN.name + link("2")), BOB) == "lacks the visitor's name"
    assert "reader0" in identities.fault(page(BOB.name + link("1")), BOB)


def test_a_hit_counts_as_a_render_once_its_copy_is_over_an_hour_old():
    visits = [Visit(ANN, "/a", 0), *(Visit(BOB, "/a", at) for at in (3000, 3300, 3700, 7000))]
    assert lifetimes.expiries(visits, visits[1:]) == lifetimes.Expiries(pages=1, sessions=3)


def test_a_peer_is_charged_its_means_for_the_logins_and_periods_that_it_did_not_play():
    day = schedule.plan(800, seed=1)
    logins = Part("", len(schedule.people_in(day[:2])))
    peer = SimpleNamespace(logins=logins, periods=[Part("", 10), Part("", 30)])
    assert tables.until(3, tables.CPU, peer, day) == len(schedule.people_in(day)) + 60


def test_a_form_sends_what_a_browser_would():
    text = """<form action="/other"><input name="q"></form><form action="save">
        <input name="a" value="x &amp; y"><input type="checkbox" name="b" value="1">
        <select name="c"><option value="1"><option value="2" selected></select>
        <textarea name="d">&lt;p&gt;</textarea><input type="submit" name="go"></form>"""
    form = Form(page(text, "/folder/edit"), "go")
    assert (form.action, form.fields) == (
        "/folder/save",
        [("a", "x & y"), ("c", "2"), ("d", "<p>")],
    )


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        status = 304 if self.headers["If-None-Match"] == '"1"' else 200
        self.server.seen.append((self.path, status))
        self.send_response(status)
        self.send_header("Cache-Control", f"max-age={60 if self.path == '/a.js' else 0}")
        self.send_header("etag", '"1"')
        self.end_headers()
        self.wfile.write(b'<script src="a.js"></script>' if status == 200 else b"")


def test_a_browser_keeps_a_fresh_file_and_validates_what_is_stale():
    with HTTPServer((HOST, 0), Site) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser = Browser(Entrance(Server("site", server.server_port, ())))
        for browser.now in 0, 30, 90:
            assert "script" in browser.open("/").text
        server.shutdown()
    assert server.seen == [("/", 200), ("/a.js", 200), ("/", 304), ("/", 304), ("/a.js", 304)]
