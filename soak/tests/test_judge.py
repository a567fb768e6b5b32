"""The soak proves something only if its judge notices each kind of fault."""

import gzip
import time

import pytest

from soak.clients import Ask, Reply
from soak.content import ANONYMOUS, Stamp
from soak.judge import Judge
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
    judge = Judge()
    judge.check(
        Ask("/forced/1", {"cookie": cookie}), 5, Reply(headers | {"cache-status": ""}, body)
    )
    assert list(judge.faults) == faults


def test_only_a_kill_at_the_time_excuses_a_lost_request():
    judge, began = Judge(), time.monotonic()
    with judge.killing():
        pass
    judge.lost(began, "during the kill")
    assert not judge.faults
    judge.lost(time.monotonic() + 2, "later")
    assert list(judge.faults) == ["lost requests"]


def test_a_stop_excuses_lost_requests_for_as_long_as_it_lasts():
    judge = Judge()
    judge.lost(time.monotonic(), "before")
    assert judge.faults.pop("lost requests") == 1
    with judge.killing():
        judge.lost(time.monotonic() + 10, "long after the signal")
    assert not judge.faults


@pytest.mark.parametrize(
    ("check", "arguments", "faults"),
    [
        (Judge.check_range, ("a", b"xy", Reply({":status": "206"}, b"xy")), []),
        (Judge.check_range, ("a", b"xy", Reply({":status": "206"}, b"yx")), ["wrong bytes"]),
        (Judge.check_range, ("a", b"xy", Reply({":status": "503"}, b"xy")), ["lost requests"]),
        (Judge.check_renewed, ("purged pages", "/a", 11.0, 10.0), []),
        (Judge.check_renewed, ("purged pages", "/a", 9.0, 10.0), ["purged pages"]),
        (Judge.check_renewed, ("purged pages", "/a", None, 10.0), ["lost requests"]),
        (Judge.check_kept, ("files", 10, 40), []),
        (Judge.check_kept, ("files", 11, 40), ["popular pages pushed out"]),
        (Judge.check_replacement, (14.9,), []),
        (Judge.check_replacement, (15.1,), ["stopped servers not replaced in time"]),
        (Judge.check_full_disk, ([0.01, 0.49],), []),
        (Judge.check_full_disk, ([0.01, 0.5, 0.01],), ["waits for a full disk"]),
        (Judge.check_full_disk, ([0.01, None],), ["lost requests"]),
        (Judge.check_streams, ("WebSockets", 400, 400, 0), []),
        (Judge.check_streams, ("WebSockets", 400, 400, 1), ["misses starved by streams"]),
        (Judge.check_streams, ("WebSockets", 400, 399, 0), ["quiet streams cut off"]),
        (Judge.check_streams, ("WebSockets", 0, 0, 0), ["nothing to judge"]),
    ],
)
def test_how_a_fault_was_borne_is_judged(check, arguments, faults):
    judge = Judge()
    check(judge, *arguments)
    assert list(judge.faults) == faults


def test_the_longest_wait_of_the_whole_run_is_reported():
    judge = Judge()
    for waits in ([0.1, 0.3], [0.2, 0.1]):
        judge.check_full_disk(waits)
    assert judge.longest == {"the slowest of 2 misses with the disk full": 0.3}


def test_a_range_from_the_wrong_place_or_file_has_other_bytes():
    whole = file_bytes("/a", 0, 300_000)
    assert file_bytes("/a", 70_000, 200_000) == whole[70_000:200_000]
    assert whole[:100] not in (whole[65_536:][:100], file_bytes("/b", 0, 100))
