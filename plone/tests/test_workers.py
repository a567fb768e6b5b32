"""Forking, stopping, health, and life without ZEO."""

import json
import os
import signal
import socket
from pathlib import Path

import pytest
from rig import until

from forecourt_plone.instance import Instance, Storage
from forecourt_plone.probe import State


def assert_unavailable(response):
    assert response.status == 503
    assert response.headers["Retry-After"]
    assert response.text.startswith("The database is down")
    assert response.text.count("\n") == 1


def await_health(cluster, status):
    for worker in cluster.workers[:2]:
        until(lambda worker=worker: worker.health().status == status, f"health to be {status}")


def test_a_forked_worker_stays_in_the_preloaders_group_until_the_keeper_takes_it(cluster):
    with socket.create_server(("127.0.0.1", 0)) as listener, cluster.log.open("a") as log:
        socket.send_fds(cluster.line, [b'{"name":"x"}'], [listener.fileno(), log.fileno()])
        pid = json.loads(cluster.line.recv(4096))["pid"]
        group = os.getpgid(pid)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    assert group == os.getpgid(cluster.preloader.pid)


def test_a_forked_worker_is_the_keepers_child(cluster):
    worker = cluster.fork()
    assert f"PPid:\t{os.getpid()}\n" in Path(f"/proc/{worker.pid}/status").read_text()
    page = worker.visit("/")
    assert page.status == 200
    assert "barceloneta" in page.text
    assert 'href="http://example.test/' in page.text
    worker.end(signal.SIGKILL)
    assert cluster.fork(worker).visit("/").status == 200
    assert worker.end() == 0


def test_a_new_worker_compiles_templates_for_two_requests_at_once(cluster, other, meanwhile):
    folder = other.add("", "Folder")
    paths = [folder, other.add(folder, "Document"), f"{folder}/summary_view", "/contact-info"]
    shared = cluster.home.root / "var/cache/foreign"
    shared.unlink()
    shared.mkdir()
    worker = cluster.fork()
    requests = [meanwhile(worker.visit, path) for path in paths]
    assert [request.result().status for request in requests] == [200] * 4
    worker.end()


def test_the_preloader_refuses_a_bad_message_and_carries_on(cluster):
    for message, complaint in ((b"{", "JSON"), (b'{"name":"x"}', "two descriptors")):
        cluster.line.send(message)
        assert complaint in json.loads(cluster.line.recv(4096))["error"]


def test_forked_workers_make_different_lock_tokens(cluster):
    tokens = set()
    for worker in (cluster.fork(), cluster.fork()):
        token = worker.api("POST", worker.add("", "Document") + "/@lock").json["token"]
        tokens.add(token.split("-")[0])
        worker.end()
    assert len(tokens) == 2


def test_a_stopping_worker_finishes_its_request(cluster, gate, meanwhile):
    worker = cluster.fork()
    request = meanwhile(worker.visit, gate.path())
    gate.await_arrival()
    os.kill(worker.pid, signal.SIGTERM)
    gate.open()
    assert request.result().text == "done"
    assert worker.wait() == 0


def test_a_worker_with_no_free_thread_is_healthy_and_shows_why(worker, gate, meanwhile):
    assert worker.status()["state"] == "idle"
    requests = [meanwhile(worker.visit, gate.path()) for _ in range(2)]
    gate.await_arrival()
    gate.await_arrival()
    assert worker.health().status == 200
    until(lambda: all(thread["stack"] for thread in worker.status()["threads"]), "stacks")
    status = worker.status()
    assert status["state"] == "busy"
    assert [thread["request"] for thread in status["threads"]] == ["GET /Plone/@@trial"] * 2
    assert "wait_for_test" in status["threads"][0]["stack"][-1]
    gate.open()
    assert [request.result().status for request in requests] == [200, 200]
    assert worker.status()["threads"][0] == {"request": None, "seconds": 0, "stack": None}


def test_visitors_cannot_ask_about_the_worker(worker):
    assert worker.visit("/_forecourt/status").status == 404
    for mark in ({"Via": "1.1 forecourt"}, {"X-Forwarded-For": "192.0.2.7"}):
        assert worker.fetch("/_forecourt/status", headers=mark).status == 404


def test_a_form_cannot_steer_virtual_hosting(worker):
    def post(body):
        return worker.visit(
            "/", "POST", body, {"Content-Type": "application/x-www-form-urlencoded"}
        )

    assert "Site map" in post("sitemap:method=1").text
    for body in (
        "_vh_x:method=1",
        ":action=_vh_x/sitemap",
        "../..:default_method=1",
        ":default_action=VirtualHostBase/https/other.test:443",
        "VirtualHostRoot:method=1",
    ):
        assert post(body).status == 400, body
    assert worker.visit("/%2e%2e/%2e%2e/").status == 400


def test_conflicts_are_counted_by_url(worker):
    assert worker.visit("/@@trial?do=conflict_once").status == 200
    assert worker.visit("/@@trial?do=conflict").status == 500
    counts = worker.status()["conflicts"]["/Plone/@@trial"]
    assert counts == {"conflicts": 3, "retries": 2, "failed": 1}


def test_the_visitors_address_is_the_one_that_the_proxy_adds(worker):
    headers = {"X-Forwarded-For": "198.51.100.1, 192.0.2.7"}
    assert worker.visit("/@@trial?do=client", headers=headers).text == "192.0.2.7"


def test_a_key_error_does_not_pass_for_an_outage(worker):
    assert worker.visit("/@@trial?do=miss_a_key").status == 500


def test_no_log_holds_a_password(cluster, worker):
    page = worker.add("", "Document")
    query = f"do=commit_then_fail&__ac_name=admin&__ac_password={worker.home.password}"
    assert worker.visit(f"{page}/@@trial?{query}").status == 500
    for log in (cluster.log.read_text(), worker.visit("/@@trial?do=show_errors").text):
        assert "__ac_name=admin" in log
        assert worker.home.password not in log


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_without_zeo_requests_are_refused_and_with_it_all_recovers(
    cluster, worker, other, gate, meanwhile, how
):
    page = worker.add("", "Document")
    actions = ("wait_then_load", "wait_then_swallow")
    requests = [meanwhile(worker.visit, gate.path(action)) for action in actions]
    gate.await_arrival()
    gate.await_arrival()
    cluster.zeo.send_signal(how)
    assert cluster.zeo.wait() == (0 if how == signal.SIGTERM else -how)
    gate.open()
    for request in requests:
        assert_unavailable(request.result())
    await_health(cluster, 503)
    assert_unavailable(other.health())
    assert_unavailable(other.visit(page))
    assert_unavailable(other.api("PATCH", page, {"title": "Lost"}, expect=[503]))
    assert other.status()["state"] == "database-down"
    late = cluster.fork()
    assert_unavailable(late.health())

    cluster.start_zeo()
    await_health(cluster, 200)
    worker.api("PATCH", page, {"title": "Back again"})
    until(lambda: late.health().status == 200, "the late worker")
    assert all("Back again" in one.visit(page).text for one in (other, late))
    late.end()


def test_a_zeo_that_hangs_does_not_hang_requests(cluster, worker):
    cluster.zeo.send_signal(signal.SIGSTOP)
    try:
        assert_unavailable(worker.visit("/"))
        assert "does not answer" in worker.health().text
    finally:
        cluster.zeo.send_signal(signal.SIGCONT)
    await_health(cluster, 200)
    assert worker.visit("/").status == 200


def test_a_site_that_cannot_be_opened_does_not_take_the_others_down(cluster, worker):
    instance = Instance(cluster.home.root)
    whole, broken = instance.read(), instance.read()
    broken.sites["broken"] = "broken"
    broken.storages["broken"] = Storage("broken.1")
    instance.write(broken)
    try:
        assert_unavailable(worker.visit("/", site="broken"))
        assert (worker.visit("/").status, worker.health().status) == (200, 200)
    finally:
        instance.write(whole)


def test_there_is_only_one_zeo(cluster):
    assert "already runs" in cluster.home.run("zeo", status=1)
    assert cluster.home.zeo_state() is State.UP


def test_an_independent_worker_serves_a_unix_socket_in_a_moved_instance(home, tmp_path):
    home.root = home.root.rename(tmp_path / "moved")
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as client:
        listener.bind("")
        listener.listen()
        with home.start("zeo") as zeo, home.start("worker", descriptor=listener) as worker:
            try:
                client.settimeout(180)
                client.connect(listener.getsockname())
                path = b"/VirtualHostBase/http/127.0.0.1:8000/Plone/VirtualHostRoot/"
                client.sendall(b"GET %s HTTP/1.0\r\n\r\n" % path)
                with client.makefile("rb") as answer:
                    page = answer.read()
            finally:
                worker.terminate()
                zeo.terminate()
    assert page.startswith(b"HTTP/1.0 200 ")
    assert b'<section id="portal-column-content"' in page, "the theme is missing"
    assert (worker.returncode, zeo.returncode) == (0, 0)


def test_workers_need_their_socket(home):
    assert "descriptor 3" in home.run("worker", status=2)
