"""The soak proves something only if its judge notices each kind of fault."""

import gzip
import time

import pytest

from soak.checker import Checker
from soak.clients import Reply, Request
from soak.content import ANONYMOUS, Stamp
from soak.probe_origin import file_bytes

PAGE = Stamp("/forced/1", ANONYMOUS, 5).body()
ANNS = Stamp("/forced/1", "ann", 5).body()
GZIP = {"content-encoding": "gzip"}


@pytest.mark.parametrize(
    ("cookie", "headers", "body", "faults"),
    [
        ("", {}, PAGE, []),
        ("user=ann", GZIP, gzip.compress(ANNS), []),
        ("", {}, PAGE[:-1], ["wrong bytes"]),
        ("", {}, PAGE[:-1] + b"!", ["wrong bytes"]),
        ("", GZIP, gzip.compress(PAGE)[:-1], ["wrong bytes"]),
        ("", {}, Stamp("/forced/2", ANONYMOUS, 5).body(), ["wrong bytes"]),
        ("", {}, ANNS, ["someone else's page"]),
        ("user=bob", {}, ANNS, ["someone else's page"]),
        ("user=ann", {}, PAGE, ["someone else's page"]),
        ("", {}, Stamp("/forced/1", ANONYMOUS, 4).body(), ["purged pages"]),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_an_answer_is_judged(cookie, headers, body, faults):
    checker = Checker()
    checker.check(
        Request("/forced/1", {"cookie": cookie}), 5, Reply(headers | {"cache-status": ""}, body)
    )
    assert list(checker.failures) == faults


@pytest.mark.parametrize(
    ("owner", "signature", "cache_control", "faults"),
    [
        ("team1", b"member1 3", "private", []),
        ("team2", b"member1 3", "private", ["someone else's page"]),
        ("team1", b"member5 3", "private", ["someone else's page"]),
        ("team1", b"0123456789abcdef", "private", ["someone else's page"]),
        ("team1", b"member1 3", "max-age=60", ["someone else's page"]),
        ("team1", b"member1 2", "private", ["purged sessions"]),
    ],
)
def test_a_shared_page_is_judged(owner, signature, cache_control, faults):
    checker, body = Checker(), Stamp("/shared/1", owner, 5).body() + b"\nfor " + signature
    reply = Reply({"cache-status": "", "cache-control": cache_control}, body)
    checker.check(Request("/shared/1", {"cookie": "user=member1"}), 5, reply, 3)
    assert list(checker.failures) == faults


def test_only_a_kill_at_the_time_excuses_a_lost_request():
    checker, began = Checker(), time.monotonic()
    with checker.killing():
        pass
    checker.lost(began, "during the kill")
    assert not checker.failures
    checker.lost(time.monotonic() + 2, "later")
    assert list(checker.failures) == ["lost requests"]


def test_a_stop_excuses_lost_requests_for_as_long_as_it_lasts():
    checker = Checker()
    checker.lost(time.monotonic(), "before")
    assert checker.failures.pop("lost requests") == 1
    with checker.killing():
        checker.lost(time.monotonic() + 10, "long after the signal")
    assert not checker.failures


@pytest.mark.parametrize(
    ("check", "arguments", "faults"),
    [
        (Checker.check_range, ("a", b"xy", Reply({":status": "206"}, b"xy")), []),
        (Checker.check_range, ("a", b"xy", Reply({":status": "206"}, b"yx")), ["wrong bytes"]),
        (Checker.check_range, ("a", b"xy", Reply({":status": "503"}, b"xy")), ["lost requests"]),
        (Checker.check_renewed, ("purged pages", "/a", 11.0, 10.0), []),
        (Checker.check_renewed, ("purged pages", "/a", 9.0, 10.0), ["purged pages"]),
        (Checker.check_renewed, ("purged pages", "/a", None, 10.0), ["lost requests"]),
        (Checker.check_kept, ("files", 10, 40), []),
        (Checker.check_kept, ("files", 11, 40), ["popular pages pushed out"]),
        (Checker.check_replacement, (14.9,), []),
        (Checker.check_replacement, (15.1,), ["stopped servers not replaced in time"]),
        (Checker.check_full_disk, ([0.01, 0.49],), []),
        (Checker.check_full_disk, ([0.01, 0.5, 0.01],), ["waits for a full disk"]),
        (Checker.check_full_disk, ([0.01, None],), ["lost requests"]),
        (Checker.check_streams, ("WebSockets", 400, 400, 0), []),
        (Checker.check_streams, ("WebSockets", 400, 400, 1), ["misses starved by streams"]),
        (Checker.check_streams, ("WebSockets", 400, 399, 0), ["quiet streams cut off"]),
        (Checker.check_streams, ("WebSockets", 0, 0, 0), ["nothing to judge"]),
    ],
)
def test_how_a_fault_was_borne_is_judged(check, arguments, faults):
    checker = Checker()
    check(checker, *arguments)
    assert list(checker.failures) == faults


def test_the_longest_wait_of_the_whole_run_is_reported():
    checker = Checker()
    for waits in ([0.1, 0.3], [0.2, 0.1]):
        checker.check_full_disk(waits)
    assert checker.longest == {"the slowest of 2 misses with the disk full": 0.3}


def test_a_range_from_the_wrong_place_or_file_has_other_bytes():
    whole = file_bytes("/a", 0, 300_000)
    assert file_bytes("/a", 70_000, 200_000) == whole[70_000:200_000]
    assert whole[:100] not in (whole[65_536:][:100], file_bytes("/b", 0, 100))
