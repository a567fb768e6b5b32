"""A PHP pool under its own user, with the rights that the package's unit gives.

There is no systemd to start the unit here. So the test reads the unit, and applies its commands,
capabilities, umask and `NoNewPrivileges` with the tools of util-linux. That takes root.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

UNIT = (Path(__file__).parents[1] / "forecourt.service").read_text()
AS_ROOT = [] if os.geteuid() == 0 else ["sudo"]

# What WordPress does for an upload and for a mail, and what a plug-in does for a file of its own.
SCRIPT = """<?php
$month = 'wp-content/uploads/2027';
mkdir($month, fileperms(dirname($month)) & 07777);
file_put_contents("$month/style.css", 'written by a plug-in');
echo mail('owner@example.test', 'An order', 'Thank you') ? 'sent' : 'not sent';
"""
CONFIGURATION = """listen = '127.0.0.1:0'
state_dir = 'state'
[pool.shop]
user = 'daemon'
warm = []
php = {{ children = 1, ini.sendmail_path = '{folder}/sendmail {folder}/maildrop/message' }}
[[site]]
hosts = '*'
root = 'public'
pool = 'shop'
access_log = 'log/shop/access.log'
"""
# Like Postfix's, this `sendmail` can write to its queue only by being setgid.
LAYOUT = """
install -d -o daemon -m 2755 public/wp-content/uploads
install -d -g mail -m 730 maildrop
install -g mail -m 2755 /usr/bin/tee sendmail
install -d -o nobody -m 750 state state/logs
"""
# Like `RestrictSUIDSGID`, this refuses a mode with the setgid bit. Then it runs its arguments.
FORBID_SETGID = """
import ctypes, os, sys
seccomp, word = ctypes.CDLL("libseccomp.so.2"), ctypes.c_uint64
seccomp.seccomp_init.restype = ctypes.c_void_p
allow, refuse, masked_equal, setgid = 0x7FFF0000, 0x50001, 7, 0o2000
rules = ctypes.c_void_p(seccomp.seccomp_init(allow))
for name, argument in [(b"chmod", 1), (b"fchmodat", 2)]:
    test = (word * 3)(argument | masked_equal << 32, setgid, setgid)
    call = seccomp.seccomp_syscall_resolve_name(name)
    seccomp.seccomp_rule_add_array(rules, refuse, call, 1, test)
assert seccomp.seccomp_load(rules) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""


def settings(name: str) -> list[str]:
    return re.findall(rf"^{name}=(.*)", UNIT, re.M)


def as_root(folder: Path, script: str) -> str:
    command = [*AS_ROOT, "sh", "-ec", script]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def folder() -> Iterator[Path]:
    """A site, with the state folder as a keeper that was not root has left it."""
    path = Path(tempfile.mkdtemp())
    path.chmod(0o755)
    (path / "public").mkdir(mode=0o755)
    (path / "public/index.php").write_text(SCRIPT)
    (path / "forecourt.toml").write_text(CONFIGURATION.format(folder=path))
    shutil.copy(os.environ["FORECOURT"], path / "forecourt")
    as_root(path, LAYOUT)
    yield path
    as_root(path.parent, f"rm -rf {path}")


def moved(line: str) -> str:
    """One of the unit's commands, for the test's folder and for a user that every machine has."""
    for old, new in [
        ("/var/lib/forecourt", "state"),
        ("/var/log/forecourt", "log"),
        ("/usr/bin/forecourt", "./forecourt"),
        ("-g forecourt", "-g nogroup"),
        (" forecourt", " nobody"),
    ]:
        line = line.replace(old, new)
    return line.lstrip("+-") + (" || true" if line.startswith("-") else "")


@contextmanager
def service(folder: Path, *, options: str = "", mounts: str = "") -> Iterator[str]:
    """Runs the unit's commands, and gives the site's address once PHP answers."""
    assert not settings("User") + settings("RestrictSUIDSGID") + settings("NoNewPrivileges")
    capabilities = (
        settings("CapabilityBoundingSet")[0].lower().replace("cap_", ",+").replace(" ", "")
    )
    limits = f"setpriv --bounding-set=-all{capabilities} {options}"
    script = [
        *map(moved, settings("ExecStartPre")),
        mounts,
        f"umask {settings('UMask')[0]}",
    ]
    script.append(f"exec {limits} {moved(settings('ExecStart')[0])}")
    log = folder / "keeper.log"
    with log.open("w") as output:
        command = [*AS_ROOT, "unshare", "--mount", "sh", "-ec", "\n".join(script)]
        keeper = subprocess.Popen(command, cwd=folder, stderr=output)
    try:
        deadline = time.monotonic() + 60
        while "shop-1 is ready" not in log.read_text():
            assert keeper.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield re.findall(r"listening on (\S+)", log.read_text())[0]
    finally:
        keeper.terminate()
        keeper.wait(60)


def get(url: str) -> str:
    with urllib.request.urlopen(url, timeout=30) as response:
        return str(response.read().decode())


def findings(folder: Path) -> dict[str, str]:
    """The evidence of what the doctor finds about the site, by its kind."""
    skipped = "disk,files,swap,servers,databases,certificates,names,workers"
    report = json.loads(as_root(folder, f"./forecourt doctor --json --skip {skipped}"))
    return {it["kind"]: it["evidence"][0] for it in report["findings"] if it["check"]}


def test_a_pool_under_its_own_user_uploads_and_sends_mail(folder: Path) -> None:
    with service(folder) as address:
        assert get(address) == "sent"
        assert get(f"{address}/wp-content/uploads/2027/style.css") == "written by a plug-in"
        assert findings(folder) == {}
        # The file has no `user`, and a reload must not make the server root.
        as_root(folder, "./forecourt reload; ./forecourt restart; ./forecourt upgrade")
        status = json.loads(as_root(folder, "./forecourt status --json"))
        users = {status["server_pid"]: "65534", status["crews"][0]["workers"][0]["pid"]: "1"}
        for pid, user in users.items():
            about = Path(f"/proc/{pid}/status").read_text()
            assert re.findall(r"Uid:\s*(\d+)", about) == [user]
            assert re.findall(r"CapPrm:\s*(\w+)", about) == ["0" * 16]
        assert status["crews"][0]["workers"][0]["memory"] > 0
    assert "Subject: An order" in as_root(folder, "cat maildrop/message")
    assert "style.css" in as_root(folder, "cat log/shop/access.log")


def test_only_php_under_its_own_user_makes_files_that_others_can_read(folder: Path) -> None:
    with (folder / "forecourt.toml").open("a") as file:
        file.write("[pool.queue]\nuser = 'daemon'\nprotocol = 'other'\n")
        file.write("command = ['sleep', '600']\n")
    with service(folder):
        deadline = time.monotonic() + 60
        while "queue-1 is ready" not in (folder / "keeper.log").read_text():
            assert time.monotonic() < deadline
            time.sleep(0.05)
        status = json.loads(as_root(folder, "./forecourt status --json"))
        masks = {}
        for crew in status["crews"]:
            about = Path(f"/proc/{crew['workers'][0]['pid']}/status").read_text()
            masks[crew["pool"]] = re.findall(r"Umask:\s*(\d+)", about)
        assert masks == {"shop": ["0022"], "queue": ["0027"]}


@pytest.mark.parametrize("link", ["state/logs", "state/logs/forecourt.log"])
def test_root_writes_no_log_through_a_link_of_an_earlier_worker(folder: Path, link: str) -> None:
    target = folder / ("closed" if link == "state/logs" else "closed/file")
    as_root(folder, f"mkdir closed; rm -rf {link}; ln -s {target} {link}; chown -h nobody {link}")
    start = "./forecourt start && ./forecourt stop || true"
    commands = [*map(moved, settings("ExecStartPre")), f"({start}) 2>&1"]
    assert link in as_root(folder, "\n".join(commands))
    assert as_root(folder, "ls closed") == ""


def test_root_gives_away_no_file_behind_a_link_among_the_logs(folder: Path) -> None:
    as_root(folder, "mkdir log closed; touch closed/access.log; ln -s ../closed log/shop")
    as_root(folder, "chown -h nobody log/shop")
    with service(folder):
        assert as_root(folder, "stat -c %U closed/access.log") == "root\n"


def test_the_doctor_names_the_settings_of_an_earlier_unit(folder: Path) -> None:
    with service(folder, options="--no-new-privs") as address:
        assert get(address) == "not sent"
        found = findings(folder)
        assert "`NoNewPrivileges`" in found["wordpress-mail"]
    with service(folder, options=shlex.join([sys.executable, "-c", FORBID_SETGID])):
        assert "`RestrictSUIDSGID`" in findings(folder)["wordpress-uploads"]


def test_the_doctor_sees_the_folders_as_the_service_does(folder: Path) -> None:
    uploads = shlex.quote(str(folder / "public/wp-content/uploads"))
    with service(folder, mounts=f"mount --bind -o ro {uploads} {uploads}"):
        assert "read-only for the service" in findings(folder)["wordpress-uploads"]
    as_root(folder, f"chown root {uploads}; rm sendmail")
    with service(folder):
        found = findings(folder)
        assert "the user daemon cannot write" in found["wordpress-uploads"]
        assert found["wordpress-mail"] == f"there is no {folder}/sendmail"
