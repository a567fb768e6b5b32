"""Installing, adding sites, and taking over a database."""

import json
import subprocess

import pytest
from rig import AWKWARD, Home, upload


def test_a_site_is_added_to_a_running_cluster_even_after_a_kill(cluster, worker, control, tmp_path):
    home = cluster.home
    missing, neighbour = worker.visit("/", site="example.org"), worker.visit("/")
    assert missing.status == 404
    before = home.manifest
    (password := tmp_path / "password").write_text("pass wörd $1\n")
    line = ("init", "--site=Plone", "--site=example.org", "--password-file", password)
    with home.start(*line, stderr=subprocess.PIPE) as first:
        assert any("Creating the site" in text for text in first.stderr)
        first.kill()
    assert home.manifest == before

    report = home.ask(*line)
    assert [(site["path"], site["new"]) for site in report["sites"]] == [
        ("/Plone", False),
        ("/example.org", True),
    ]
    assert report["password"] is None
    assert home.storage("example.org") != home.storage("Plone")
    assert (control.fate(missing), control.fate(neighbour)) == ("removed", "fresh")

    front = worker.visit("/", site="example.org")
    assert front.status == 200
    assert worker.visit("/Plone/", site="example.org").status == 404
    worker.api("GET", "/@users", site="example.org", expect=[401])
    headers = {"Accept": "application/json", **worker.login("pass wörd $1")}
    change = json.dumps({"title": "Second"})
    assert worker.visit("/", "PATCH", change, headers, "example.org").status == 204
    assert (control.fate(front), control.fate(neighbour)) == ("removed", "fresh")
    assert "name a site" in home.run("restore", status=2)
    [made] = home.ask("backup", "--site=example.org")["backups"]
    assert made["storage"] == "example.org"


def test_a_host_cannot_name_something_else_in_zopes_root(worker):
    for name in ("acl_users", "Control_Panel", "manage"):
        assert worker.visit("/", site=name).text == "There is no such site.\n"


def test_a_database_in_use_is_taken_over_with_its_blobs(cluster, worker, installation, tmp_path):
    file = worker.add("", "File", file=upload(b"taken along"))
    source = cluster.home.storage() / "Data.fs"
    original = source.read_bytes()
    home = Home(tmp_path / AWKWARD)
    (password := tmp_path / "password").write_text("a new one")
    line = ("init", "--from", source, "--venv", installation / "env/1", "--password-file", password)
    report = home.ask(*line)
    assert [site["id"] for site in report["sites"]] == ["Plone"]
    assert report["languages"] == {"Plone": ["en"]}
    assert not (home.root / "env").exists()
    assert source.read_bytes() == original
    assert home.ask(*line)["sites"][0]["new"] is False
    script = home.script(
        f"print(site['{file[1:]}'].file.data.decode())\n"
        "credentials = {'login': 'admin', 'password': 'a new one'}\n"
        "print(app.acl_users.users.authenticateCredentials(credentials)[0])\n"
        "raise SystemExit(0)"
    )
    assert home.run("run", script) == "taken along\nadmin\n"


def test_running_init_again_changes_nothing(home):
    before = (home.manifest, home.password, (home.storage() / "Data.fs").read_bytes())
    assert home.ask("init")["password"] is None
    assert (home.manifest, home.password, (home.storage() / "Data.fs").read_bytes()) == before


def test_a_failed_installation_is_begun_again(tmp_path):
    home = Home(tmp_path / AWKWARD)
    home.variables |= {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1", "UV_NO_CACHE": "1"}
    assert "could not be installed" in home.run("init", status=1)
    assert "run `init` again" in home.run("pack", status=1)
    assert "Making a Python environment" in home.run("init", "--python=false", status=1)


@pytest.mark.parametrize(
    ("option", "content", "complaint"),
    [
        ("--site=../up", b"", "cannot be a site's ID"),
        ("--site=VirtualHostRoot", b"", "cannot be a site's ID"),
        ("--from=FILE", b"FS21", "Python 2"),
        ("--from=FILE", b"text", "not a ZODB file storage"),
        ("--password-file=FILE", b"\n", "must hold a password"),
        ("--venv=FILE", b"", "not a virtual environment"),
        ("--blobs=/", b"", "needs --from"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(tmp_path, option, content, complaint):
    (file := tmp_path / "given").write_bytes(content)
    home = Home(tmp_path / "new")
    assert complaint in home.run("init", option.replace("FILE", str(file)), status=2)
    assert not home.root.exists()


def test_someone_elses_folder_is_left_alone(tmp_path):
    (tmp_path / "env").mkdir()
    assert "choose another folder" in Home(tmp_path).run("init", status=2)
    assert "not a Plone instance" in Home(tmp_path).run("pack", status=2)


def test_an_instance_of_a_later_format_is_refused(home):
    (home.root / "instance.json").write_text(json.dumps({**home.manifest, "format": 3}))
    assert "format 3" in home.run("init", status=1)
