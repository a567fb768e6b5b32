"""The peers, each tuned as its operator would for one core."""

from bench import nginx
from bench.rig import HOST, Rig, Server


def nginx_cache(rig: Rig, upstream: Server) -> Server:
    return _nginx_proxy(
        rig,
        upstream,
        http="proxy_cache_path cache keys_zone=pages:8m inactive=1d use_temp_path=off;",
        location="proxy_cache pages;",
    )


def haproxy_cache(rig: Rig, upstream: Server) -> Server:
    return _haproxy(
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
    )


def varnish(rig: Rig, upstream: Server) -> Server:
    folder, port = rig.folder("varnish"), rig.free_port()
    command = [
        *("varnishd", "-F", "-n", str(folder / "state"), "-T", "none"),
        # Its jail's user could not enter the scratch folder.
        *("-j", "none"),
        *("-a", f"{HOST}:{port}", "-b", f"{HOST}:{upstream.port}", "-s", "malloc,1G"),
        # Enough threads for every connection and its fetch, so that none starts under load.
        *("-p", "thread_pools=1", "-p", "thread_pool_min=200"),
    ]
    return rig.start("varnish", command, folder, port)


def chain(rig: Rig, upstream: Server) -> Server:
    """nginx in front, Varnish as the only cache, and HAProxy as the balancer."""
    back = _haproxy(rig, upstream)
    middle = varnish(rig, back)
    front = _nginx_proxy(rig, middle)
    return Server("chain", front.port, front.roots + middle.roots + back.roots)


def _nginx_proxy(rig: Rig, upstream: Server, http: str = "", location: str = "") -> Server:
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
    )


def _haproxy(rig: Rig, upstream: Server, rules: str = "") -> Server:
    folder, port = rig.folder("haproxy"), rig.free_port()
    config = f"""
        global
            nbthread 1
            maxconn 1024
            tune.bufsize 65536
        defaults
            mode http
            timeout connect 5s
            timeout client 10m
            timeout server 10m
            http-reuse always
        listen site
            bind {HOST}:{port}
            server app {HOST}:{upstream.port}
        {rules}
    """
    (folder / "haproxy.cfg").write_text(config.rstrip() + "\n")
    return rig.start("haproxy", ["haproxy", "-db", "-f", "haproxy.cfg"], folder, port)
