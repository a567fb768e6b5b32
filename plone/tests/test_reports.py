"""A report is made before the response, and is never lost."""

import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from front import Front, is_hit
from rig import Control, until

from forecourt_plone import files, reports, tags
from forecourt_plone.console import CommandError
from forecourt_plone.instance import Instance, Manifest


def test_a_worker_killed_between_commit_and_report_loses_nothing(
    cluster, worker, other, control, meanwhile
):
    page = worker.add("", "Document")
    copy = worker.visit(page)
    control.forget()
    control.status = 503
    control.may_answer.clear()
    edit = meanwhile(worker.api, "PATCH", page, {"title": "Last words"})
    assert control.asked.wait(60)
    assert "Last words" in other.visit(page).text
    worker.end(signal.SIGKILL)
    assert isinstance(edit.exception(), OSError), "the response came before the purge"
    assert control.fate(copy) == "fresh"
    control.status = 200
    control.may_answer.set()
    until(lambda: control.fate(copy) == "removed", "the report")
    until(lambda: not list((cluster.home.root / "var/reports").iterdir()), "its file to go")
    cluster.fork(worker)


def test_an_edit_waits_for_a_server_that_is_restarting(worker, other, control, meanwhile):
    page = worker.add("", "Document")
    copy = worker.visit(page)
    control.forget()
    control.stop()
    edit = meanwhile(worker.api, "PATCH", page, {"title": "In between"})
    until(lambda: "In between" in other.visit(page).text, "the commit")
    control.start()
    edit.result()
    until(lambda: control.fate(copy) == "removed", "the report")


@pytest.fixture
def outbox(home, monkeypatch):
    monkeypatch.delenv("FORECOURT_CONTROL", raising=False)
    return reports.Outbox(Instance(home.root))


@pytest.fixture
def listening(home):
    control = Control(home.root / "control.sock")
    home.variables["FORECOURT_CONTROL"] = str(control.path)
    yield control
    control.stop()


def test_reports_wait_for_a_server_that_takes_them(home, outbox, listening):
    outbox.send(outbox.write(reports.Purge(["site"], ["item"])))
    unfinished = outbox.write(reports.Purge(["site"], ["still being committed"]))
    listening.status = 503
    assert "503" in home.run("report", status=1)
    listening.status = 200
    assert home.ask("report") == {"delivered": 1}
    assert (listening.hard, listening.soft) == ({"item"}, {"site"})
    unfinished.close()


def test_too_many_reports_become_one_for_the_site(home, outbox, listening):
    for number in range(reports.MAX_KEPT + 1):
        outbox.send(outbox.write(reports.Purge(["site"], [f"item{number}"])))
    assert home.ask("report") == {"delivered": 1}
    assert listening.hard == {"site"}


def test_an_unreadable_report_purges_the_instance(home, outbox, listening):
    (outbox.folder / "torn.json").write_text('{"si')
    home.run("report")
    assert listening.hard == {tags.whole_instance(home.manifest["id"])}


def test_a_dead_authors_draft_is_cleared_away(tmp_path, monkeypatch):
    monkeypatch.delenv("FORECOURT_CONTROL", raising=False)
    (tmp_path / "var").mkdir()
    outbox = reports.Outbox(Instance(tmp_path))
    old, new = outbox.folder / "old.draft", outbox.folder / "new.draft"
    old.touch()
    new.touch()
    os.utime(old, (0, 0))
    outbox.keep_delivering()
    assert list(outbox.folder.iterdir()) == [new]


def test_a_step_of_the_clock_takes_no_draft_from_its_author(tmp_path, monkeypatch):
    monkeypatch.delenv("FORECOURT_CONTROL", raising=False)
    (tmp_path / "var").mkdir()
    outbox = reports.Outbox(Instance(tmp_path))
    in_use, from_the_future = outbox.folder / "in-use.draft", outbox.folder / "future.draft"
    from_the_future.touch()
    os.utime(from_the_future, (2**32, 2**32))
    with files.Lock(in_use) as author:
        assert author.take()
        os.utime(in_use, (0, 0))
        outbox.keep_delivering()
    assert list(outbox.folder.iterdir()) == [in_use]


def test_delivery_goes_on_after_the_manifest_could_not_be_read(tmp_path, monkeypatch):
    has_failed = threading.Event()

    class Watched(Instance):
        def read(self):
            try:
                return super().read()
            except CommandError:
                has_failed.set()
                raise

    instance, control = Watched(tmp_path), Control(tmp_path / "control.sock")
    monkeypatch.setenv("FORECOURT_CONTROL", str(control.path))
    instance.var.mkdir()
    instance.file.write_text("{")
    outbox = reports.Outbox(instance)
    outbox.write(reports.Purge(["site"], ["item"])).close()
    try:
        outbox.keep_delivering()
        assert has_failed.wait(60)
        instance.write(Manifest(id="mended"))
        until(lambda: not list(outbox.folder.iterdir()), "the report to go")
        assert control.hard == {"item"}
    finally:
        control.stop()


def test_a_server_that_starts_heeds_kept_reports_before_it_serves(tmp_path, monkeypatch):
    """This Plone cannot start, so nothing ever delivers them."""
    monkeypatch.delenv("FORECOURT_CONTROL", raising=False)

    class Origin(BaseHTTPRequestHandler):
        def do_GET(self):
            head = f"Cache-Control: max-age=3600\r\nSurrogate-Key: {self.path[1:]}"
            self.wfile.write(f"HTTP/1.1 200 OK\r\n{head}\r\nContent-Length: 0\r\n\r\n".encode())

    (tmp_path / "plone/var").mkdir(parents=True)
    front, paths = Front(tmp_path), ("/item", "/site", "/other")
    with ThreadingHTTPServer(("127.0.0.1", 0), Origin) as origin:
        threading.Thread(target=origin.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{origin.server_port}"
        (tmp_path / "forecourt.toml").write_text(
            'listen = "127.0.0.1:0"\n[pool.cms]\nplone = "plone"\n'
            f'[pool.app]\nservers = "{address}"\n[[site]]\nhosts = "*"\npool = "app"\n'
        )
        try:
            front.launch()
            for path in paths:
                front.visitor("a.test").cached(path)
            front.stop()
            reports.Outbox(Instance(tmp_path / "plone")).write(
                reports.Purge(["site"], ["item"])
            ).close()
            front.launch()
            hits = [is_hit(front.visitor("a.test").get(path)) for path in paths]
            assert hits == [False, False, True]
        finally:
            front.stop()
            origin.shutdown()
