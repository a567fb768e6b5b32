"""The package, unpacked outside the checkout, and the schema against the manual's examples."""

import json
import os
import re
import subprocess
import time
import tomllib
import urllib.request
from pathlib import Path

import jsonschema
import pytest

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    quick = {"CARGO_TARGET_DIR": str(folder), "DPKG_DEB_COMPRESSOR_TYPE": "none"}
    built = run(ROOT / "scripts/package", os.environ["FORECOURT"], env=os.environ | quick)
    run("dpkg-deb", "--raw-extract", built.stdout.strip(), folder / "tree")
    return folder / "tree"


@pytest.fixture(scope="module")
def validator(tree):
    schema = json.loads((tree / "usr/share/forecourt/forecourt.schema.json").read_text())
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_the_packaged_program_serves_the_packaged_file_and_its_log_rotates(tree, tmp_path):
    def moved(name):
        text = (tree / name).read_text().replace("[::]:80", "127.0.0.1:0")
        text = text.replace("/var/lib/forecourt", "state").replace("su forecourt forecourt", "")
        text = text.replace('user = "forecourt"', "")
        return text.replace("/var/log/forecourt", str(tmp_path))

    def visit_until_logged():
        deadline = time.monotonic() + 60
        while not log.exists() or not log.read_text():
            assert time.monotonic() < deadline
            with urllib.request.urlopen(f"http://{address}/", timeout=30) as response:
                assert b"Forecourt is running" in response.read()

    program, log = tree / "usr/bin/forecourt", tmp_path / "access.log"
    (tmp_path / "forecourt.toml").write_text(moved("etc/forecourt/forecourt.toml"))
    (tmp_path / "rotation").write_text(moved("etc/logrotate.d/forecourt"))
    run(program, "start", cwd=tmp_path)
    try:
        address = json.loads(run(program, "status", "--json", cwd=tmp_path).stdout)["listen"][0]
        visit_until_logged()
        run("logrotate", "--force", "--state", "rotated", "rotation", cwd=tmp_path)
        assert (tmp_path / "access.log.1").exists()
        visit_until_logged()
    finally:
        run(program, "stop", cwd=tmp_path)


def test_workers_and_scripts_do_not_inherit_the_units_capability(tree, tmp_path):
    def has_any(status):
        return int(re.search(r"CapPrm:\s*(\w+)", status)[1], 16) != 0

    def status_of(pid):
        return Path(f"/proc/{pid}/status").read_text()

    program, script = tree / "usr/bin/forecourt", tmp_path / "cgi/status"
    script.parent.mkdir()
    script.write_text("#!/bin/sh\nprintf 'Content-Type: text/plain\\n\\n'; cat /proc/self/status")
    script.chmod(0o755)
    # Like PHP's and Plone's, this worker starts as our own program.
    (tmp_path / "forecourt.toml").write_text(
        "listen = '127.0.0.1:0'\n[pool.files]\nworkers = 1\n"
        "command = ['{forecourt}', 'run', '--root', 'cgi', '--listen', '127.0.0.1:{port}']\n"
        "[[site]]\nhosts = '*'\npool = 'files'\n[[site.route]]\npath = '/cgi/'\ncgi = 'cgi'"
    )
    # Any user can have capabilities in a namespace of their own.
    capable = ["unshare", "--map-user=1000", "--map-group=1000", "--keep-caps"]
    run(*capable, program, "start", cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)})
    try:
        report = json.loads(run(program, "status", "--json", cwd=tmp_path).stdout)
        assert has_any(status_of(report["pid"]))
        assert not has_any(status_of(report["crews"][0]["workers"][0]["pid"]))
        with urllib.request.urlopen(f"http://{report['listen'][0]}/cgi/status", timeout=30) as page:
            assert not has_any(page.read().decode())
    finally:
        run(program, "stop", cwd=tmp_path)


def test_the_control_files_are_filled_in(tree):
    control = (tree / "DEBIAN/control").read_text()
    assert "libc6 (>=" in control
    assert not re.search("@[A-Z]+@", control)
    assert "/etc/forecourt/forecourt.toml\n" in (tree / "DEBIAN/conffiles").read_text()


def test_systemd_finds_the_unit_sound_and_hardened(tree, tmp_path):
    unit = (tree / "lib/systemd/system/forecourt.service").read_text()
    path = tmp_path / "forecourt.service"
    path.write_text(unit.replace("=/usr/bin/", f"={tree}/usr/bin/"))
    assert "forecourt.service" not in run("systemd-analyze", "verify", "--man=no", path).stderr
    # From 0 to 100, where a service that is given no settings has 96. A root keeper and
    # a working `sendmail` account for most of ours.
    run("systemd-analyze", "security", "--offline=yes", "--threshold=36", path)


def test_every_command_has_a_man_page_and_is_completed(tree):
    commands = re.findall(r"^  ([a-z]+) ", run(tree / "usr/bin/forecourt", "help").stdout, re.M)
    pages = {page.name for page in (tree / "usr/share/man/man1").iterdir()}
    assert {f"forecourt-{name}.1.gz" for name in commands if name != "help"} <= pages
    script = (
        'source "$0"; COMP_WORDS=(forecourt ""); COMP_CWORD=1; _forecourt forecourt "" forecourt'
    )
    completions = tree / "usr/share/bash-completion/completions/forecourt"
    offered = run("bash", "-c", f'{script}; echo "${{COMPREPLY[@]}}"', completions).stdout.split()
    assert "purge" in commands
    assert [word for word in offered if not word.startswith("-")] == commands


def test_the_schema_takes_every_example_of_the_manual(tree, validator):
    pages = (tree / "usr/share/doc/forecourt").rglob("*.md")
    examples = re.findall(r"```toml\n(.*?)```", "".join(map(Path.read_text, pages)), re.S)
    assert len(examples) > 10
    for example in examples:
        validator.validate(tomllib.loads(example))


def test_the_schema_takes_a_worker_nodes_file(validator):
    assert validator.is_valid({"worker_node": {"first": "10.0.0.1:7700", "workers": 2}})


@pytest.mark.parametrize(
    "text",
    [
        "lisen = 80",
        "http3 = 'yes'",
        "pool.a.balance = 'random'",
        "[[site]]\ncache.grase = '1s'",
        "pool.a.plone.postgres.password = 'secret'",
        "worker_node.workers = 'many'",
    ],
)
def test_the_schema_turns_a_mistake_down(validator, text):
    assert not validator.is_valid(tomllib.loads(text))
