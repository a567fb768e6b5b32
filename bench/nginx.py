"""The nginx settings shared by its roles: origin, cache, file server and head of the chain."""

import os

from bench.rig import HOST, Rig, Server
from bench.tls import Certificate


def start(
    rig: Rig,
    name: str,
    *,
    server: str,
    http: str = "",
    core: int | None = None,
    tls: Certificate | None = None,
) -> Server:
    folder, port = rig.folder(name), rig.free_port()
    # Root's workers would otherwise run as `nobody`, who cannot enter the scratch folder.
    user = "user root;" if os.geteuid() == 0 else ""
    # Without it, one worker takes nearly every connection.
    spread = "reuseport" if rig.threads > 1 else ""
    if tls:
        http += f"""
            ssl_certificate "{tls.chain}";
            ssl_certificate_key "{tls.key}";
            ssl_protocols TLSv1.3;
        """
    config = f"""
        {user}
        daemon off;
        pid nginx.pid;
        error_log stderr warn;
        worker_processes {rig.threads};
        pcre_jit on;
        events {{ worker_connections 8192; }}
        http {{
            access_log off;
            sendfile on;
            tcp_nopush on;
            keepalive_requests 1000000000;
            keepalive_timeout 10m;
            open_file_cache max=12000;
            default_type text/html;
            client_body_temp_path body;
            proxy_temp_path proxy;
            fastcgi_temp_path fastcgi;
            scgi_temp_path scgi;
            uwsgi_temp_path uwsgi;
            {http}
            server {{
                listen {HOST}:{port} {"ssl http2" if tls else ""} {spread} backlog=4096;
                {server}
            }}
        }}
    """
    (folder / "nginx.conf").write_text(config)
    command = ["nginx", "-p", f"{folder}/", "-c", "nginx.conf"]
    return rig.start(name, command, folder, port, [] if core is None else [core])
