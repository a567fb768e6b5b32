//! Single features beside the real servers: what must not be lost on the way.

use crate::bench::{Bench, FRONT};

const PHP: &str = "include /etc/nginx/fastcgi.conf; fastcgi_pass {php};";

fn nginx(files: &str, http: &str, server: &str) -> Bench {
    let mut bench = Bench::with_files(&format!("robots.txt {files}"));
    if server.contains("{php}") {
        bench.start_php();
    }
    bench.start_nginx(&format!(
        "{http}\nserver {{ listen {{front}}; root {{dir}}/www; proxy_set_header Host $host;\n{server} }}"
    ));
    bench
}

#[test]
fn an_index_runs_where_only_its_own_location_runs_it() {
    let server = format!(
        r"index index.php; location ~ ^/index\.php$ {{ {PHP} }} location / {{ try_files $uri $uri/ =404; }}"
    );
    nginx("index.php a.txt", "", &server)
        .compare("nginx.conf", "200 GET /\n200 GET /?a=1\n200 GET /a.txt\n404 GET /b/");
}

#[test]
fn an_index_and_a_fallback_get_the_headers_of_their_own_location() {
    let server = "location / { try_files $uri $uri/ /index.html; expires 1h; }
        location = /index.html { add_header Cache-Control no-store; }
        location /help/ { alias {dir}/www/docs/; }
        location = /help/index.html { return 200 moved; }
        location /mixed/ { try_files $uri @app; expires 2h; }
        location @app { proxy_pass http://{one}; add_header X-Tag app; }";
    nginx("index.html app.js docs/index.html mixed/a.txt mixed/index.html", "", server).compare(
        "nginx.conf",
        "200 GET / | lifetime
        200 GET /deep/link | lifetime
        200 GET /app.js | lifetime
        200 GET /docs/ | lifetime
        200 GET /help/
        200 GET /mixed/a.txt | lifetime
        200 GET /mixed/b.txt | lifetime
        200 GET /mixed/ | lifetime",
    );
}

#[test]
fn an_internal_front_controller_answers_only_as_the_fallback() {
    let server = format!(
        r"location / {{ try_files $uri /index.php$is_args$args; }} location ~ ^/index\.php(/|$) {{ {PHP} internal; }}"
    );
    nginx("index.php", "", &server).compare("nginx.conf", "200 GET /\n200 GET /a?b=1\n404 GET /index.php");
}

#[test]
fn an_absolute_index_of_apaches_answers_for_folders_without_their_own() {
    let mut bench = Bench::with_files("menu.html a/index.html b/c.txt");
    bench.start_apache("DocumentRoot {dir}/www\nDirectoryIndex index.html /menu.html\n");
    bench.compare("apache2.conf", "200 GET /a/\n200 GET /b/\n301 GET /b\n404 GET /c/");
}

#[test]
fn a_service_guards_what_auth_request_guarded() {
    let server = "auth_request /check;
        auth_request_set $user $upstream_http_x_auth_user;
        error_page 401 =302 https://login.test/;
        location = /check {
            internal;
            proxy_pass http://{two}/verify;
            proxy_pass_request_body off;
            proxy_set_header Content-Length \"\";
            proxy_set_header X-Original-URI $request_uri;
        }
        location /open/ { auth_request off; }
        location /files/ { }
        location / { proxy_pass http://{one}; proxy_set_header Host $host; proxy_set_header X-App $user; }";
    nginx("open/a.txt files/a.txt", "", server).compare(
        "nginx.conf",
        "302 GET /page | Accept: text/html
        302 GET /files/a.txt | Accept: text/html | X-App: ann
        200 GET /page | Cookie: user=ann | X-App: root
        200 GET /files/a.txt | Cookie: user=ann
        200 GET /open/a.txt
        404 GET /check | Cookie: user=ann",
    );
}

#[test]
fn an_origins_redirects_and_cookies_are_changed_as_before() {
    let lines = "302 GET /tool/a?to=http://inner.test/app/login | compare set-cookie
        302 GET /tool/a?to=http://other.test/app/login";
    let server = "location /tool/ {
            proxy_pass http://{one}/app/;
            proxy_redirect http://inner.test/app/ /tool/;
            proxy_cookie_path /app/ /tool/;
            proxy_cookie_domain inner.test example.test;
        }";
    nginx("", "", server).compare("nginx.conf", lines);
    let mut bench = Bench::with_files("");
    bench.start_apache(
        "ProxyPass /tool/ http://{one}/app/\nProxyPassReverse /tool/ http://inner.test/app/
        ProxyPassReverseCookiePath /app/ /tool/\nProxyPassReverseCookieDomain inner.test example.test\n",
    );
    bench.compare("apache2.conf", lines);
}

#[test]
fn the_origins_that_could_read_still_can() {
    let allowed = "compare access-control-allow-origin";
    let lines = format!(
        "200 GET /a | Origin: https://app.test | {allowed} | compare access-control-allow-credentials
        200 GET /a | Origin: https://eu.shop.test | {allowed}
        200 GET /a | Origin: https://evil.test | {allowed}
        200 GET /a | {allowed}"
    );
    let map = r"map $http_origin $reader { https://app.test $http_origin; ~^https://[a-z]+\.shop\.test$ $http_origin; }";
    let server = "location / { proxy_pass http://{one};
        add_header Access-Control-Allow-Origin $reader; add_header Access-Control-Allow-Credentials true; add_header Vary Origin; }";
    nginx("", map, server).compare("nginx.conf", &lines);

    let known = r"^https://(app\.test|[a-z]+\.shop\.test)$";
    let mut bench = Bench::with_files("a");
    bench.start_apache(&format!(
        "DocumentRoot {{dir}}/www\nSetEnvIf Origin {known} READER=$0
        Header set Access-Control-Allow-Origin %{{READER}}e env=READER\nHeader set Access-Control-Allow-Credentials true\n"
    ));
    bench.compare("apache2.conf", &lines);

    let mut bench = Bench::with_files("");
    let haproxy = format!(
        "listen app\n mode http\n timeout connect 20s\n timeout client 30s\n timeout server 30s\n bind {{front}}\n server one {{one}}
        http-request set-var(txn.origin) req.hdr(Origin)
        http-response set-header Access-Control-Allow-Origin %[var(txn.origin)] if {{ var(txn.origin) -m reg '{known}' }}
        http-response set-header Access-Control-Allow-Credentials true\n"
    );
    bench.start_haproxy(&haproxy, FRONT);
    bench.compare("haproxy.cfg", &lines);

    let deliver = format!(
        r#"sub vcl_deliver {{ if (req.http.Origin ~ "{known}") {{
            set resp.http.Access-Control-Allow-Origin = req.http.Origin;
            set resp.http.Access-Control-Allow-Credentials = "true"; }} }}"#
    );
    varnish(&deliver).compare("default.vcl", &lines);
}

#[test]
fn a_folder_is_listed_only_where_it_was() {
    let files = "open/a.txt open/closed/b.txt other/c.txt";
    let by_nginx =
        nginx(files, "", "location /open/ { autoindex on; } location /open/closed/ { autoindex off; }");
    let mut by_apache = Bench::with_files(files);
    by_apache.write("www/open/closed/.htaccess", "Options -Indexes");
    by_apache.start_apache("DocumentRoot {dir}/www\n<Directory {dir}/www/open>\nOptions +Indexes\nAllowOverride All\n</Directory>\n");
    for (bench, file) in [(by_nginx, "nginx.conf"), (by_apache, "apache2.conf")] {
        let answers = bench.answers(&bench.import(file), &["GET /open/", "GET /open/closed/", "GET /other/"]);
        let is_listed: Vec<_> =
            answers.iter().map(|(_, theirs, ours)| [theirs.status == 200, ours.status == 200]).collect();
        assert_eq!(is_listed, [[true; 2], [false; 2], [false; 2]], "{}", bench.folder.read("forecourt.toml"));
    }
}

fn varnish(subs: &str) -> Bench {
    let mut bench = Bench::with_files("");
    let backend = r#"vcl 4.1; import std; backend one { .host = "{address}"; .port = "{one.port}"; }"#;
    bench.start_varnish(&format!("{backend}\n{subs}"), FRONT);
    bench
}

#[test]
fn headers_that_vcl_uses_as_variables_affect_only_their_requests() {
    let subs = r#"
        sub classify {
            unset req.http.x-kind;
            if (req.http.Cookie ~ "token=" || req.http.Authorization) { set req.http.x-kind = "personal"; }
            elseif (req.url ~ "^/news/") { set req.http.x-kind = "news"; }
        }
        sub vcl_recv {
            call classify;
            set req.url = std.querysort(req.url);
            if (req.url ~ "^/old/") { set req.http.x-goto = regsub(req.url, "^/old/(.*)", "https://example.test/new/\1"); }
            if (req.url == "/shop") { set req.http.x-goto = "https://shop.test/"; }
            if (req.http.x-goto) { return (synth(301, req.http.x-goto)); }
            if (req.http.x-kind == "personal") { return (pass); }
        }
        sub vcl_synth { if (resp.status == 301) { set resp.http.Location = resp.reason; return (deliver); } }
        sub vcl_backend_response {
            if (bereq.http.x-kind == "news" && !beresp.http.Cache-Control) { set beresp.ttl = 1h; return (deliver); }
            if (!beresp.http.Cache-Control) { set beresp.uncacheable = true; set beresp.ttl = 2m; }
        }"#;
    varnish(subs).compare(
        "default.vcl",
        "301 GET /old/page
        301 GET /shop
        200 GET /page
        200 GET /page
        200 GET /page | X-Kind: news
        200 GET /news/a
        200 GET /news/a
        200 GET /news/a | Cookie: token=1
        200 GET /fresh?b=2&a=1
        200 GET /fresh?a=1&b=2",
    );
}
