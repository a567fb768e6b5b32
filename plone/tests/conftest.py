import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from rig import AWKWARD, HERE, Cluster, Gate, Home, until
from servers import Memcached, Postgres


@pytest.fixture(scope="session")
def installation():
    """The one real installation. Tests copy its data, and never run it."""
    root = (HERE.parents[1] / "target/plone").resolve()
    pins = (HERE.parent / "forecourt_plone/requirements.txt").read_text()
    installed = root / "installed.txt"
    if installed.exists() and installed.read_text() != pins:
        shutil.rmtree(root)
    Home(root).run("init")
    installed.write_text(pins)
    return root


def extended(installation, name, pins, *packages):
    """An environment with more than Plone in it. It is kept for as long as its pins are."""
    home = Home(installation / name)
    installed = home.root / "installed.txt"
    if not installed.exists() or installed.read_text() != pins:
        shutil.rmtree(home.root, ignore_errors=True)
        home.copy_of(installation).run("add", *packages)
        installed.write_text(pins)
    return home.root / "env/1"


@pytest.fixture(scope="session")
def drivers(installation):
    """An environment with Plone and all that PostgreSQL needs."""
    pins = (HERE.parent / "forecourt_plone/requirements-postgres.txt").read_text()
    return extended(installation, "with-drivers", pins, "--drivers")


@pytest.fixture(scope="session")
def easyform(installation):
    pin = "collective.easyform==5.0.2"
    return extended(installation, "with-easyform", pin, pin)


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as postgres:
        yield postgres


@pytest.fixture(scope="session")
def memcached():
    with closing(Memcached()) as memcached:
        yield memcached


@pytest.fixture
def home(installation, tmp_path):
    return Home(tmp_path / AWKWARD).copy_of(installation)


@pytest.fixture(scope="session")
def running(installation, tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("cluster") / AWKWARD).copy_of(installation)
    with closing(Cluster(home)) as cluster:
        cluster.start()
        yield cluster


@pytest.fixture
def cluster(running):
    kept = running.home.root / "var/reports"
    until(lambda: not any(kept.iterdir()), "the purges of earlier tests")
    running.control.forget()
    running.log.write_text("")
    yield running
    print(log := running.log.read_text())
    # A commit whose inspection fails purges the whole site, which many a test would accept.
    assert "unclear what a commit changes" not in log


@pytest.fixture
def control(cluster):
    return cluster.control


@pytest.fixture
def worker(cluster):
    return cluster.workers[0]


@pytest.fixture
def other(cluster):
    return cluster.workers[1]


@pytest.fixture(scope="session")
def section(running):
    """A folder whose children lie too deep for the navigation that every page has."""
    add = running.workers[0].add
    return add(add(add("", "Folder"), "Folder"), "Folder")


@pytest.fixture
def folder(worker, section):
    return worker.add(section, "Folder")


@pytest.fixture
def page(worker, folder):
    return worker.add(folder, "Document")


@pytest.fixture
def gate(meanwhile):
    with closing(Gate()) as gate:
        yield gate


@pytest.fixture
def meanwhile():
    with ThreadPoolExecutor(4) as pool:
        yield pool.submit
