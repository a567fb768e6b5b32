"""nginx, Varnish and HAProxy in front of an application that runs alone."""

from dataclasses import dataclass

from bench import peers
from bench.day.site import Ban, Site, send
from bench.rig import HOST, Server

RULES = """
    sub vcl_recv {{
        if (req.method == "PURGE") {{
            return (purge);
        }}
        if (req.method == "BAN") {{
            ban("obj.http.X-Path ~ " + req.http.X-Ban
                + " && obj.http.X-Path !~ " + req.http.X-Keep);
            return (synth(200));
        }}
    }}

    # There is one site, and Plone's purges do not name its host.
    sub vcl_hash {{
        hash_data(req.url);
        return (lookup);
    }}

    sub vcl_backend_fetch {{
        set bereq.http.X-Path = bereq.url;
        set bereq.url = {backend_path};
    }}

    sub vcl_backend_response {{
        set beresp.http.X-Path = bereq.http.X-Path;
        {lifetime}
    }}

    sub vcl_deliver {{
        unset resp.http.X-Path;
    }}
"""
FORCED_LIFETIME = """
        if (!bereq.uncacheable && beresp.status == 200 && !beresp.http.Set-Cookie) {
            set beresp.ttl = 1d;
            return (deliver);
        }
"""
# Varnish cannot read the `Expires` of Plone's searches, and would keep them for two minutes.
STATED_LIFETIME = """
        if (!beresp.http.Cache-Control) {
            set beresp.ttl = 0s;
        }
"""


@dataclass(frozen=True)
class Chain:
    front: Server
    varnish: Server
    backends: list[Server]

    def ban(self, ban: Ban) -> None:
        send(self.varnish, "BAN", "/", {"X-Ban": ban.pattern, "X-Keep": ban.unless})


def start(site: Site, *, forces_lifetime: bool, more_rules: str = "") -> Chain:
    """With `forces_lifetime`, anonymous pages are kept for a day, whatever their headers say."""
    rig, servers = site.rig, site.serve_alone()
    lines = [
        f"server app{number} {HOST}:{server.port} maxconn {site.capacity // len(servers)}"
        for number, server in enumerate(servers)
    ]
    balancer = peers.haproxy(rig, None, "\n".join(["balance leastconn", *lines]))
    lifetime = FORCED_LIFETIME if forces_lifetime else STATED_LIFETIME
    rules = RULES.format(backend_path=site.backend_path, lifetime=lifetime)
    varnish = peers.varnish(rig, balancer, rules=rules + more_rules)
    front = peers.nginx_proxy(rig, varnish, location="proxy_set_header Host $host;")
    return Chain(front, varnish, servers)
