"""The real Forecourt in front of the tests' own workers, and the people who log in there."""

import gzip
import re
import uuid
from contextlib import closing, contextmanager

from front import Front, Visitor
from rig import Cluster

PASSWORD = "a password for all"
HOST = "example.test"
# These differ between any two renders.
TOKENS = re.compile(r'(_authenticator(=|" (type="hidden" )?value=")|data-token=")[0-9a-f]{40}')
FILE = """\
listen = "127.0.0.1:0"
state_dir = "var"

[pool.cms]
servers = {servers}

[[site]]
hosts = "*"
pool = "cms"
profile = "plone"
cache.logged_in = "shared"
cache.refill = false
"""


def comparable(response):
    """What must be the same in two renders of a page."""
    body = response.body
    text = (gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body).decode(errors="replace")
    head = f"{response.status} {response.headers['Location']}"
    return [head, *TOKENS.sub("", text).splitlines()]


class Person(Visitor):
    def __init__(self, intranet, name):
        super().__init__(intranet.front.address, HOST)
        self.intranet, self.name = intranet, name

    def log_in(self, password=PASSWORD):
        fields = {"__ac_name": self.name, "__ac_password": password, "buttons.login": "Log in"}
        assert self.post("/login", fields).status == 302
        del self.cookies["statusmessages"]
        return self

    def from_zope(self, page, headers=None):
        """What Zope renders for this person from scratch."""
        cookie = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        own = {"Cookie": cookie, "Cache-Control": "no-store", **(headers or {})}
        return self.intranet.worker.visit(page, headers=own)


class Intranet:
    def __init__(self, cluster, front):
        self.cluster, self.front, self.worker = cluster, front, cluster.workers[0]

    def group(self, *roles):
        name = f"group-{uuid.uuid4().hex[:8]}"
        self.worker.api("POST", "/@groups", {"groupname": name, "roles": roles})
        return name

    def person(self, *groups, name=None, **profile):
        name = name or f"user-{uuid.uuid4().hex[:8]}"
        fields = {"email": f"{name}@example.test", "fullname": name.title(), **profile}
        self.worker.api("POST", "/@users", {"username": name, "password": PASSWORD, **fields})
        for group in groups:
            self.set_member(group, name, True)
        return Person(self, name).log_in()

    def set_member(self, group, name, is_member):
        self.worker.api("PATCH", f"/@groups/{group}", {"users": {name: is_member}})

    def share(self, path, principal, role, is_given=True, inherit=True):
        kind = "group" if principal.startswith("group") else "user"
        entries = [{"id": principal, "type": kind, "roles": {role: is_given}}]
        self.worker.api("POST", f"{path}/@sharing", {"entries": entries, "inherit": inherit})

    def stranger(self):
        return Visitor(self.front.address, HOST)


@contextmanager
def serving(home):
    front = Front(home.root.parents[1] / "front")
    front.root.mkdir()
    with closing(Cluster(home)) as cluster:
        home.variables["FORECOURT_CONTROL"] = str(front.root / "var/control.sock")
        ports = [worker.listener.getsockname()[1] for worker in cluster.start()]
        servers = [f"http://127.0.0.1:{port}" for port in ports]
        (front.root / "forecourt.toml").write_text(FILE.format(servers=servers))
        front.launch()
        try:
            yield Intranet(cluster, front)
        finally:
            front.stop()
            print(cluster.log.read_text()[-4000:])
