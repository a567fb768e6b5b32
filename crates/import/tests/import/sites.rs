//! The output is what a person would have written.

use crate::{assert_has, bare, import};

#[test]
fn a_host_with_and_without_tls_is_one_site() {
    let nginx = "server { server_name a.org www.a.org; listen 443 ssl; ssl_certificate a.pem; ssl_certificate_key a.key;
            location / { proxy_pass http://127.0.0.1:3000; proxy_set_header Host $host; proxy_read_timeout 5m; } }
        server { if ($host = www.a.org) { return 301 https://$host$request_uri; }
            if ($host = a.org) { return 301 https://$host$request_uri; }
            listen 80; server_name a.org www.a.org; return 404; }";
    let apache = "<VirtualHost *:80>\nServerName a.org\nServerAlias www.a.org\nDocumentRoot www\nRewriteEngine on
        RewriteCond %{SERVER_NAME} =www.a.org [OR]\nRewriteCond %{SERVER_NAME} =a.org
        RewriteRule ^ https://%{SERVER_NAME}%{REQUEST_URI} [END,NE,R=permanent]\n</VirtualHost>
        <VirtualHost *:443>\nServerName a.org\nServerAlias www.a.org\nProxyPass / http://127.0.0.1:3000/ timeout=300
        SSLCertificateFile a.pem\nSSLCertificateKeyFile a.key\n</VirtualHost>";
    for file in [("nginx.conf", nginx), ("apache.conf", apache)] {
        let import = import(&[file]);
        assert!(import.is_whole());
        assert_has(
            &import,
            r#"[pool.app]
            servers = ["http://127.0.0.1:3000"]
            timeout = "5m"
            [[site]]
            hosts = ["a.org", "www.a.org"]
            tls = { cert = "{dir}/a.pem", key = "{dir}/a.key" }
            redirect_https = true
            pool = "app"
            cache = { bypass = true }
            [[site]]"#,
        );
    }
}

#[test]
fn a_plone_chain_becomes_one_pool_and_the_profile() {
    let varnish = r#"vcl 4.0; backend balancer { .host = "127.0.0.1"; .port = "8002"; }
        acl purge { "localhost"; "10.0.0.0"/24; }
        sub vcl_recv { if (req.method == "PURGE") { if (!client.ip ~ purge) { return (synth(405)); } return (purge); } }"#;
    let haproxy = "defaults\n mode http\nlisten zope 127.0.0.1:8002\n balance leastconn\n cookie serverid insert
        option httpchk GET /ok\n default-server maxconn 2 inter 5s\n server a 127.0.0.1:8081 check\n server b 127.0.0.1:8082 check";
    let nginx = "server { server_name a.org; location / {
        rewrite ^/(.*) /VirtualHostBase/$scheme/$host:$server_port/site/VirtualHostRoot/$1 break; proxy_pass http://127.0.0.1:8001; } }";
    let apache = "<VirtualHost *:80>\nServerName a.org\nRewriteEngine On
        RewriteRule ^/(.*) http://localhost:8001/VirtualHostBase/http/%{SERVER_NAME}:80/site/VirtualHostRoot/$1 [L,P]\n</VirtualHost>";
    for front in [("nginx.conf", nginx), ("apache.conf", apache)] {
        let import = import(&[front, ("a.vcl", varnish), ("haproxy.cfg", haproxy)]);
        assert!(import.is_whole() && !bare(&import).contains("route"), "{}", import.toml);
        assert_has(
            &import,
            r#"purge_from = ["10.0.0.0/24"]
            [pool.zope]
            servers = ["http://127.0.0.1:8081", "http://127.0.0.1:8082"]
            max_active = 2
            sticky = { cookie = "serverid", set = true }
            health = { path = "/ok", every = "5s" }
            [[site]]
            hosts = ["a.org", "*"]
            profile = "plone"
            site_path = "/site"
            pool = "zope""#,
        );
    }
}

#[test]
fn another_application_beside_plone_gets_none_of_its_profile() {
    let nginx = "server { location /api/ { proxy_pass http://10.0.0.2; }
        location / { proxy_pass http://10.0.0.1/VirtualHostBase/https/a.org:443/Plone/VirtualHostRoot/; } }";
    assert_has(
        &import(&[("nginx.conf", nginx)]),
        "path = \"/api/\"\npool = \"app\"\norigin_prefix = \"\"\ncache = { bypass = true }",
    );
}

#[test]
fn the_hosts_behind_a_cache_are_sites_of_their_own() {
    let varnish = r#"backend default { .host = "127.0.0.1"; .port = "8080"; }"#;
    let nginx = "server { listen 127.0.0.1:8080; server_name a.org; allow 127.0.0.1; deny all; return 200 a; }
        server { listen 127.0.0.1:8080; server_name b.org; allow 127.0.0.1; deny all; location / { proxy_pass http://10.0.0.2; } }";
    let import = import(&[("a.vcl", varnish), ("nginx.conf", nginx)]);
    assert_has(&import, "listen = [\"[::]:80\"]");
    assert_has(&import, "hosts = [\"a.org\", \"*\"]\nrespond = \"a\"");
    assert_has(&import, "hosts = [\"b.org\"]\npool = \"app_2\"\ncache");
}

#[test]
fn the_idioms_of_old_vcl_carry_over() {
    let varnish = r#"
        backend a { .host = "10.0.0.1"; .port = "80"; .probe = { .url = "/ok"; .interval = 3s; .window = 5; .threshold = 3; } }
        backend b { .host = "10.0.0.2"; .port = "80"; }
        director web random { { .backend = a; .weight = 3; } { .backend = b; .weight = 1; } }
        sub vcl_recv {
            set req.backend = web;
            if (req.http.host ~ "^(www\.)?old\.org$") { error 750 "Moved"; }
            if (req.request != "GET" && req.request != "HEAD") { return (pass); }
            if (req.http.Cookie ~ "(^|; *)(SESS[a-z0-9]+|NO_CACHE)=") { pass; }
            remove req.http.Cookie;
        }
        sub vcl_fetch { set beresp.grace = 2m; if (req.url ~ "^/img/") { unset beresp.http.set-cookie; set obj.ttl = 1w; } }
        sub vcl_error { if (obj.status == 750) { set obj.http.Location = "http://new.org" req.url; set obj.status = 301; } }"#;
    let import = import(&[("old.vcl", varnish)]);
    assert!(import.is_whole(), "{}", import.toml);
    assert_has(
        &import,
        r#"servers = [{ address = "http://10.0.0.1:80", weight = 3 }, "http://10.0.0.2:80"]"#,
    );
    assert_has(&import, r#"health = { path = "/ok", every = "3s", timeout = "2s", rise = 3, fall = 3 }"#);
    assert_has(&import, "hosts = [\"www.old.org\", \"old.org\"]\nredirect = \"http://new.org\"");
    assert_has(&import, r#"bypass_cookies = ["SESS*", "NO_CACHE"]"#);
    assert_has(&import, "path = \"/img/\"\ncache = { ttl = \"7d\", drop_set_cookie = true }");
}

#[test]
fn the_proxy_header_is_required_where_the_original_requires_it_and_forbidden_elsewhere() {
    let nginx = |listens: &str| format!("server {{ {listens} set_real_ip_from 10.0.0.1; return 204; }}");
    let tls = "ssl_certificate a.pem; ssl_certificate_key a.key; server_name a.org;";
    let haproxy = "frontend web\n mode http\n bind :80 accept-proxy\n http-request deny\n";
    let apache = "<VirtualHost *:80>\nDocumentRoot www\nRemoteIPProxyProtocol On\n</VirtualHost>";
    for (name, text, setting) in [
        ("nginx.conf", nginx("listen 80 proxy_protocol;"), "true"),
        ("nginx.conf", nginx("listen 80;"), "false"),
        ("nginx.conf", nginx(&format!("listen 80; listen 443 ssl proxy_protocol; {tls}")), "[443]"),
        ("haproxy.cfg", haproxy.into(), "true"),
        ("apache.conf", apache.into(), "true"),
    ] {
        assert_has(&import(&[(name, &text)]), &format!("proxy_protocol = {setting}"));
    }
}
