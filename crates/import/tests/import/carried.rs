//! What changes behaviour comes out as the key that does the same.

use forecourt_import::{Import, Options};

use crate::{Folder, assert_has, bare, import, lost_lines};

fn nginx(server: &str) -> Import {
    import(&[("nginx.conf", &format!("server {{ root www; {server} }}"))])
}

fn apache(host: &str) -> Import {
    import(&[("a.conf", &format!("<VirtualHost *:80>\nDocumentRoot www\n{host}\n</VirtualHost>"))])
}

#[test]
fn a_scripts_own_variables_are_carried_over_and_the_usual_ones_are_not() {
    let import = nginx(
        r"location ~ \.php$ { fastcgi_pass 127.0.0.1:9000; fastcgi_param REQUEST_URI $request_uri;
        fastcgi_param HTTPS on; fastcgi_param SERVER_PORT 443; fastcgi_param APP_ENV live;
        fastcgi_param REMOTE_ADDR $http_cf_connecting_ip;
        fastcgi_param HTTP_X_COUNTRY $geoip_country_code; }",
    );
    assert_has(&import, r#"{ APP_ENV = "live", HTTPS = "on", HTTP_X_COUNTRY = false, SERVER_PORT = "443" }"#);
    assert_eq!(lost_lines(&import), [3, 4]);
    let import =
        apache("FallbackResource /index.php\nSetEnv APP_ENV live\nSetEnvIf Request_URI ^/beta/ STAGE=beta");
    assert_has(&import, r#"script_variables = { APP_ENV = "live" }"#);
    assert_has(&import, "path = \"/beta/\"\nscript_variables = { STAGE = \"beta\" }");
}

#[test]
fn a_lifetime_keeps_the_directives_beside_it() {
    for import in [
        nginx("expires 1h; add_header Cache-Control \"public, immutable\";"),
        nginx("add_header cache-control \"public, max-age=3600, immutable\";"),
        apache("ExpiresActive On\nExpiresDefault A3600\nHeader merge Cache-Control \"public, immutable\""),
    ] {
        assert_has(&import, "expires = \"1h\"\ncache_control = \"public, immutable\"");
    }
}

#[test]
fn apaches_lifetimes_do_not_replace_an_applications_own() {
    let import = apache("ProxyPass / http://10.0.0.1/\nExpiresActive On\nExpiresDefault A3600");
    assert_has(&import, "default_expires = \"1h\"");
}

#[test]
fn a_site_keeps_its_own_access_log() {
    for import in [nginx("access_log shop.log;"), apache("CustomLog shop.log combined")] {
        assert_has(&import, "access_log = \"{dir}/shop.log\"");
    }
    assert!(!bare(&nginx("access_log syslog:server=10.0.0.1;")).contains("access_log"));
}

#[test]
fn the_name_that_a_servers_certificate_must_have_is_kept() {
    let haproxy = |options| format!("listen a\n bind :80\n server a 10.0.0.7:443 ssl {options}");
    let nginx =
        "location / { proxy_pass https://10.0.0.7; proxy_ssl_verify on; proxy_ssl_name api.internal; }";
    for (name, text) in [
        ("haproxy.cfg", haproxy("sni str(api.internal)")),
        ("haproxy.cfg", haproxy("verify required verifyhost api.internal")),
        ("haproxy.cfg", haproxy("sni req.hdr(host) verifyhost api.internal")),
        ("nginx.conf", nginx.into()),
    ] {
        assert_has(&import(&[(name, &text)]), "tls_name = \"api.internal\"");
    }
    assert_eq!(lost_lines(&import(&[("haproxy.cfg", &haproxy("sni req.hdr(host)"))])), [3]);
}

#[test]
fn media_types_are_carried_over_where_they_differ_from_ours() {
    for import in [
        nginx("types { text/css css; application/x-game sav; }"),
        apache("AddType text/css .css\nAddType application/x-game .sav"),
    ] {
        assert_has(&import, "extensions = [\"sav\"]\ncontent_type = \"application/x-game\"");
        assert!(!bare(&import).contains("css"), "{}", import.toml);
    }
    assert_has(&nginx("location /get/ { types { } default_type a/b; }"), "content_type = \"a/b\"");
    let import = apache("RewriteEngine on\nRewriteRule ^/a\\.css$ /a.css.gz [T=text/css]");
    assert_has(&import, "rewrite = \"/a.css.gz\"\ncontent_type = \"text/css\"");
}

#[test]
fn a_value_that_depends_on_the_scheme_gets_a_route_for_each() {
    let import = nginx("location / { proxy_pass http://10.0.0.1; proxy_redirect http:// $scheme://; }");
    assert!(import.is_whole());
    assert_has(&import, "when = { https = true }\norigin_redirects = { \"http://\" = \"https://\" }");
}

#[test]
fn the_folders_that_x_sendfile_may_name_become_internal_routes() {
    let import = apache("XSendFile On\nXSendFilePath {dir}/www");
    assert!(import.is_whole());
    assert_has(&import, "alias = \"{dir}/www\"\ninternal = true");
    assert_eq!(lost_lines(&apache("XSendFile On")), [3]);
}

#[test]
fn the_usual_forms_of_signing_in_become_sign_in() {
    let guarded = |page: &str| {
        nginx(&format!(
            "location / {{ auth_request /oauth2/auth; auth_request_set $to $upstream_http_location; error_page 401 {page}; }}
            location /oauth2/ {{ proxy_pass http://127.0.0.1:4180; proxy_set_header X-Auth-Request-Redirect $request_uri; }}
            location @start {{ return 302 /start?rd=$request_uri; }}"
        ))
    };
    for (page, sign_in) in [
        ("=403 /oauth2/sign_in", "\"/oauth2/sign_in?rd=$url\""),
        ("=302 $to", "\"$location\""),
        ("= @start", "\"/start?rd=$url\""),
        ("=302 https://id.example/?rd=$scheme://$http_host$request_uri", "\"https://id.example/?rd=$url\""),
    ] {
        let import = guarded(page);
        assert!(import.is_whole(), "{}", import.toml);
        assert_has(&import, "url = \"http://127.0.0.1:4180/oauth2/auth\"");
        assert_has(&import, &format!("sign_in = {sign_in}"));
    }
}

#[test]
fn a_service_that_was_told_what_to_demand_is_not_asked_without_that() {
    let import = nginx(
        "location /in/ { auth_request /check; }
        location = /check { internal; proxy_pass http://127.0.0.1:9091; proxy_set_header X-Role admin; }",
    );
    assert_eq!(lost_lines(&import), [1]);
    assert_has(&import, "path = \"/in/\"\nallow = []");
}

#[test]
fn any_origin_may_read_only_without_credentials() {
    let reflecting = "add_header Access-Control-Allow-Origin $http_origin;";
    assert_has(&nginx(reflecting), "cors = { origins = [\"*\"] }");
    let import = nginx(&format!("{reflecting} add_header Access-Control-Allow-Credentials true;"));
    assert!(!import.is_whole() && !bare(&import).contains("cors"), "{}", import.toml);
}

#[test]
fn html_that_ran_as_php_is_not_sent_with_its_code() {
    let by_handler =
        apache("<FilesMatch \\.(php|html)$>\nSetHandler proxy:fcgi://127.0.0.1:9000\n</FilesMatch>");
    for (import, refusal) in [
        (nginx(r"location ~ \.(php|html)$ { fastcgi_pass 127.0.0.1:9000; }"), "status = 501"),
        (by_handler, "status = 501"),
        (apache("AddHandler application/x-httpd-php .php .html"), "allow = []"),
    ] {
        assert!(!import.is_whole());
        assert_has(&import, refusal);
    }
}

#[test]
fn a_redirect_that_cannot_be_made_affects_only_its_own_urls() {
    let varnish = r#"backend a { .host = "a"; }
        sub vcl_recv {
            if (req.url ~ "^/old/") { set req.http.x-to = regsub(req.url, "^/old/(.*)", "^/new/\1"); }
            if (req.http.x-to) { return (synth(301, req.http.x-to)); } }
        sub vcl_synth { if (resp.status == 301) { set resp.http.location = resp.reason; } }"#;
    let import = import(&[("a.vcl", varnish)]);
    assert_eq!(lost_lines(&import), [3]);
    assert_has(&import, "hosts = [\"*\"]\npool = \"a\"");
    assert_has(&import, "path = \"/old/\"\nrespond = { status = 501 }");
}

#[test]
fn a_site_that_had_no_cache_gets_none_and_is_offered_the_profile() {
    let folder = Folder::new();
    folder.write("www/index.php", "");
    folder.write("www/wp-load.php", "");
    let wordpress = r"server { root www; location / { try_files $uri /index.php; } location ~ \.php$ { fastcgi_pass 127.0.0.1:9000; } }";
    let offered = folder.import(&[("nginx.conf", wordpress)], &Options::default()).unwrap();
    assert!(
        offered.toml.contains("# profile = \"wordpress\"") && !bare(&offered).contains("profile"),
        "{}",
        offered.toml
    );
    let plone = nginx(
        "location / { proxy_pass http://10.0.0.1/VirtualHostBase/https/a.org:443/Plone/VirtualHostRoot/; }",
    );
    for import in [offered, plone] {
        assert_has(&import, "cache = { bypass = true }");
    }
}
