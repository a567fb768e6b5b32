"""Plone behind the real Forecourt, as its users meet it."""

import os
import random
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
from front import PASSWORD, PROGRAM, Front, is_hit, load
from rig import HERE, TIMEOUT, Home, until, upload
from test_addons import PROPERTIES, wheel, wheel_of

from forecourt_plone.instance import Instance

SECOND = "example.org"
TOOLBAR = 'id="edit-bar"'
TILES = """cache.esi = true
[[site.route]]
pattern = '/@@trial\\.slow/'
cache.shared_fragment = true
"""
JSON = {"Accept": "application/json"}


@pytest.fixture(scope="module")
def front(installation, tmp_path_factory):
    front = Front(tmp_path_factory.mktemp("front") / "my $ite")
    front.root.mkdir()
    (front.root / "password").write_text(f"{PASSWORD}\r\n")
    front.made = front.ask(
        *("init", "plone", ".", "--listen", "127.0.0.1:0", "--password-file", "password"),
        *("--venv", installation / "env/1", "--site", "Plone", "--site", SECOND),
    )
    Home(front.root / "plone").share_templates(installation)
    front.edit_file("[pool.cms]", "[pool.cms]\nworkers = 2")
    front.edit_file('dir = "plone"', 'dir = "plone", stuck_after = "100ms"')
    front.edit_file("listen =", 'access_log = "access.log"\nlisten =')
    front.start()
    yield front
    front.stop()


@pytest.fixture
def visitor(front):
    front.await_workers()
    yield front.visitor()
    print((front.root / "log").read_text()[-4000:])


def test_init_makes_each_site_and_can_be_run_again(front, visitor):
    assert [site["id"] for site in front.made["sites"]] == ["Plone", SECOND]
    before = (front.root / "forecourt.toml").read_text()
    assert "Plone is ready" in front.run("init", "plone", ".")
    assert (front.root / "forecourt.toml").read_text() == before

    page = front.visitor(f"www.{SECOND}").add("", "Document")
    assert f'href="http://{SECOND}{page}"' in front.visitor(SECOND).cached(page).text
    assert visitor.get(page).status == 404


def test_a_site_of_one_language_has_one_copy_of_a_page(visitor):
    page = visitor.add("", "Document")
    visitor.cached(page, {"Accept-Language": "de, fr;q=0.5"})
    assert is_hit(visitor.get(page, {"Accept-Language": "pt-BR"}))


def test_in_chromium_an_edit_shows_and_pages_work_with_all_asset_options(front, visitor):
    address = f"http://{front.address}{visitor.add('', 'Document')}"
    for name in ("ann", "bob"):
        profile = {"email": f"{name}@example.test", "fullname": f"{name.title()} <&>"}
        fields = {"username": name, "password": PASSWORD, "roles": ["Member", "Editor"]}
        visitor.api("POST", "/@users", fields | profile)
    script = HERE.parents[1] / "conformance/plone.mjs"
    command = ["node", script, address, PASSWORD, PROGRAM, front.root]
    subprocess.run(command, check=True, timeout=3 * TIMEOUT)


def test_an_editors_page_reaches_nobody_else_however_they_logged_in(front, visitor):
    token = visitor.api("POST", "/@login", {"login": "admin", "password": PASSWORD}).json["token"]
    visitor.cookies.clear()
    query = "?" + urlencode({"__ac_name": "admin", "__ac_password": PASSWORD})
    for visit in (
        front.editor().get,
        lambda page: front.visitor().get(page, {"Authorization": f"Bearer {token}"}),
        lambda page: front.visitor().get(page + query),
    ):
        page = visitor.add("", "Document")
        assert TOOLBAR in visit(page).text
        assert TOOLBAR not in visitor.cached(page).text
        again = visit(page)
        assert TOOLBAR in again.text
        assert "private" in again.headers["Cache-Control"]
        assert TOOLBAR not in visitor.get(page).text
    until(lambda: "__ac_password" in (front.root / "access.log").read_text(), "the access log")
    logs = [front.root / "access.log", front.root / "log", *(front.root / "var/logs").iterdir()]
    assert not [log for log in logs if "secret" in log.read_text()]


def test_a_status_message_is_shown_once_and_to_its_owner_alone(front, visitor):
    page, editor = visitor.add("", "Document"), front.editor()
    former = front.visitor()
    former.cookies = {"statusmessages": editor.cookies["statusmessages"]}
    assert "You are now logged in" in former.get(page).text
    assert "You are now logged in" not in former.get(page).text
    assert "You are now logged in" not in visitor.cached(page).text


def test_the_cookies_that_plone_leaves_in_a_browser_cost_no_hit(front, visitor):
    page, editor = visitor.add("", "Document"), front.editor()
    for path in (page, f"{page}/edit", "/folder_contents", "/manage_menu", "/logout", page):
        assert editor.get(path).status < 400, path
    assert "tree-s" in editor.cookies
    visitor.cached(page)
    editor.cookies["_ga"] = "set by a script"
    assert is_hit(editor.get(page)), editor.cookies


def test_a_private_file_and_a_private_page_stay_private(front, visitor):
    folder = visitor.add("", "Folder", publish=False)
    file = visitor.add(folder, "File", file=upload(b"confidential")) + "/@@download/file"
    editor = front.editor()
    assert editor.get(file).body == b"confidential"
    assert editor.get(folder, JSON).status == 200
    assert [visitor.get(file).status, visitor.get(folder, JSON).status] == [302, 401]


def test_json_and_html_and_head_do_not_stand_in_for_each_other(visitor):
    page = visitor.add("", "Document")
    assert visitor.get(page, method="HEAD").headers["Content-Type"].startswith("text/html")
    assert visitor.cached(page, JSON).json["@type"] == "Document"
    assert "<html" in visitor.cached(page).text


def test_a_client_cannot_steer_the_virtual_host_or_reach_the_workers_own_pages(visitor):
    steered = "/VirtualHostBase/https/evil.test:443/Plone/VirtualHostRoot/"
    assert [visitor.get(path).status for path in (steered, "/_vh_x/", "/%5Fvh_x/")] == [400] * 3
    assert visitor.post("/", {"_vh_x:method": "1"}).status == 400
    assert visitor.get("/_forecourt/status").status == 404


def test_an_edit_shows_on_the_next_request_in_listings_too(visitor):
    folder = visitor.add("", "Folder")
    page = visitor.add(folder, "Document")
    aliases = [page, f"{folder}{page}", f"/++api++{page}", f"{page}?a=b"]
    for path in [*aliases, folder]:
        visitor.cached(path)
    visitor.api("PATCH", page, {"title": "Edited just now"})
    assert all("Edited just now" in visitor.get(path).text for path in [*aliases, folder])


def deep_folder(visitor):
    """A folder whose children are not in the navigation that every page has."""
    return visitor.add(visitor.add(visitor.add("", "Folder"), "Folder"), "Folder")


def test_an_edit_a_draft_and_a_login_leave_the_other_pages_cached(front, visitor):
    folder = deep_folder(visitor)
    page, *others = (visitor.add(folder, "Document") for _ in range(3))
    others += ["/", "/sitemap", "/@@search?SearchableText=item", "/++resource++plone-logo.svg"]
    for path in [page, *others]:
        visitor.cached(path)
    visitor.add(folder, "Document", publish=False)
    fields = {"__ac_name": "admin", "__ac_password": PASSWORD, "buttons.login": "Log in"}
    login = front.visitor().post("/login", {**fields, "came_from": page})
    assert login.headers["Location"].endswith(page)
    assert [path for path in [page, *others] if not is_hit(visitor.get(path))] == []
    visitor.api("PATCH", page, {"text": "<p>Edited just now</p>"})
    others.remove("/@@search?SearchableText=item")
    assert [path for path in others if not is_hit(visitor.get(path))] == []
    assert "Edited just now" in visitor.get(page).text
    assert not {"Surrogate-Key", "Forecourt-Depends"} & set(visitor.get(page).headers)
    assert "items up to 3 levels under /Plone" in front.run(
        "explain", f"http://{front.address}{page}"
    )


def test_a_publication_and_a_retraction_show_everywhere_on_the_next_request(visitor):
    item = visitor.add("/news", "News Item", publish=False, title="Quetzals sighted")
    lists = ["/news", "/news/aggregator/RSS", "/@@search?SearchableText=quetzals", "/sitemap"]
    lists += ["/", "/++api++/@navigation?expand.navigation.depth=2"]
    for transition, is_shown in (("publish", True), ("retract", False)):
        for path in lists:
            visitor.cached(path)
        visitor.api("POST", f"{item}/@workflow/{transition}")
        assert [path for path in lists if ("Quetzals" in visitor.get(path).text) != is_shown] == []


def test_retracting_a_folder_hides_all_under_it_at_once(visitor):
    folder = visitor.add("", "Folder")
    file = visitor.add(folder, "File", file=upload(b"was public")) + "/@@download/file"
    assert visitor.cached(file).body == b"was public"
    visitor.cached(folder)
    visitor.api("POST", f"{folder}/@workflow/retract")
    assert [visitor.get(path).status for path in (folder, file)] == [302, 302]


def test_a_visitor_who_makes_plone_write_an_image_scale_flushes_nothing(front, visitor):
    pixels = b"P6 900 900 255\n" + bytes(3 * 900 * 900)
    image = visitor.add("", "Image", image=upload(pixels, "black.ppm", "image/x-portable-pixmap"))
    database = front.root / "plone/var/storage/Plone.1/Data.fs"
    visitor.cached("/")
    before = database.stat().st_size
    assert visitor.get(f"{image}/@@images/image/mini").status == 200
    assert database.stat().st_size > before
    assert is_hit(visitor.get("/"))


def test_a_script_reports_its_commit(front, visitor):
    page = visitor.add("", "Document")
    visitor.cached(page)
    script = "import sys, transaction\nsite[sys.argv[1]].title = sys.argv[2]\ntransaction.commit()"
    (front.root / "script.py").write_text(script)
    front.run("plone", "run", "--site", "Plone", "script.py", page[1:], "--from a script")
    assert "--from a script" in visitor.get(page).text


def test_a_files_bytes_that_a_script_has_replaced_are_not_served_again(front, visitor):
    file = visitor.add("", "File", file=upload(b"old"))
    assert visitor.cached(f"{file}/@@download/file").body == b"old"
    script = "import sys, transaction\nsite[sys.argv[1]].file.data = b'new'\ntransaction.commit()"
    (front.root / "script.py").write_text(script)
    front.run("plone", "run", "--site", "Plone", "script.py", file[1:])
    assert visitor.get(f"{file}/@@download/file").body == b"new"


def test_a_killed_worker_and_a_restart_lose_no_request(front, visitor):
    page, editors = visitor.add("", "Document"), [front.editor(), front.editor()]
    uncached = lambda: visitor.get(f"{page}?n={random.random()}")  # noqa: E731
    with load(uncached, *(lambda editor=editor: editor.get(page) for editor in editors)) as met:
        front.kill("cms")
        front.await_workers()
        front.run("restart")
    assert {status for seen in met for status in seen} == {200}


def test_without_zeo_visitors_get_cached_pages_and_editors_a_503(front, visitor):
    page, editor = visitor.add("", "Document"), front.editor()
    stale = visitor.add("", "Document")
    visitor.cached(page)
    visitor.cached(stale)
    front.run("purge", "--soft", stale)
    form = f"{page}/@@sharing"
    visits = (lambda: visitor.get(page), lambda: editor.get(form))
    with load(*visits) as (public, private):
        # The keeper would replace a dead one within a second, so first it only hangs.
        os.kill(front.workers("cms-zeo")[0]["pid"], signal.SIGSTOP)
        until(lambda: 503 in private, "a refusal")
        until(lambda: "its database is down" in front.run("status"), "the status")
        refusal = editor.get(form)
        assert (refusal.status, "database" in refusal.text) == (503, True)
        assert visitor.get(stale).status == 200
        front.kill("cms-zeo")
        front.await_workers()
        visitor.api("PATCH", stale, {"title": "After the outage"})
    assert (set(public), set(private)) == ({200}, {200, 503})
    assert "After the outage" in visitor.get(stale).text


def test_a_folders_page_does_not_quote_a_retracted_item_during_an_outage(front, visitor):
    other, folder = visitor.add("", "Document"), deep_folder(visitor)
    retracted = visitor.add(folder, "Document", description="Said too soon")
    visitor.cached(other)
    assert "Said too soon" in visitor.cached(folder).text
    visitor.api("POST", f"{retracted}/@workflow/retract")
    os.kill(front.workers("cms-zeo")[0]["pid"], signal.SIGSTOP)
    try:
        until(lambda: "its database is down" in front.run("status"), "the outage")
        assert "Said too soon" not in visitor.get(folder).text
        assert visitor.get(other).status == 200
    finally:
        front.kill("cms-zeo")


def test_zeo_is_killed_under_load_and_no_acknowledged_edit_is_lost(front, visitor):
    page, saved = visitor.add("", "Document"), []

    def edit():
        title = f"Edit {random.random()}"
        response = visitor.api("PATCH", page, {"title": title}, expect=range(1000))
        saved.append((title, response.status))
        return response

    with load(edit, lambda: visitor.get("/")) as (edits, _):
        front.kill("cms-zeo")
        until(lambda: front.workers("cms-zeo"), "a new ZEO")
        count = len(edits)
        until(lambda: edits[count:].count(204) >= 3, "edits to work again")
    assert set(edits) <= {204, 503}
    history = visitor.api("GET", f"{page}/@history").json
    versions = [entry for entry in history if entry["type"] == "versioning"]
    assert len(versions) >= edits.count(204)
    assert saved[-1][1] == 204
    assert saved[-1][0] in visitor.get(page).text


def test_status_shows_a_stuck_threads_stack(front, visitor):
    page = visitor.add("", "Document")
    instance = Instance(front.root / "plone")
    # Each edit waits two seconds for this lock, and then the next one comes.
    with instance.lock(f"write-{instance.read().storages['Plone'].folder}") as lock:
        assert lock.take(TIMEOUT)
        done = threading.Event()

        def edit():
            while not done.is_set():
                visitor.api("PATCH", page, {"title": "Stuck"}, [503])

        with ThreadPoolExecutor(1) as pool:
            edits = pool.submit(edit)
            try:
                status = until(
                    lambda: "stuck in" in (text := front.run("status")) and text, "a stack"
                )
            finally:
                done.set()
            edits.result()
    assert f"PATCH /Plone{page} for" in status
    assert ".py" in status.split("stuck in:")[1]


def test_a_backup_is_restored_to_identical_content_and_blobs(front, visitor):
    content = random.Random(1).randbytes(3_000_000)
    page, file = visitor.add("", "Document"), visitor.add("", "File", file=upload(content))
    other = front.visitor(SECOND)
    before = [visitor.api("GET", path).json for path in (page, file)]
    assert len(front.ask("plone", "backup")["backups"]) == 2

    visitor.api("PATCH", page, {"title": "After the backup"})
    visitor.api("DELETE", file)
    later, elsewhere = visitor.add("", "Document"), other.add("", "Document")
    front.ask("plone", "pack", "--days", "0")
    visitor.cached(page)
    visitor.cached(later)

    assert "--site" in front.run("plone", "restore", status=2)
    front.run("plone", "restore", "--site", "Plone")
    assert "After the backup" not in visitor.get(page).text
    assert visitor.get(later).status == 404
    assert [visitor.api("GET", path).json for path in (page, file)] == before
    assert visitor.get(f"{file}/@@download/file").body == content
    assert other.get(elsewhere).status == 200


def test_backups_are_made_on_a_schedule(front, visitor):
    front.edit_file('dir = "plone"', 'dir = "plone", backup_every = "1d", backup_dir = "kept"')
    workers = [worker["pid"] for worker in front.workers()]
    front.run("reload")
    until(lambda: len(front.ask("plone", "backup", "--list")["backups"]) == 2, "the backups")
    assert (front.root / "kept" / SECOND).is_dir()
    assert [worker["pid"] for worker in front.workers()] == workers


def test_an_addon_with_which_workers_do_not_start_is_taken_out_again(front, visitor, tmp_path):
    only_in_workers = "import os\nassert 'FORECOURT_WORKER' not in os.environ, 'not in a worker'"
    with load(lambda: visitor.get(f"/?n={random.random()}")) as [met]:
        errors = front.run("plone", "add", wheel(tmp_path, only_in_workers), status=1)
    assert "not in a worker" in errors
    assert set(met) == {200}


@pytest.fixture(scope="module")
def tiles(front, tmp_path_factory):
    """Adds them under load. Gives the report, and the statuses that visitors met."""
    source = HERE / "tile_addon"
    names = ("__init__.py", "configure.zcml", "page.pt", "profile/metadata.xml")
    contents = {name: (source / name).read_text() for name in names}
    contents["profile/properties.xml"] = PROPERTIES
    needs = ("plone.tiles==4.0.0", "plone.app.blocks==8.0.1")
    package = wheel_of(tmp_path_factory.mktemp("tiles"), "tile_addon", contents, needs)
    front.await_workers()
    with load(lambda: front.visitor().get(f"/?n={random.random()}")) as [met]:
        report = front.ask("plone", "add", package, "--site", "Plone")
    return report, met


def test_an_addon_comes_by_a_rolling_restart(visitor, tiles):
    report, met = tiles
    assert set(met) == {200}
    assert len(report["addons"]) == 1
    assert "From the add-on" in str(visitor.api("GET", "/").json)


def test_a_slow_tile_of_a_logged_in_page_is_rendered_once(front, visitor, tiles):
    page, editor = visitor.add("", "Document"), front.editor()
    front.edit_file('cache.logged_in = "shared"', "")
    front.run("reload")

    def rendering(target, headers=None):
        text = editor.get(f"{target}/@@tiled", headers).text
        assert TOOLBAR in text
        assert "esi:include" not in text
        return re.search("Rendering [0-9a-f]+", text)[0]

    assert rendering(page, {"X-ESI-Enabled": "true"}) != rendering(page)
    front.edit_file('profile = "plone"\n', f'profile = "plone"\n{TILES}')
    front.run("reload")
    first = rendering(page)
    assert [rendering(page), rendering(page)] == [first, first]

    hidden = visitor.add("", "Document", publish=False)
    assert rendering(hidden) != rendering(hidden)
    visitor.api("PATCH", page, {"title": "Edited"})
    assert rendering(page) != first
