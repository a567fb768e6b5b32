"""pack, backup, restore, migrate, schedule and run."""

import json
import os
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from rig import until, upload

from forecourt_plone import files, schedule
from forecourt_plone.instance import Instance
from forecourt_plone.probe import State


def contents(folder):
    found = [folder / "Data.fs", *folder.rglob("*.blob")]
    return {path.relative_to(folder): path.read_bytes() for path in found}


def back_up(home, *arguments):
    [made] = home.ask("backup", "--site=Plone", *arguments)["backups"]
    return made


def damage(path):
    """Replaces the file, so that other links to it stay whole."""
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.unlink()
    path.write_bytes(data)


def test_a_running_site_is_restored_to_the_same_content_and_blobs(cluster, worker, other, control):
    home = cluster.home
    back_up(home)
    data = os.urandom(300_000)
    file = worker.add("", "File", file=upload(data))
    page = worker.add("", "Document")
    made = back_up(home)
    assert list(Path(made["path"]).glob("data/*.deltafsz")), "it is not incremental"
    backed_up = contents(home.storage())
    worker.api("DELETE", file)
    worker.api("PATCH", page, {"title": "After the backup"})
    [packed] = home.ask("pack", "--site=Plone", "--days=0")["packed"]
    assert packed["after"] < packed["before"]
    assert data not in contents(home.storage()).values()
    copy = other.visit(page)
    control.forget()

    assert home.ask("restore", "--site=Plone")["backup"] == made["path"]
    assert contents(home.storage()) == backed_up
    assert control.fate(copy) == "removed"
    for one in (worker, other):
        assert one.visit(f"{file}/@@download").body == data
        assert "After the backup" not in one.visit(page).text
    worker.api("PATCH", page, {"title": "After the restore"})
    assert "After the restore" in other.visit(page).text

    home.run("restore", "--site=Plone", "--undo")
    assert "After the backup" in other.visit(page).text


def test_old_backups_are_pruned_and_the_rest_stay_whole(home, tmp_path):
    shelf = f"--to={tmp_path / 'else where'}"
    first, second, third = (back_up(home, shelf, "--keep=2") for _ in range(3))
    assert third["pruned"] == [first["name"]]
    verified = home.ask("backup", shelf, "--verify")["backups"]
    assert [one["name"] for one in verified] == [second["name"], third["name"]]
    original = contents(home.storage())
    files.remove(home.storage())
    home.run("restore", "--backup", second["path"])
    assert contents(home.storage()) == original


@pytest.mark.parametrize("part", ["data/*.fsz", "blobs/**/*.blob"])
def test_a_damaged_backup_is_neither_restored_nor_built_on(home, part):
    blob = home.storage() / "blobs/0x00/0x01.blob"
    blob.parent.mkdir(exist_ok=True)
    blob.write_bytes(b"a picture")
    damage(next(Path(back_up(home)["path"]).glob(part)))
    before = home.manifest
    assert "backups/Plone" in home.run("backup", "--verify", status=1)
    home.run("restore", status=1)
    assert home.manifest == before
    assert [path.name for path in home.storage().parent.iterdir()] == ["Plone.1"]
    back_up(home, "--keep=1")
    home.run("backup", "--verify")


def test_a_backup_of_a_later_format_is_refused(home):
    path = Path(back_up(home)["path"], "backup.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), "format": 2}))
    assert "format 2" in home.run("restore", status=1)


def commit(home, text, seconds_ahead=0):
    """Adds a transaction to a storage that nothing runs on, as a machine with that clock would."""
    script = (
        "import sys, time, transaction, ZODB\n"
        "real = time.time\n"
        "time.time = lambda: real() + int(sys.argv[3])\n"
        "connection = ZODB.connection(sys.argv[1])\n"
        "connection.root()['note'] = sys.argv[2]\n"
        "transaction.commit()\n"
        "connection.close()\n"
    )
    words = [home.storage() / "Data.fs", text, str(seconds_ahead)]
    subprocess.run([home.manifest["python"], "-c", script, *words], check=True)


def date_ahead(made, suffix):
    """Makes a backup look as if the clock had been far ahead when its last file was written."""
    folder = Path(made["path"])
    name = max(folder.glob(f"data/*{suffix}")).stem
    [listing] = folder.glob("data/*.dat")
    listing.write_text(listing.read_text().replace(name, "2999" + name[4:]))
    for path in list(folder.glob(f"data/{name}.*")):
        path.rename(path.with_name("2999" + path.name[4:]))
    return folder.rename(folder.with_name("2999" + folder.name[4:]))


@pytest.mark.parametrize("suffix", [".fsz", ".deltafsz"])
def test_a_backup_from_the_future_is_restored_whole(home, suffix):
    if suffix == ".deltafsz":
        back_up(home)
    commit(home, "the last edit", seconds_ahead=3600)
    date_ahead(back_up(home), suffix)
    backed_up = contents(home.storage())
    home.run("backup", "--verify")
    home.run("restore")
    assert contents(home.storage()) == backed_up


def test_backups_keep_their_order_when_the_clock_steps_back(home):
    back_up(home)
    commit(home, "while the clock was ahead")
    early = date_ahead(back_up(home), ".deltafsz")
    commit(home, "after the clock was corrected")
    second = back_up(home, "--keep=2")
    commit(home, "the last edit")
    third = back_up(home, "--keep=2")
    assert third["pruned"] == [early.name]
    listed = home.ask("backup", "--list")["backups"]
    assert [one["name"] for one in listed] == [second["name"], third["name"]]
    backed_up = contents(home.storage())
    assert home.ask("restore")["backup"] == third["path"]
    assert contents(home.storage()) == backed_up


def test_a_backup_that_has_lost_its_last_increment_is_not_restored(home):
    back_up(home)
    commit(home, "the last edit")
    folder = Path(back_up(home)["path"])
    [listing] = folder.glob("data/*.dat")
    listing.write_text(listing.read_text().splitlines(keepends=True)[0])
    next(folder.glob("data/*.deltafsz")).unlink()
    before = home.manifest
    assert "last transaction" in home.run("restore", status=1)
    assert "last transaction" in home.run("backup", "--verify", status=1)
    assert home.manifest == before


def test_a_backup_that_names_no_last_transaction_is_restored_and_built_on(home):
    """The first release wrote only these fields."""
    path = Path(back_up(home)["path"], "backup.json")
    fields = json.loads(path.read_text())
    names = ("format", "storage", "sites", "bytes", "blobs")
    path.write_text(json.dumps({name: fields[name] for name in names}))
    backed_up = contents(home.storage())
    home.run("restore")
    assert contents(home.storage()) == backed_up
    commit(home, "a later edit")
    assert list(Path(back_up(home)["path"]).glob("data/*.deltafsz"))


def test_a_pack_of_all_history_includes_what_is_dated_in_the_future(home):
    commit(home, "a secret", seconds_ahead=3600)
    commit(home, "nothing")
    home.run("pack", "--days=0")
    assert b"a secret" not in (home.storage() / "Data.fs").read_bytes()


def test_a_killed_restore_changes_nothing(home):
    back_up(home)
    before = (home.manifest, contents(home.storage()))
    with Instance(home.root).lock("write-Plone.1") as writing:
        writing.take(shared=True)
        with home.start("restore") as restore:
            until((home.root / "var/storage/Plone.2").exists, "the restored copy")
            restore.kill()
    assert (home.manifest, contents(home.storage())) == before
    home.run("restore")


def test_pack_and_backup_exclude_each_other_even_if_the_command_dies(home):
    with files.Lock(home.storage() / "pack.lock") as packing:
        packing.take()
        with home.start("backup", stderr=subprocess.PIPE) as backup:
            try:
                assert "Backing up" in backup.stderr.readline()
                assert "finish a pack" in backup.stderr.readline()
                assert "`backup`" in home.run("pack", "--wait=0", status=1)
            finally:
                backup.kill()
    assert home.ask("backup", "--list") == {"backups": []}
    back_up(home)


def test_a_pack_that_was_cut_off_is_undone_and_needs_no_running_zeo(home):
    data = home.storage() / "Data.fs"
    size = data.stat().st_size
    data.rename(data.with_name("Data.fs.old"))
    [packed] = home.ask("pack", "--days=0")["packed"]
    assert size == packed["before"] > packed["after"] > size / 10
    until(lambda: home.zeo_state() is State.ABSENT, "its own ZEO to end")


def test_a_lost_data_file_is_not_replaced_by_an_empty_one(home):
    (home.storage() / "Data.fs").unlink()
    assert "is missing" in home.run("pack", status=1)
    assert not (home.storage() / "Data.fs").exists()
    assert (home.storage() / "blobs/.layout").exists()


def test_a_killed_script_keeps_its_report_and_hands_over_to_the_real_zeo(home):
    script = home.script(
        "import transaction\n"
        "site.title = 'Offline'\n"
        "transaction.commit()\n"
        "print('committed', flush=True)\n"
        "input()\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with home.start("run", script, **pipes) as run:
        assert run.stdout.readline() == "committed\n"
        with home.start("zeo", stderr=subprocess.PIPE) as zeo:
            try:
                assert "Waiting" in zeo.stderr.readline()
                run.kill()
                assert "Serving" in zeo.stderr.readline()
            finally:
                zeo.terminate()
    assert len(list(home.root.glob("var/reports/*.json"))) == 1


def test_a_migration_replaces_the_site_only_if_every_step_succeeds(cluster, worker, control, gate):
    home = cluster.home
    page = worker.add("", "Document")
    assert worker.visit("/@@trial?do=age", "POST").status == 200
    worker.visit(page)
    before = (home.manifest, contents(home.storage()))

    home.variables["TRIAL_FAIL_AFTER_GATE"] = str(gate.listener.getsockname()[1])
    with home.start("migrate", "--site=Plone", stderr=subprocess.PIPE) as failing:
        del home.variables["TRIAL_FAIL_AFTER_GATE"]
        try:
            gate.await_arrival()
            assert worker.visit(page).status == 200
            assert "upgraded" in worker.api("PATCH", page, {"title": "Lost"}, expect=[503]).text
        finally:
            gate.open()
        assert "is as it was: this step is broken" in failing.communicate()[1]
    assert failing.returncode == 1
    assert (home.manifest, contents(home.storage())) == before

    copy = worker.visit(page)
    control.forget()
    [result] = home.ask("migrate", "--site=Plone")["migrated"]
    assert int(result["to"]) == int(result["from"]) + 1
    assert control.fate(copy) == "removed"
    assert worker.api("GET", "/").json["title"] == "Upgraded"
    worker.api("PATCH", page, {"title": "Writable again"})


def test_a_schedule_remembers_what_it_has_done(home):
    state = home.root / "var/schedule.json"

    def run_until(job, *arguments):
        def last():
            return json.loads(state.read_text()).get(job) if state.exists() else None

        before = last()
        with home.start("schedule", "--backup-every=1d", *arguments) as process:
            try:
                until(lambda: last() != before, f"a {job}")
            finally:
                process.send_signal(signal.SIGTERM)
        assert process.returncode == 0

    run_until("backup")
    size = (home.storage() / "Data.fs").stat().st_size
    run_until("pack", "--pack-every=1s", "--days=0")
    assert (home.storage() / "Data.fs").stat().st_size < size
    assert len(home.ask("backup", "--list")["backups"]) == 1


def test_a_step_of_the_clock_neither_hastens_a_pack_nor_delays_a_retry(home, monkeypatch):
    year, started = 365 * 86400, []
    clocks = {"wall": 10.0 * year, "steady": 0.0}
    steps = [year, -2 * year]

    def sleep(seconds):
        assert clocks["steady"] < 3600, "the failed backup is not tried again"
        clocks["steady"] += seconds
        clocks["wall"] += seconds + (steps.pop(0) if steps else 0)

    def fail(_, job):
        started.append((job.command, clocks["steady"]))
        if len(started) == 2:
            raise SystemExit
        return False

    fake = SimpleNamespace(
        time=lambda: clocks["wall"],
        clock_gettime=lambda _: clocks["steady"],
        CLOCK_BOOTTIME=None,
        sleep=sleep,
    )
    monkeypatch.setattr(schedule, "time", fake)
    monkeypatch.setattr(schedule, "_perform", fail)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    jobs = [schedule.Job("backup", [], 86400), schedule.Job("pack", [], 7 * 86400)]
    with pytest.raises(SystemExit):
        schedule.run(Instance(home.root), jobs)
    assert started == [("backup", 0), ("backup", schedule.RETRY_AFTER)]
    marker = home.root / "backup-failed"
    assert marker.exists()

    def succeed_once(*_):
        if not marker.exists():
            raise SystemExit
        return True

    monkeypatch.setattr(schedule, "_perform", succeed_once)
    monkeypatch.setattr(files, "write", lambda *_: None)
    # The lock of the first run is still held.
    monkeypatch.setattr(files.Lock, "take", lambda *_: True)
    with pytest.raises(SystemExit):
        schedule.run(Instance(home.root), [schedule.Job("backup", [], 1)])


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("pack --site=nothing", "no site `nothing`, only: Plone"),
        ("pack --days=-1", "number of days"),
        ("backup --keep=0", "from 1 up"),
        ("schedule", "--backup-every"),
        ("schedule --pack-every=often", "not a duration"),
        ("run /no/such/script.py", "no script"),
        ("add", "required"),
    ],
)
def test_wrong_usage_is_named(home, line, complaint):
    assert complaint in home.run(*line.split(), status=2)
