//! What cannot be translated is reported, and opens nothing.

use forecourt_import::Options;

use crate::{Folder, assert_has, bare, import, lost_lines};

#[test]
fn an_access_rule_that_we_lack_closes_its_route() {
    let haproxy = |rule| format!("listen app\n bind :80\n server a 10.0.0.1:80\n {rule}\n");
    let nginx = |rule| format!("server {{\n root www;\n location /in/ {{\n {rule}\n }} }}");
    let apache = |rule| format!("DocumentRoot www\n<Location /in/>\nAuthUserFile users\n{rule}\n</Location>");
    for (name, text) in [
        ("nginx.conf", nginx("auth_request /check;")),
        ("nginx.conf", nginx("access_by_lua_block { if x then ngx.say('}') end }")),
        ("nginx.conf", nginx("if ($geoip_country_code = XX) { return 403; }")),
        ("nginx.conf", nginx("allow office.example.org; deny all;")),
        ("nginx.conf", nginx("if ($server_port = 8080) { return 403; }")),
("nginx.conf", nginx("if ($http_x_forwarded_for) { return 403; }")),
("apache.conf", apache("SSLRequire %{SSL_CLIENT_VERIFY} eq 'SUCCESS'\nSSLVerifyClient optional")),
("apache.conf", apache("RewriteRule ^ - [G]")),
("haproxy.cfg", haproxy("http-response deny deny_status 403 if { path_beg /in/ }")),
("a.vcl", "backend a { .host = \"a\"; }\nsub vcl_backend_fetch {\n\nif (bereq.url ~ \"^/in/\") { return (abandon); } }".into()),
("apache.conf", apache("Require ldap-group cn=staff")),
        ("apache.conf", apache("Require user ann")),
        ("apache.conf", apache("Require valid-user\nAuthType Digest")),
        ("apache.conf", apache("Require host example.org")),
        ("apache.conf", apache("Deny from .example.org")),
        ("apache.conf", apache("<If \"%{TIME_HOUR} -gt 17\">\nRequire all denied\n</If>")),
        ("apache.conf", apache("SSLVerifyClient require")),
        ("haproxy.cfg", haproxy("http-request auth if { path_beg /in/ } !{ http_auth(staff) }")),
        ("haproxy.cfg", haproxy("http-request deny if { path_beg /in/ } !{ ssl_c_used }")),
        ("a.vcl", "backend a { .host = \"a\"; }\nsub vcl_recv {\n\nif (req.url ~ \"^/in/\" && !jwt.valid()) { return (synth(403)); } }".into()),
    ] {
        let import = import(&[(name, &text)]);
        assert!(lost_lines(&import).contains(&4), "{}", import.toml);
        assert_has(&import, "path = \"/in/\"\nallow = []");
        assert!(import.toml.contains(&format!("{name}:4: left out")), "{}", import.toml);
    }
}

#[test]
fn a_rewrite_to_a_files_path_is_reported() {
    let rules =
        "DocumentRoot www\nRewriteEngine on\nRewriteRule ^/a/(.*) /srv/a/$1\nRewriteRule ^/b /srv/b [PT]";
    let import = import(&[("a.conf", rules)]);
    assert!(lost_lines(&import).contains(&3) && !lost_lines(&import).contains(&4), "{}", import.toml);
}

#[test]
fn all_the_users_of_a_file_are_as_good_as_any() {
    let import = import(&[(
        "a.conf",
        "DocumentRoot www\n<Location />\nAuthUserFile users\nRequire user bob ann\n</Location>",
    )]);
    assert!(import.is_whole());
    assert_has(&import, "auth = { htpasswd = \"{dir}/users\", realm = \"Restricted\" }");
}

#[test]
fn a_handler_that_we_lack_does_not_fall_through_to_the_files() {
    let text =
        "server { root www; location /a/ { uwsgi_pass a:1; }\nlocation /b/ { proxy_pass http://$arg_to; } }";
    let import = import(&[("nginx.conf", text)]);
    assert_eq!(lost_lines(&import), [1, 2]);
    assert_has(&import, "path = \"/a/\"\nrespond = { status = 501 }");
    assert_has(&import, "path = \"/b/\"\nrespond = { status = 502 }");
}

#[test]
fn a_pattern_that_looks_ahead_still_refuses_what_it_did() {
    let import = import(&[(
        "nginx.conf",
        r"server { location ~ /\.(?!well-known) { deny all; } location / { proxy_pass http://10.0.0.1; } }",
    )]);
    assert!(import.is_whole());
    let plan = forecourt_config::Source::new("a", ".".as_ref(), &import.toml).plan().unwrap();
    let is_guarded = |path| !plan.sites.find(b"a").unwrap().rules(b"a", path).guards.is_empty();
    assert_eq!(
        ["/.git/a", "/a/.env", "/.well-known/.a", "/.well-known/a", "/a.b"].map(is_guarded),
        [true, true, true, false, false]
    );
}

#[test]
fn a_server_for_insiders_does_not_become_public() {
    let text = "server { listen 80; root www; }\nserver { listen 8081; server_name admin; return 200 admin; }\n\
        server { listen 127.0.0.1:80; server_name local; return 200 local; }";
    let import = import(&[("nginx.conf", text)]);
    assert!(lost_lines(&import) == [2] && !bare(&import).contains("admin"), "{}", import.toml);
    assert_has(&import, "respond = \"local\"\nallow = [\"127.0.0.0/8\", \"::1\"]");
    let import = Folder::new()
        .import(&[("nginx.conf", text)], &Options { ports: vec![8081], ..Options::default() })
        .unwrap();
    assert!(import.is_whole());
    assert_has(
        &import,
        "listen = [\"0.0.0.0:8081\"]\n[[site]]\nhosts = [\"admin\", \"*\"]\nrespond = \"admin\"",
    );
}

#[test]
fn a_key_that_we_lack_turns_the_cache_off() {
    let nginx = "server { location / { proxy_pass http://10.0.0.1; proxy_cache a; proxy_cache_key $uri$http_x_user; } }";
    let varnish = "backend a { .host = \"a\"; } sub vcl_hash { hash_data(req.http.X-User); }";
    for file in [("nginx.conf", nginx), ("a.vcl", varnish)] {
        let import = import(&[file]);
        assert!(!import.is_whole() && bare(&import).contains("bypass = true"), "{}", import.toml);
    }
}

#[test]
fn a_header_that_the_application_believes_is_not_left_to_visitors() {
    let import = import(&[(
        "nginx.conf",
        "location / { proxy_pass http://10.0.0.1; proxy_set_header X-User $remote_user; }",
    )]);
    assert_has(&import, "request_headers = { X-User = false }");
}

#[test]
fn refusing_wordpresss_paths_does_not_bring_its_profile() {
    let folder = Folder::new();
    folder.write("www/index.php", "");
    let text = "server { root www; location ~ wp-(login|admin) { deny all; } location / { try_files $uri /index.php; }\n\
        location ~ \\.php$ { fastcgi_pass 127.0.0.1:9000; } }";
    let text = text.replace("fastcgi_pass", "fastcgi_cache pages; fastcgi_pass");
    let has_profile =
        || bare(&folder.import(&[("nginx.conf", &text)], &Options::default()).unwrap()).contains("profile");
    assert!(!has_profile());
    folder.write("www/wp-load.php", "");
    assert!(has_profile());
}

#[test]
fn a_path_that_is_named_beside_a_usual_caution_stays_out_of_the_cache() {
    let varnish = r#"backend a { .host = "a"; } sub vcl_backend_response {
        if (beresp.http.Set-Cookie || bereq.url ~ "^/me/") { set beresp.uncacheable = true; set beresp.ttl = 2m; } }"#;
    assert_has(&import(&[("a.vcl", varnish)]), "path = \"/me/\"\ncache = { bypass = true }");
}

#[test]
fn no_password_is_quoted() {
    let import = import(&[(
        "haproxy.cfg",
        "userlist a\n user ann password secret\nlisten s\n bind :80\n server a a:1\n stats auth ann:secret\n",
    )]);
    assert!(!format!("{:?}{}", import.findings, import.toml).contains("secret"));
}

#[test]
fn a_redirect_that_we_cannot_make_does_not_fall_through() {
    for file in [
        ("nginx.conf", "server { root www; location /in/ { return 302 $sign_in; } }"),
        ("a.conf", "DocumentRoot www\nRewriteEngine on\nRewriteRule ^/in/ %{ENV:SIGN_IN} [R]"),
        (
            "haproxy.cfg",
            "listen a\n bind :80\n server a a:1\n redirect location /a set-cookie A=1 if { path_beg /in/ }",
        ),
    ] {
        assert_has(&import(&[file]), "path = \"/in/\"\nrespond = { status = 501 }");
    }
}

#[test]
fn an_interface_of_its_own_does_not_become_every_interface() {
    let import = import(&[("haproxy.cfg", "listen a\n bind :80 interface eth1\n server a a:1")]);
    assert_eq!(lost_lines(&import), [2]);
    assert_has(&import, "allow = []");
}

#[test]
fn a_rewrite_rule_that_refuses_before_a_proxy_closes_its_section() {
    let text =
        "ProxyPass / http://10.0.0.1/\n<Location /in/>\nRewriteEngine on\nRewriteRule .* - [F]\n</Location>";
    let import = import(&[("a.conf", text)]);
    assert_eq!(lost_lines(&import), [4]);
    assert_has(&import, "path = \"/in/\"\nallow = []");
}

#[test]
fn a_limit_among_requirements_does_not_vanish() {
    let text = "DocumentRoot www\n<Location /in/>\n<RequireAll>\nRequire all granted\n<Limit POST>\nRequire ip 10.0.0.1\n</Limit>\n</RequireAll>\n</Location>";
    assert_has(&import(&[("a.conf", text)]), "path = \"/in/\"\nallow = []");
}

#[test]
fn a_marker_in_the_key_keeps_its_requests_from_the_cache() {
    let text =
        r#"backend a { .host = "a"; } sub vcl_hash { if (client.ip == "10.0.0.1") { hash_data("staff"); } }"#;
    assert_has(&import(&[("a.vcl", text)]), "when = { client = ['10.0.0.1'] }\ncache = { bypass = true }");
}

#[test]
fn rules_reach_through_defaults_that_build_on_each_other() {
    let text = "defaults a\n mode http\n http-request deny if { path_beg /in/ }\ndefaults b from a\n errorloc 503 /sorry\n\
                defaults c\nlisten site from b\n bind :80\n server a a:1";
    let import = import(&[("haproxy.cfg", text)]);
    assert_eq!(lost_lines(&import), [5]);
    assert!(bare(&import).contains("/in/"), "{}", import.toml);
}

#[test]
fn a_main_server_beside_virtual_hosts_is_not_dropped_in_silence() {
    let text = "DocumentRoot {dir}/www\nListen 80\n<VirtualHost *:80>\n</VirtualHost>\n";
    assert_eq!(lost_lines(&import(&[("a.conf", text)])), [0; 0]);
    assert_eq!(lost_lines(&import(&[("a.conf", &format!("{text}Listen 8080"))])), [1]);
}
