"""The soak proves something only if its judge notices each kind of fault."""

import gzip
import time

import pytest

from soak.clients import Ask, Reply
from soak.content import ANONYMOUS, Stamp
from soak.judge import Judge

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
    judge.note_kill()
    judge.lost(began, "during the kill")
    assert not judge.faults
    judge.lost(time.monotonic() + 2, "later")
    assert list(judge.faults) == ["lost requests"]
