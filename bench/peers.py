"""The peers, each tuned as its operator would for one core."""

import json
import os
from pathlib import Path

from bench import nginx
from bench.rig import HOST, Rig, Server
from bench.tls import Certificate

ESI_RULE = """
    sub vcl_backend_response {
        if (beresp.http.Surrogate-Control ~ "ESI/1.0") {
            unset beresp.http.Surrogate-Control;
            set beresp.do_esi = true;
        }
    }
"""


def nginx_cache(rig: Rig, upstream: Server, tls: Certificate | None = None) -> Server:
    return nginx_proxy(
        rig,
        upstream,
        http="proxy_cache_path cache keys_zone=pages:8m inactive=1d use_temp_path=off;",
        location="proxy_cache pages;",
        tls=tls,
    )


def nginx_limited(rig: Rig, upstream: Server, rate: str) -> Server:
    """A cache that serves a stale copy while it refreshes it, with a limit for each client."""
    return nginx_proxy(
        rig,
        upstream,
        http=f"""
            proxy_cache_path cache keys_zone=pages:8m inactive=1d use_temp_path=off;
            limit_req_zone $binary_remote_addr zone=clients:8m rate={rate};
        """,
        location="""
            limit_req zone=clients burst=10 nodelay;
            proxy_cache pages;
            proxy_cache_use_stale error timeout updating;
            proxy_cache_background_update on;
        """,
    )


def nginx_files(rig: Rig, root: Path) -> Server:
    return nginx.start(rig, "nginx", server=f'root "{root}";')


def h2o_files(rig: Rig, root: Path, tls: Certificate | None = None) -> Server:
    folder, port = rig.folder("h2o"), rig.free_port()
    listen: dict[str, object] = {"host": HOST, "port": port}
    if tls:
        listen["ssl"] = {
            "certificate-file": str(tls.chain),
            "key-file": str(tls.key),
            "ocsp-update-interval": 0,
            # H2O would otherwise sign in a second process, a cost that the others do not have.
            "neverbleed": "OFF",
        }
    config = {
        "num-threads": rig.threads,
        "listen": listen,
        "hosts": {"default": {"paths": {"/": {"file.dir": str(root)}}}},
        # Root would otherwise become `nobody`, who cannot enter the scratch folder.
        **({"user": "root"} if os.geteuid() == 0 else {}),
    }
    # JSON is YAML.
    (folder / "h2o.conf").write_text(json.dumps(config, indent=2))
    return rig.start("h2o", ["h2o", "-c", "h2o.conf"], folder, port)


def haproxy_cache(rig: Rig, upstream: Server, tls: Certificate | None = None) -> Server:
    return haproxy(
        rig,
        upstream,
        """
            http-request cache-use pages
            http-response cache-store pages
        cache pages
            total-max-size 64
            max-object-size 2097152
            max-age 86400
        """,
        tls,
    )


def haproxy_capped(rig: Rig, upstream: Server, cap: int, favoured_cookie: str = "") -> Server:
    rules = ["timeout queue 30s", "option abortonclose"]
    if favoured_cookie:
        favoured = f"{{ req.cook({favoured_cookie}) -m found }}"
        rules.append(f"http-request set-priority-class int(-1) if {favoured}")
    return haproxy(rig, upstream, "\n".join(rules), cap=cap)


def varnish(rig: Rig, upstream: Server, *, has_esi: bool = False, rules: str = "") -> Server:
    """`rules` are extra VCL."""
    folder, port = rig.folder("varnish"), rig.free_port()
    backend = f'backend app {{ .host = "{HOST}"; .port = "{upstream.port}"; }}'
    (folder / "site.vcl").write_text(f"vcl 4.1;\n{backend}\n{ESI_RULE if has_esi else ''}{rules}")
    command = [
        *("varnishd", "-F", "-n", str(folder / "state"), "-T", "none"),
        # The user of Varnish's jail could not enter the scratch directory.
        *("-j", "none"),
        *("-a", f"{HOST}:{port}", "-f", str(folder / "site.vcl"), "-s", "malloc,1G"),
        # Enough threads for every connection and its fetch, so that none starts under load.
        *("-p", "thread_pools=1", "-p", "thread_pool_min=200"),
    ]
    return rig.start("varnish", command, folder, port)


def chain(rig: Rig, upstream: Server) -> Server:
    """nginx in front, Varnish as the only cache, and HAProxy as the balancer."""
    back = haproxy(rig, upstream)
    middle = varnish(rig, back)
    front = nginx_proxy(rig, middle)
    return Server("chain", front.port, front.roots + middle.roots + back.roots)


def nginx_proxy(
    rig: Rig, upstream: Server, http: str = "", location: str = "", tls: Certificate | None = None
) -> Server:
    return nginx.start(
        rig,
        "nginx",
        http=f"""
            {http}
            upstream app {{
                server {HOST}:{upstream.port};
                keepalive 128;
                keepalive_requests 1000000000;
            }}
        """,
        server=f"""
            location / {{
                proxy_pass http://app;
                proxy_http_version 1.1;
                proxy_set_header Connection "";
                proxy_buffer_size 16k;
                proxy_buffers 16 64k;
                proxy_max_temp_file_size 0;
                {location}
            }}
        """,
        tls=tls,
    )


def haproxy(
    rig: Rig, upstream: Server | None, rules: str = "", tls: Certificate | None = None, cap: int = 0
) -> Server:
    """Without `upstream`, the `rules` must name the servers."""
    server = f"server app {HOST}:{upstream.port} maxconn {cap}" if upstream else ""
    folder, port = rig.folder("haproxy"), rig.free_port()
    # HAProxy finds the key by adding `.key` to the certificate's file name.
    secure = f'ssl crt "{tls.chain}" alpn h2,http/1.1' if tls else ""
    config = f"""
        global
            nbthread {rig.threads}
            maxconn {8000 if cap else 1024}
            tune.bufsize 65536
        defaults
            mode http
            timeout connect 5s
            timeout client 10m
            timeout server 10m
            http-reuse always
        listen site
            bind {HOST}:{port} {secure}
            {server}
        {rules}
    """
    (folder / "haproxy.cfg").write_text(config.rstrip() + "\n")
    return rig.start("haproxy", ["haproxy", "-db", "-f", "haproxy.cfg"], folder, port)
