"""Two fronts and two worker nodes, each a machine of its own, under load while things go wrong.

The tests share one cluster and one load, and run in this order.
"""

import json
import socket
import subprocess
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
from front import PROGRAM, Visitor
from network import Network
from rig import TIMEOUT, Home, until, upload
from servers import Memcached, Postgres
from traffic import JSON, Traffic

LEASE = 3
FILE = """\
listen = "127.0.0.1:8000"
threads = 1

[cluster]
url = "redis://:a-password@{first}:6379"
name = "{name}"
lease = "{lease}s"

[nodes]
{part} = "{first}:7700"

[pool.cms]
plone = {{ postgres = {postgres}, memcached = "{memcached}" }}
workers = 1
warm = "/"
nodes = {{ own_are_backups = true, services = "{memcached}" }}

[[site]]
hosts = "*"
pool = "cms"
cache.logged_in = "shared"
"""
BLOB = bytes(range(256)) * 4000


class Member:
    """A machine with Forecourt."""

    def __init__(self, cluster, name):
        self.name, self.machine = name, cluster.network.machine()
        self.root = cluster.root / name
        self.root.mkdir(exist_ok=True)

    def launch(self, *words):
        with (self.root / "log").open("a") as log:
            self.keeper = self.machine.start(PROGRAM, *words, cwd=self.root, stderr=log)

    def run(self, *words):
        return self.machine.do(PROGRAM, *words, cwd=self.root)

    def status(self):
        assert self.keeper.poll() is None, (self.root / "log").read_text()
        with suppress(AssertionError):
            return json.loads(self.run("status", "--json"))
        return {}

    def servers(self):
        pools = [pool for pool in self.status().get("pools", []) if pool["name"] == "cms"]
        servers = [server for pool in pools for server in pool["servers"]]
        return {one["name"] for one in servers if one["state"] in ("up", "backup")}

    def await_workers(self, *machines):
        wanted = {"cms-1" if name == "first" else f"{name}/cms-1" for name in machines}
        until(lambda: self.servers() == wanted, f"{self.name} to have the workers of {machines}")

    def await_state(self, state):
        def has_it():
            return (self.status().get("cluster") or {}).get("state") == state

        until(has_it, f"{self.name} to be {state}")


class LocalVisitor(Visitor):
    """It is on the front's own machine, so that no cut comes between them."""

    def __init__(self, front, password):
        super().__init__("127.0.0.1:8000", "example.org")
        self.front, self.password = front, password

    def get(self, *args, **options):
        with self.front.machine.network():
            return super().get(*args, **options)


class Cluster:
    def __init__(self, root, installation, stack):
        self.root, self.installation = root, installation
        self.network = stack.enter_context(closing(Network()))
        self.first, self.second = self.fronts = Member(self, "first"), Member(self, "second")
        self.nodes = {}
        self.postgres = self._host(Postgres, stack)
        self.memcached = self._host(Memcached, stack)
        self.start_redis()

    def _host(self, server, stack):
        def close():
            with self.first.machine.network():
                started.close()

        with self.first.machine.hosting():
            started = server()
        stack.callback(close)
        return started

    def start_redis(self):
        line = ("--bind", self.first.machine.address, "--requirepass", "a-password", "--save", "")
        self.redis = self.first.machine.start("redis-server", *line, stdout=subprocess.DEVNULL)

    def stop_redis(self):
        line = ("-h", self.first.machine.address, "-a", "a-password", "shutdown", "nosave")
        self.first.machine.do("redis-cli", *line)
        self.redis.wait(TIMEOUT)

    def start_fronts(self, drivers):
        home = Home(self.first.root / "plone").copy_of(self.installation, with_trials=False)
        manifest = {**home.manifest, "python": str(drivers / "bin/python")}
        (home.root / "instance.json").write_text(json.dumps(manifest))
        self.visitors = {one.name: LocalVisitor(one, home.password) for one in self.fronts}
        for front, part in zip(self.fronts, ("listen", "first"), strict=True):
            text = FILE.format(
                name=front.name,
                part=part,
                first=self.first.machine.address,
                lease=LEASE,
                postgres=self.postgres.toml,
                memcached=self.memcached.address,
            )
            (front.root / "forecourt.toml").write_text(text)
        self.first.launch("run")
        self.first.await_workers("first")
        self.second.launch("join", self._invite("second", "--front"), "--foreground")
        self.await_workers("first")
        self.await_state("in_step")

    def join(self, name):
        """A node sees neither the first machine's files nor any package index, and has no disk."""
        node = self.nodes[name] = Member(self, name)
        for folder in (self.first.root, self.installation, self.postgres.root, node.root / "ram"):
            node.machine.ram_disk(folder)
        node.root, log = node.root / "ram", node.root / "log"
        with log.open("a") as output:
            line = (PROGRAM, "join", self._invite(name), "--workers", "1", "--foreground")
            node.keeper = node.machine.start(*line, cwd=node.root, stderr=output)

    def _invite(self, name, *options):
        answer = self.first.run("invite", "--name", name, "--json", *options)
        return json.loads(answer)["invitation"]

    def await_workers(self, *machines):
        for front in self.fronts:
            front.await_workers(*machines)

    def await_state(self, state):
        for front in self.fronts:
            front.await_state(state)

    def cut(self, one, *others):
        return self.network.cut(one.machine, *(other.machine for other in others))


@pytest.fixture(scope="module")
def started(installation, drivers, tmp_path_factory):
    with ExitStack() as stack:
        cluster = Cluster(tmp_path_factory.mktemp("machines"), installation, stack)
        cluster.start_fronts(drivers)
        editor = cluster.visitors["first"]
        page = editor.add("", "Document", title="version 0")
        cluster.traffic = stack.enter_context(closing(Traffic(cluster.visitors, page, LEASE)))
        yield cluster


@pytest.fixture
def machines(started):
    yield started
    print_logs(started)


@pytest.fixture
def traffic(machines):
    return machines.traffic


def print_logs(cluster):
    logs = [*cluster.root.glob("*/log"), *cluster.root.glob("*/var/logs/*.log")]
    for node in cluster.nodes.values():
        logs += Path(f"/proc/{node.machine.pid}/root{node.root}").glob("var/logs/*.log")
    for log in logs:
        print(f"== {log}\n{log.read_text()[-5000:]}")


def assert_blobs_travel(machines):
    """Each front keeps its own copy, and has at least two workers to get it from."""
    with machines.traffic.editing:
        path = machines.visitors["second"].add("", "File", file=upload(BLOB)) + "/@@download/file"
    for count, visitor in enumerate(2 * list(machines.visitors.values())):
        assert visitor.get(f"{path}?{count}").body == BLOB


def assert_sessions_end_on_every_front(machines, name):
    editor, password = machines.visitors["first"], "a long password"
    with machines.traffic.editing:
        page = editor.add("", "Document", publish=False)
        fields = {"username": name, "password": password, "email": "a@b.test", "roles": ["Reader"]}
        editor.api("POST", "/@users", fields)
        token = editor.api("POST", "/@login", {"login": name, "password": password}).json["token"]
        editor.cookies.clear()
        login = {**JSON, "Authorization": f"Bearer {token}"}
        for visitor in machines.visitors.values():
            assert visitor.cached(page, login).status == 200
        editor.api("PATCH", f"/@users/{name}", {"roles": {"Reader": False}})
    for visitor in machines.visitors.values():
        assert visitor.get(page, login).status == 401


def assert_cuts_are_survived(machines, traffic, other):
    node = machines.nodes["a"]
    # The second leaves its workers in reach of a front, but without their database.
    for lost in (machines.fronts, [machines.first]):
        with machines.cut(node, *lost):
            machines.await_workers("first", *other)
            until(lambda: node.status()["nodes"]["own"]["state"] == "away", "the node to notice")
            traffic.flows()
        machines.await_workers("first", "a", *other)
        traffic.flows()


def test_nodes_join_with_nothing_but_an_invitation(machines, traffic):
    traffic.flows()
    with traffic.thinned():
        for name in ("a", "b"):
            machines.join(name)
        for log in (machines.root / name / "log" for name in machines.nodes):
            until(lambda log=log: "fetched" in log.read_text(), "the application to be fetched")
        machines.await_workers("first", "a", "b")
    traffic.flows()
    assert_blobs_travel(machines)
    members = machines.first.status()["nodes"]["machines"]
    assert [(one["name"], one["state"]) for one in members] == [
        (name, "up") for name in ("a", "b", "second")
    ]


def test_only_the_port_for_tls_is_open_to_the_network(machines):
    for member, others in ((machines.nodes["a"], []), (machines.first, ["6379"])):
        listed = [line.split()[3] for line in member.machine.do("ss", "-Hltn").splitlines()]
        ports = [one.rpartition(":")[2] for one in listed if not one.startswith("127.")]
        assert sorted(ports) == [*others, "7700"]
        with machines.second.machine.network():
            line = socket.create_connection((member.machine.address, 7700), TIMEOUT)
        with line, suppress(ConnectionResetError):
            line.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert len(line.recv(100)) < 16, "more than a TLS alert"
    with machines.nodes["a"].machine.network():
        assert machines.memcached.statistics()["pid"]


def test_a_role_that_a_node_takes_away_ends_the_sessions_on_both_fronts(machines):
    assert_sessions_end_on_every_front(machines, "on-zeo")


def test_a_node_on_zeo_is_cut_off(machines, traffic):
    assert_cuts_are_survived(machines, traffic, ["b"])


def test_redis_is_restarted_and_forgets_everything(machines, traffic):
    with traffic.partition():
        machines.stop_redis()
        machines.await_state("cut_off")
        traffic.outlasts_lease()
        machines.start_redis()
        machines.await_state("in_step")
    traffic.flows()


def test_the_second_front_loses_the_first_machine_and_goes_on_with_the_nodes(machines, traffic):
    with traffic.partition():
        with machines.cut(machines.second, machines.first):
            machines.second.await_workers("a", "b")
            machines.second.await_state("cut_off")
            traffic.outlasts_lease()
        machines.await_state("in_step")
    machines.await_workers("first", "a", "b")
    traffic.flows()


def test_the_site_moves_to_postgres_while_nodes_write_to_it(machines, traffic):
    assert "Plone is now in" in machines.first.run("plone", "convert", "--to", "postgres")
    with machines.first.machine.network():
        before = machines.memcached.statistics()["cmd_set"]
        traffic.flows()
        assert_blobs_travel(machines)
        assert machines.memcached.statistics()["cmd_set"] > before
    assert_sessions_end_on_every_front(machines, "on-postgres")


def test_a_node_is_killed(machines, traffic):
    machines.nodes.pop("b").machine.close()
    machines.await_workers("first", "a")
    traffic.flows()


def test_the_last_node_on_postgres_is_cut_off_and_the_backup_serves(machines, traffic):
    assert_cuts_are_survived(machines, traffic, [])


def test_restart_takes_new_settings_to_the_node(machines, traffic):
    with (machines.first.root / "plone/etc/zope.conf").open("a") as settings:
        settings.write("http-realm Second\n")
    with traffic.thinned():
        assert "Replaced the workers of a." in machines.first.run("restart")
    node = machines.nodes["a"]
    settings = node.machine.do("sh", "-c", "cat var/releases/*/etc/zope.conf", cwd=node.root)
    assert settings.count("instancehome") == settings.count("http-realm Second") == 1
    traffic.flows()


def test_no_acknowledged_edit_was_lost(machines, traffic):
    traffic.close()
    traffic.check()
    print(f"{len(traffic.reads)} reads, {len(traffic.edited)} versions, {len(traffic.added)} pages")
    print(f"{traffic.refused} edits were not acknowledged")
    editor = machines.visitors["second"]
    found = editor.api("GET", "/@search?portal_type=Document&b_size=10000").json["items"]
    assert traffic.added
    assert set(traffic.added) <= {one["@id"].removeprefix("http://example.org") for one in found}
    for visitor in machines.visitors.values():
        title = visitor.get(traffic.page, JSON).json["title"]
        assert int(title.split()[1]) >= max(traffic.edited)
