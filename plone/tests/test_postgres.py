"""Sites in a real PostgreSQL, with a real memcached, and their way there and back."""

import json
import os
import shlex
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from front import Front
from rig import AWKWARD, HERE, TIMEOUT, Cluster, Home, until, upload
from servers import DATABASE_PASSWORD
from test_maintenance import contents
from test_workers import assert_unavailable, await_health

from forecourt_plone.instance import Instance

SECRET = DATABASE_PASSWORD.split()[0]


def connect(home, drivers, postgres):
    instance = Instance(home.root)
    manifest = instance.read()
    manifest.python = str(drivers / "bin/python")
    instance.write(manifest)
    home.variables["FORECOURT_POSTGRES"] = postgres.variable
    return home


@pytest.fixture
def home(home, drivers, postgres):
    return connect(home, drivers, postgres)


@pytest.fixture(scope="module")
def running(installation, drivers, postgres, memcached, tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("postgres") / AWKWARD).copy_of(installation)
    connect(home, drivers, postgres).variables["FORECOURT_MEMCACHED"] = memcached.address
    convert(home, "postgres")
    with closing(Cluster(home)) as cluster:
        cluster.start_preloader()
        cluster.fork()
        cluster.fork()
        yield cluster


@pytest.fixture(autouse=True)
def no_password_in_the_log(request):
    cluster = request.getfixturevalue("cluster") if "cluster" in request.fixturenames else None
    yield
    assert not cluster or SECRET not in cluster.log.read_text()


def convert(home, to):
    [report] = home.ask("convert", "--site=Plone", f"--to={to}")["converted"]
    return report


def database(home, name="Plone"):
    return Instance(home.root).read().database_of(name)


def history(home):
    python, script = home.manifest["python"], HERE / "site_code/inspect_history.py"
    blobs = {path: data for path, data in contents(home.storage()).items() if path.suffix != ".fs"}
    return subprocess.check_output([python, script, home.storage() / "Data.fs"]), blobs


def sockets(pid):
    """Those of its descriptors that are TCP connections."""
    rows = map(str.split, Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:])
    connected = {f"socket:[{row[9]}]" for row in rows if row[3] == "01"}
    return {
        os.path.realpath(path).rpartition("/")[2] for path in Path(f"/proc/{pid}/fd").iterdir()
    } & connected


def test_a_site_with_blobs_goes_there_and_back_unchanged(cluster, worker, other, control):
    home, data = cluster.home, os.urandom(2_500_000)
    cluster.start_zeo()
    convert(home, "zeo")
    file = worker.add("", "File", file=upload(b"an earlier revision"))
    worker.api("PATCH", file, {"file": upload(data)})
    worker.add("", "File", file=upload(b"its creation is undone"))
    assert worker.visit("/@@trial?do=undo", "POST").status == 200
    source, before = home.storage(), history(home)
    original, copy = contents(source), other.visit("/")
    control.forget()

    there = convert(home, "postgres")
    assert (there["from"], there["to"]) == (str(source), database(home))
    assert there["blobs"] == len(before[1]) >= 3
    assert control.fate(copy) == "removed"
    assert other.visit(f"{file}/@@download").body == data
    assert home.ask("convert", "--site=Plone", "--to=postgres") == {"converted": []}

    back = convert(home, "zeo")
    assert back["records"] == there["records"] > 1000
    assert home.storage() != source
    assert history(home) == before
    assert contents(source) == original
    assert worker.visit(f"{file}/@@download").body == data

    # An edit is taken while the bulk is copied. The last step waits for this lock.
    commit = Instance(home.root).lock(f"write-{home.storage().name}")
    commit.take(shared=True)
    with home.start("convert", "--to=postgres", stderr=subprocess.PIPE) as converting:
        with commit:
            assert any("Pausing edits" in line for line in converting.stderr)
            late = worker.add("", "File", file=upload(b"made meanwhile"))
        assert converting.wait(TIMEOUT) == 0
    cluster.zeo.terminate()
    cluster.zeo.wait()
    assert other.visit(f"{late}/@@download").body == b"made meanwhile"
    assert (other.health().status, other.status()["outages"]) == (200, [])


def test_an_edit_is_reported_and_reaches_the_other_worker_through_memcached(
    worker, other, control, memcached
):
    page = worker.add("", "Document")
    copy, logo = other.visit(page), other.visit("/++resource++plone-logo.svg")
    assert worker.visit(page).headers["ETag"] == copy.headers["ETag"]
    hits = memcached.statistics()["get_hits"]
    control.forget()
    worker.api("PATCH", page, {"title": "In a table"})
    assert (control.fate(copy), control.fate(logo)) == ("removed", "fresh")
    assert "In a table" in other.visit(page, headers={"If-None-Match": copy.headers["ETag"]}).text
    assert memcached.statistics()["get_hits"] > hits

    memcached.close()
    try:
        worker.api("PATCH", page, {"title": "Without memcached"})
        assert "Without memcached" in other.visit(page).text
    finally:
        memcached.start()


def test_history_is_current_and_an_edit_can_be_undone(worker, other, control):
    page = worker.add("", "Document")
    revisions = int(worker.visit(f"{page}/@@trial?do=count_revisions").text)
    other.api("PATCH", page, {"title": "A mistake"})
    assert int(worker.visit(f"{page}/@@trial?do=count_revisions").text) == revisions + 1
    copy = other.visit(page)
    control.forget()
    assert worker.visit("/@@trial?do=undo", "POST").status == 200
    assert control.fate(copy) == "removed"
    assert "A mistake" not in other.visit(page).text
    assert worker.visit("/@@trial?do=pack", "POST").status == 200
    assert worker.visit(f"{page}/@@trial?do=count_revisions").text in ("0", "1")


def test_forked_workers_share_no_connection_and_close_idle_ones(cluster, worker, postgres):
    assert not sockets(cluster.preloader.pid)
    third = cluster.fork()
    assert [one.visit("/").status for one in (worker, third)] == [200, 200]
    assert sockets(third.pid)
    assert not sockets(third.pid) & sockets(worker.pid)

    def connections():
        query = f"SELECT pid FROM pg_stat_activity WHERE datname = '{database(cluster.home)}'"
        return set(postgres.sql(f"{query} AND usename = 'plone'"))

    before = connections()
    third.visit("/@@trial?do=rest_soon")
    until(lambda: before - connections(), "an idle connection to close")
    third.add("", "Document")
    third.end()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGQUIT])
def test_it_survives_a_restart_of_the_database(
    cluster, worker, other, postgres, gate, meanwhile, how
):
    page = worker.add("", "Document")
    actions = ("wait_then_load", "wait_then_swallow")
    requests = [meanwhile(worker.visit, gate.path(action)) for action in actions]
    gate.await_arrival()
    gate.await_arrival()
    postgres.stop(how)
    try:
        gate.open()
        for request in requests:
            assert_unavailable(request.result())
        await_health(cluster, 503)
        assert_unavailable(other.api("PATCH", page, {"title": "Lost"}, expect=[503]))
        status = other.status()
        assert status["state"] == "database-down"
        assert status["outages"][0].startswith("PostgreSQL cannot be used: ")
        assert "PostgreSQL" in cluster.home.run("pack", status=1)
    finally:
        postgres.start()
    await_health(cluster, 200)
    worker.api("PATCH", page, {"title": "Back again"})
    assert "Back again" in other.visit(page).text


def test_a_database_that_hangs_does_not_hang_requests(cluster, worker, postgres):
    assert worker.visit("/").status == 200
    with postgres.paused():
        assert_unavailable(worker.visit("/"))
        until(lambda: "does not answer" in worker.health().text, "the health check")
    await_health(cluster, 200)
    assert worker.visit("/").status == 200


def test_a_dead_workers_purge_waits_for_its_commit(cluster, other, control, postgres, meanwhile):
    worker, name = cluster.fork(), database(cluster.home)
    page = worker.add("", "Document")
    copy = other.visit(page)
    control.forget()
    # The server takes this lock in the statement that commits.
    with postgres.session(name) as session:
        session.write("SELECT pg_advisory_lock(-1);\n")
        locks = "SELECT granted FROM pg_locks WHERE locktype = 'advisory' AND objid = 4294967295"
        until(lambda: postgres.sql(locks) == ["t"], "the lock")
        edit = meanwhile(worker.api, "PATCH", page, {"title": "Last words"})
        until(lambda: "f" in postgres.sql(locks), "the commit")
        worker.end(signal.SIGKILL)
        assert isinstance(edit.exception(), OSError)
        waiting = "SELECT 1 FROM pg_stat_activity WHERE query LIKE '%DISTINCT virtualtransaction%'"
        until(
            lambda: postgres.sql(f"{waiting} AND usename = 'plone'"), "a worker to find the report"
        )
        assert control.fate(copy) == "fresh"
    until(lambda: control.fate(copy) == "removed", "the report")
    assert "Last words" in other.visit(page).text


def test_it_is_packed_dumped_and_restored(cluster, worker, control, postgres, tmp_path):
    home, first = cluster.home, database(cluster.home)
    gone, kept = (worker.add("", "File", file=upload(data)) for data in (b"gone", b"kept"))
    worker.api("DELETE", gone)
    blobs = "SELECT count(*) FROM pg_largeobject_metadata"
    before = int(postgres.sql(blobs, first)[0])
    [packed] = home.ask("pack", "--site=Plone", "--days=0")["packed"]
    assert packed["after"] < packed["before"]
    assert int(postgres.sql(blobs, first)[0]) < before

    assert home.ask("backup", "--site=Plone", "--files-only") == {"backups": []}
    program, *words = shlex.split(home.run("backup", "--site=Plone", status=1).splitlines()[-1])
    secret = {"PGPASSWORD": DATABASE_PASSWORD}
    subprocess.run([postgres.programs / program, *words], cwd=tmp_path, env=secret, check=True)
    worker.api("DELETE", kept)
    postgres.sql("CREATE DATABASE restored OWNER plone")
    restore = ("restore", "--site=Plone", "--database=restored")
    assert "holds no RelStorage" in home.run(*restore, status=1)
    postgres.client("pg_restore", "--dbname=restored", tmp_path / "Plone.dump")
    copy = worker.visit("/")
    control.forget()
    assert home.ask(*restore)["previous"] == first
    assert control.fate(copy) == "removed"
    assert worker.visit(f"{kept}/@@download").body == b"kept"
    worker.add("", "Document")
    home.run("restore", "--site=Plone", "--undo")
    assert worker.visit(kept).status == 404


def test_closing_a_replaced_database_aborts_no_other_transaction(cluster):
    script = cluster.home.script(
        "import transaction, ZODB\n"
        "from forecourt_plone.databases import close_unused\n"
        "replaced = ZODB.DB(None)\n"
        "half_open = replaced.open()\n"
        "transaction.manager.unregisterSynch(half_open)\n"
        "site.title = 'Not yet committed'\n"
        "close_unused(replaced)\n"
        "print(site.title)"
    )
    assert "Not yet committed" in cluster.home.run("run", "--site=Plone", script)


def test_migrate_and_scripts_work_there(cluster, worker, control):
    home, before = cluster.home, database(cluster.home)
    file = worker.add("", "File", file=upload(b"migrated along"))
    copy = worker.visit(file)
    control.forget()
    script = home.script(
        "import transaction, trial_views\n"
        f"site['{file[1:]}'].title = 'From a script'\n"
        "trial_views.Trial(site, app.REQUEST).age()\n"
        "transaction.commit()"
    )
    home.run("run", "--site=Plone", script)
    assert control.fate(copy) == "removed"
    [result] = home.ask("migrate", "--site=Plone")["migrated"]
    assert result["changed"]
    assert database(home) not in (None, before)
    assert worker.api("GET", "/").json["title"] == "Upgraded"
    assert worker.api("GET", file).json["title"] == "From a script"
    assert worker.visit(f"{file}/@@download").body == b"migrated along"


def test_a_new_site_gets_a_database_of_its_own(cluster, worker, other):
    home = cluster.home
    home.run("init", "--site=example.org")
    assert database(home, "example.org") not in (None, database(home))
    page = worker.add("", "Document", site="example.org")
    assert [other.visit(page, site=site).status for site in ("example.org", "Plone")] == [200, 404]


def test_a_conversion_that_is_killed_changes_nothing_and_is_begun_again(home, postgres):
    before, others = (home.manifest, contents(home.storage())), postgres.databases()
    with Instance(home.root).lock("write-Plone.1") as commit:
        commit.take(shared=True)
        with home.start("convert", "--to=postgres", stderr=subprocess.PIPE) as converting:
            assert any("Pausing edits" in line for line in converting.stderr)
            converting.kill()
    assert (home.manifest, contents(home.storage())) == before
    assert len(postgres.databases() - others) == 1
    made = convert(home, "postgres")["to"]
    assert postgres.databases() - others == {made}
    assert sorted(path.name for path in home.storage().parent.iterdir()) == ["Plone.1", "Plone.2"]


TAMPER = """
import sys
from forecourt_plone import cli, histories, postgres

def copy_and_tamper(source, target, *span, copy=histories.copy):
    copy(source, target, *span)
    with postgres.session(target._connections.database) as cursor:
        cursor.execute(sys.argv[1])

histories.copy = copy_and_tamper
sys.exit(cli.main(["convert", "--to=postgres", "--dir", sys.argv[2]]))
"""


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE object_state SET state = state || 'x' WHERE zoid = 1",
        "SELECT lo_put(chunk, 0, 'x') FROM blob_chunk",
    ],
)
def test_a_copy_that_differs_is_not_used(home, postgres, statement):
    python = home.manifest["python"]
    add_blob = (
        "import ZODB, ZODB.blob\n"
        "with ZODB.DB('Data.fs', blob_dir='blobs').transaction() as connection:\n"
        "    connection.root()['blob'] = ZODB.blob.Blob(b'a picture')"
    )
    subprocess.run([python, "-c", add_blob], cwd=home.storage(), check=True)
    before, others = home.manifest, postgres.databases()
    line = [python, "-c", TAMPER, statement, home.root]
    done = subprocess.run(line, env=home.variables, cwd=HERE, stderr=subprocess.PIPE, text=True)
    assert "error: the copy differs" in done.stderr
    assert (done.returncode, home.manifest, postgres.databases()) == (1, before, others)


def test_a_source_that_is_damaged_halfway_is_not_taken_for_a_short_one(home):
    data = home.storage() / "Data.fs"
    with data.open("r+b") as file:
        first = int.from_bytes(file.read(20)[12:])
        file.seek(4 + first)
        file.write(bytes(8))
    assert "damaged" in home.run("convert", "--to=postgres", status=1)
    assert database(home) is None


def test_what_keeps_it_from_the_database_is_named(home, postgres, tmp_path):
    def failure(status=1, **changes):
        home.variables["FORECOURT_POSTGRES"] = json.dumps(json.loads(postgres.variable) | changes)
        errors = home.run("convert", "--to=postgres", status=status)
        assert SECRET not in errors
        assert "Traceback" not in errors
        return errors

    (wrong := tmp_path / "wrong").write_text(f"{SECRET} but wrong")
    assert "password authentication failed" in failure(password_file=str(wrong))
    assert "cannot read a password" in failure(2, password_file=str(tmp_path / "none"))
    postgres.sql(f"CREATE ROLE guest LOGIN PASSWORD '{SECRET} but wrong'")
    guest = {"user": "guest", "password_file": str(wrong)}
    # Only whoever has got in can hear that.
    assert "CREATEDB" in failure(**guest, host=str(postgres.root))
    assert "SSL" in failure(sslmode="require")
    checked = {**guest, "sslmode": "verify-full", "ca": str(postgres.certify("localhost"))}
    assert "does not match host name" in failure(**checked)
    assert "CREATEDB" in failure(**checked, host="localhost")
    assert database(home) is None


def test_forecourt_installs_the_drivers_and_then_needs_no_zeo(
    installation, postgres, memcached, tmp_path
):
    front = Front(tmp_path)
    home = Home(tmp_path / "plone").copy_of(installation, with_trials=False)
    (tmp_path / "forecourt.toml").write_text(
        'listen = ["127.0.0.1:0"]\n[pool.cms]\nworkers = 2\nplone = { dir = "plone" }\n'
        '[[site]]\nhosts = ["*"]\npool = "cms"\n'
    )
    line = ("plone", "convert", "--to", "postgres")
    assert "does not say where PostgreSQL is" in front.run(*line, status=2)
    settings = f'postgres = {postgres.toml}, memcached = "{memcached.address}", zeo = false'
    front.edit_file('dir = "plone"', f'dir = "plone", {settings}')
    assert "Plone is now in plone_plone_" in front.run(*line)
    assert (len(home.manifest["addons"]), home.manifest["before_add"]) == (1, None)
    front.start()
    try:
        assert [crew["pool"] for crew in front.ask("status")["crews"]] == ["cms"]
        assert "in PostgreSQL already" in front.run(*line)
        assert "zeo = false" in front.run("plone", "convert", "--to", "zeo", status=2)
        front.edit_file('user = "plone"', 'user = "other"')
        assert "forecourt reload" in front.run(*line, status=1)
        front.edit_file('user = "other"', 'user = "plone"')

        visitor = front.visitor()
        visitor.password = home.password
        page = visitor.add("", "Document")
        visitor.cached(page)
        visitor.api("PATCH", page, {"title": "Edited there"})
        assert "Edited there" in visitor.get(page).text
        visitor.cached(page)
        postgres.stop()
        try:
            until(lambda: "PostgreSQL cannot be used" in front.run("status"), "the status")
            assert "Edited there" in visitor.get(page).text
            assert "database" in visitor.api("GET", page, expect=[503]).text
        finally:
            postgres.start()
        front.await_workers()
        visitor.api("PATCH", page, {"title": "After the restart"})

        seen = [front.run("status", "--json"), front.run("check", "--print")]
        seen += [path.read_text() for path in [tmp_path / "log", *tmp_path.glob("var/logs/*")]]
        for worker in front.workers():
            seen += [
                Path(f"/proc/{worker['pid']}/{part}").read_text() for part in ("cmdline", "environ")
            ]
        assert not [text for text in seen if SECRET in text]
    finally:
        front.stop()
        print((tmp_path / "log").read_text()[-4000:])
