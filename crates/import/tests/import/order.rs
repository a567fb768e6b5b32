//! A rule means what it does where it stands: after those before it, and within those around it.

use crate::{Folder, assert_has, import, lost_lines};

fn vcl(text: &str) -> forecourt_import::Import {
    import(&[("a.vcl", &format!("backend a {{ .host = \"a\"; }} {text}"))])
}

#[test]
fn a_location_within_an_internal_one_is_internal_too() {
    let text = r"server { root www; location /in/ { internal; location ~ \.pdf$ { root /; } } }";
    assert_has(&import(&[("nginx.conf", text)]), "path = \"/in/\"\ninternal = true");
}

#[test]
fn try_files_serves_only_what_it_names() {
    let text = "server { root www; location /in/ { try_files /soon.html =404; } }";
    assert_has(&import(&[("nginx.conf", text)]), "respond = { status = 404 }");
}

#[test]
fn a_variable_that_is_used_twice_has_each_value_in_turn() {
    let text = "server { root www;
        set $no 1; if ($remote_addr = 10.0.0.1) { set $no 0; } if ($no) { return 403; }
        set $no 0; if ($arg_userId = 1) { set $no 1; } if ($no) { return 403; } }";
    let import = import(&[("nginx.conf", text)]);
    assert_has(&import, "allow = [\"10.0.0.1\"]");
    assert_has(&import, "userId = '^1$'");
}

#[test]
fn a_limit_adds_to_the_older_rules_of_its_section() {
    let text = "DocumentRoot www\n<Location /in/>\nDeny from all\n<Limit GET>\nAllow from 10.0.0.1\n</Limit>\n</Location>";
    assert_has(&import(&[("a.conf", text)]), "allow = [\"10.0.0.1\"]");
}

#[test]
fn a_variable_from_another_section_lets_nobody_in() {
    let rules = |address| format!("SetEnvIf Remote_Addr ^{address}$ staff\nRequire env staff");
    let (one, two) = (rules("10.0.0.1"), rules("10.0.0.2"));
    let sections =
        format!("DocumentRoot www\n<Location /a/>\n{one}\n</Location>\n<Location /b/>\n{two}\n</Location>");
    let folder = Folder::new();
    folder.write("www/a/.htaccess", one);
    folder.write("www/b/.htaccess", two);
    let by_files = folder.import(&[("a.conf", "DocumentRoot www")], &Default::default()).unwrap();
    assert!(by_files.is_whole());
    for import in [import(&[("a.conf", &sections)]), by_files] {
        assert_has(&import, "path = \"/a/\"\nallow = [\"10.0.0.1\"]");
        assert_has(&import, "path = \"/b/\"\nallow = [\"10.0.0.2\"]");
    }
}

#[test]
fn a_sections_refusal_comes_before_the_proxy() {
    let text = "ProxyPass / http://10.0.0.1/\n<Location /in/>\nRedirect 404\n</Location>";
    assert_has(&import(&[("a.conf", text)]), "path = \"/in/\"\nrespond = { status = 404 }");
}

#[test]
fn the_main_server_turns_rules_on_and_hands_them_down() {
    let rule = "RewriteRule ^/in/ - [F]\n";
    for (main, own) in [("", rule), (&format!("RewriteOptions InheritDown\n{rule}"), "")] {
        let text =
            format!("RewriteEngine on\n{main}<VirtualHost *:80>\nDocumentRoot www\n{own}</VirtualHost>");
        assert_has(&import(&[("a.conf", &text)]), "path = \"/in/\"\nallow = []");
    }
}

#[test]
fn a_folder_hands_its_rules_down() {
    let folder = Folder::new();
    folder.write(
        "www/.htaccess",
        "RewriteEngine on\nRewriteOptions InheritDownBefore\nRewriteRule ^old$ - [G]",
    );
    folder.write("www/a/.htaccess", "RewriteRule ^ - [L]");
    let import = folder.import(&[("a.conf", "DocumentRoot www")], &Default::default()).unwrap();
    assert_has(&import, "pattern = '^/a/old$'\nrespond = { status = 410 }");
}

#[test]
fn a_header_that_an_earlier_rule_writes_is_not_the_visitors_to_choose() {
    let haproxy = "listen a\n bind :80\n server a a:1\n http-request del-header X-Staff
        http-request set-header X-Staff 1 if { src 10.0.0.1 }
        http-request deny if { path_beg /in/ } !{ hdr(X-Staff) -m found }";
    let varnish = r#"sub vcl_recv { unset req.http.X-Staff;
        if (client.ip == "10.0.0.1") { set req.http.X-Staff = "1"; }
        if (req.url ~ "^/in/" && !req.http.X-Staff) { return (synth(403)); } }"#;
    let closed = import(&[("haproxy.cfg", haproxy)]);
    assert_eq!(lost_lines(&closed), [6]);
    assert_has(&closed, "path = \"/in/\"\nallow = []");
    assert_has(&vcl(varnish), "path = \"/in/\"\nallow = [\"10.0.0.1\"]");
    assert!(vcl("sub vcl_recv { if (req.http.X-Staff) { unset req.http.X-Staff; } }").is_whole());
}

#[test]
fn to_accept_a_connection_is_not_to_accept_its_content() {
    let text = "listen a\n bind :80\n server a a:1\n tcp-request connection accept if { src 10.0.0.1 }
        tcp-request content reject if { path_beg /in/ }";
    assert_has(&import(&[("haproxy.cfg", text)]), "path = \"/in/\"\nallow = []");
}

#[test]
fn a_pass_counts_whatever_usual_condition_is_around_or_beside_it() {
    for text in [
        r#"sub vcl_recv { if (req.restarts == 0) { if (req.url ~ "^/me/") { return (pass); } } }"#,
        r#"sub vcl_recv { if (req.http.Upgrade || req.url ~ "^/me/") { return (pipe); } }"#,
    ] {
        assert_has(&vcl(text), "path = \"/me/\"\ncache = { bypass = true }");
    }
    let text = r#"sub vcl_backend_response { if (beresp.ttl <= 0s || bereq.url !~ "^/static/") { set beresp.uncacheable = true; } }"#;
    assert_has(&vcl(text), "unless = { path = '^/static/' }\ncache = { bypass = true }");
}

#[test]
fn a_demand_for_a_password_keeps_its_challenge() {
    let text = r#"sub vcl_recv { if (req.http.Authorization != "Basic YTpi") { return (synth(401)); } }
        sub vcl_synth { if (resp.status == 401) { set resp.http.WWW-Authenticate = "Basic"; } }"#;
    assert_has(&vcl(text), "response_headers = { WWW-Authenticate = \"Basic\" }");
}
