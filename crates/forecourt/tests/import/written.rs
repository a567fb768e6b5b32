//! Configurations as people write them.

use crate::bench::{BALANCER, Bench, CACHE, FRONT};

const FILES: &str = "index.html page.html dump.sql docs/a.txt docs/b.txt docs/index.html spa/index.html spa/app.js mixed/a.txt \
    static/icon.png static/site.css theme.css staff/a.txt staff/a.css staff/a.sql staff/help/a.txt either/a.txt api/local.txt \
    old-style/a.txt old-style/open.txt php/index.php php/wiki.php php/a.txt php/admin/index.php php/lib/index.php \
    php/lib/a.txt php/uploads/a.php php/uploads/a.txt php/shop/index.php php/shop/list.php php/shop/terms.php";

pub const WORDPRESS: &str = r"# BEGIN WordPress
<IfModule mod_rewrite.c>
RewriteEngine On
RewriteRule .* - [E=HTTP_AUTHORIZATION:%{HTTP:Authorization}]
RewriteBase /
RewriteRule ^index\.php$ - [L]
RewriteCond %{REQUEST_FILENAME} !-f
RewriteCond %{REQUEST_FILENAME} !-d
RewriteRule . /index.php [L]
</IfModule>
# END WordPress
";

#[test]
fn nginx() {
    let mut bench = Bench::with_files(FILES);
    bench.start_php();
    bench.start_nginx(include_str!("files/site.nginx"));
    bench.compare(
        "nginx.conf",
        "200 GET /
        200 GET / | Host: unknown.test
        301 GET /a%2Fb?c=d | Host: www.example.test
        403 GET / | User-Agent: The BadBot
        200 GET /page
        404 GET /nothing
        301 GET /docs
        200 GET /docs/
        301 GET /old-home?a=1
        301 GET /blog/12
        200 GET /item/7?page=2
        301 GET /docs/v1/a.txt?b
        302 GET /bare?dropped
        200 GET /ping
        200 GET /favicon.ico
        410 GET /gone/too
        200 GET /spa/app.js
        200 GET /spa/deep/link
        200 GET /files/a.txt
        404 GET /files/nothing
        200 GET /mixed/a.txt
        200 GET /mixed/b.txt
        200 GET /static/site.css | lifetime | Referer: http://thief.test/
        200 GET /theme.css | lifetime
        200 GET /theme.css | Referer: https://partner.test/page
        200 GET /theme.css | Referer: http://a.example.test
        403 GET /theme.css | Referer: http://partner.test.thief.test/
        403 GET /dump.sql
        403 GET /%64ump.sq%6c
        301 GET /api?a
        200 GET /api/a%20b?c=d
        200 GET /api/fresh
        200 GET /api/fresh
        200 POST /api/form
        200 GET /api/admin/users | from 127.0.0.2
        403 GET /api/admin/users | from 127.0.0.3
        403 GET /api/admin/users | from 127.0.0.9
        403 GET /api/x/../admin/users | from 127.0.0.9
        200 GET /legacy/shop.asp?id=1
        200 GET /legacy/other
        200 GET /dav/a
        403 PUT /dav/a
        200 GET /cached/a
        200 GET /cached/a
        200 GET /cached/a | Cookie: session=1
        200 GET /cached/a?nocache=1
        200 GET /cached/a?nocache=1
        200 GET /limited
        200 GET /limited
        429 GET /limited
        401 GET /staff/a.txt
        401 GET /staff/a.txt | as ann:wrong
        200 GET /staff/a.txt | as ann:secret
        200 GET /staff/help/a.txt
        401 GET /staff/help/../a.txt
        200 GET /staff/a.css
        403 GET /staff/a.sql | as ann:secret
        200 GET /either/a.txt | from 127.0.0.2
        401 GET /either/a.txt
        200 GET /either/a.txt | as ann:secret
        302 GET /search?q=tea&x=1
        405 POST /search
        200 POST /search | Cookie: member=1
        200 GET /search
        200 GET / | Host: php.test
        200 GET /a.txt | Host: php.test
        200 GET /a/pretty/link?b=1 | Host: php.test
        200 GET /admin/ | Host: php.test
        200 GET /wiki/Tea?b=1 | Host: php.test
        404 GET /missing.php | Host: php.test
        404 GET /uploads/a.php | Host: php.test
        404 GET /uploads/a.php/x | Host: php.test
        200 GET /uploads/a.txt | Host: php.test
        403 GET /lib/index.php | Host: php.test
        403 GET /lib/ | Host: php.test
        200 GET /lib/a.txt | Host: php.test",
    );
}

#[test]
fn apache() {
    let mut bench = Bench::with_files(FILES);
    bench.write("www/old-style/.htaccess", "order deny,allow\r\nDENY FROM all\r\nAllow from 127.0.0.2\r\n<Files open.txt>\r\n\tAllow from all\r\n</Files>\r\n");
    bench.write(
        "www/php/.htaccess",
        &format!("RewriteEngine On\nRewriteRule ^lib/[^/]+\\.php$ - [F,L]\n{WORDPRESS}"),
    );
    bench.write("www/php/uploads/.htaccess", "<Files *.php>\nRequire all denied\n</Files>\n");
    let shop = r"RewriteEngine on
        RewriteCond %{THE_REQUEST} \s/shop/terms\.php[\s?]
        RewriteRule ^ /shop/terms [R=301,L]
        RewriteRule ^item/(\d+)/?$ \
            list.php?item=$1 [L,QSA]
        RewriteRule ^kind/(\w+)$ list.php?kind=$1 [L]
        RewriteCond %{REQUEST_FILENAME} !-d
        RewriteCond %{REQUEST_FILENAME}.php -f
        RewriteRule ^(\w+)$ $1.php [L]";
    bench.write("www/php/shop/.htaccess", shop);
    bench.start_php();
    bench.start_apache(include_str!("files/site.apache"));
    bench.compare(
        "apache2.conf",
        "200 GET /
        200 GET / | Host: unknown.test
        301 GET /a/b?c=d | Host: www.example.test
        403 GET / | User-Agent: a Scraper
        302 GET /show?id=7
        404 GET /show?id=x
        200 GET /about
        301 GET /docs/a.txt?b
        410 GET /removed/page
        200 GET /go/there?a=1
        301 GET /old
        301 GET /old/page?a=1
        404 GET /older
        410 GET /dead
        302 GET /year/2020?a=1
        301 GET /docs
        200 GET /files/a.txt
        403 GET /dump.sql
        200 GET /api/dump.sql?a=1
        200 GET /api/fresh
        200 GET /api/fresh
        404 GET /api/local
        200 GET /api/admin/users | from 127.0.0.2
        403 GET /api/admin/users | from 127.0.0.3
        403 GET /api/admin | from 127.0.0.9
        200 GET /api/administration | from 127.0.0.9
        401 GET /staff/a.txt
        200 GET /staff/a.txt | as ann:secret
        403 GET /staff/a.sql | as ann:secret
        200 GET /staff/help/a.txt
        200 GET /either/a.txt | from 127.0.0.2
        401 GET /either/a.txt
        200 GET /either/a.txt | as ann:secret
        200 GET /static/site.css | lifetime
        403 GET /docs/b.txt
        200 GET /docs/b.txt | X-Key: open
        403 GET /old-style/a.txt
        200 GET /old-style/a.txt | from 127.0.0.2
        200 GET /old-style/open.txt
        200 GET / | Host: php.test
        200 GET /a.txt | Host: php.test
        200 GET /a/pretty/link?b=1 | Host: php.test
        200 GET /admin/ | Host: php.test
        403 GET /lib/index.php | Host: php.test
        403 GET /uploads/a.php | Host: php.test
        403 GET /uploads/a.php/x | Host: php.test
        200 GET /uploads/a.txt | Host: php.test
        200 GET /shop/item/7?b=1 | Host: php.test
        200 GET /shop/kind/tea?b=1 | Host: php.test
        200 GET /shop/terms | Host: php.test
        301 GET /shop/terms.php | Host: php.test
        404 GET /shop/nothing | Host: php.test",
    );
}

#[test]
fn haproxy() {
    let mut bench = Bench::with_files("");
    bench.start_haproxy(include_str!("files/site.haproxy"), FRONT);
    bench.compare(
        "haproxy.cfg",
        "200 GET /a%20b?c=d
        200 GET /fresh
        200 GET /fresh
        301 GET /a?b | Host: www.example.test
        200 GET /admin | from 127.0.0.2
        403 GET /admin/users | from 127.0.0.9
        403 GET /admin/../users | from 127.0.0.9
        200 GET /admin/help | from 127.0.0.9
        429 GET / | User-Agent: BadBot/1
        403 DELETE /a
        200 DELETE /a | Cookie: key=1
        200 GET /ping
        302 GET /old?a
        200 GET /api/users?a=1
        200 GET /users | Host: api.example.test
        200 GET /api/site.CSS
        403 GET /api/v1/internal/a
        200 GET /api/v1/internal/a.css
        200 GET /?beta=1
        200 GET /?beta=0
        200 GET / | Cookie: a=1; beta=yes
        503 GET /an/empty/one",
    );
}

#[test]
fn varnish() {
    let mut bench = Bench::with_files("");
    bench.start_varnish(include_str!("files/site.vcl"), FRONT);
    bench.compare(
        "default.vcl",
        "200 GET /page
        200 GET /page
        200 GET /page?utm_source=mail
        200 GET /page | Cookie: _ga=1
        200 GET /page | Cookie: _ga=1; session=2
        200 GET /fresh | Cookie: other=1
        200 GET /fresh | Cookie: other=2
        200 GET /fresh | as ann:secret
        200 GET /site.css | Cookie: other=1
        200 GET /site.css | Cookie: other=2
        200 GET /site.css | Cookie: session=2
        200 GET /cart
        200 GET /cart
        200 GET /live/fresh
        200 GET /live/fresh
        200 POST /form
        200 GET /api/a
        200 GET /a | Host: api.example.test
        301 GET /a?b | Host: www.example.test
        200 GET /admin | from 127.0.0.2
        403 GET /admin | from 127.0.0.3
        403 GET /admin/users | from 127.0.0.9",
    );
}

#[test]
fn a_chain_is_folded_into_one_hop() {
    let mut bench = Bench::with_files("static/a.txt");
    let haproxy = "defaults\n mode http\n timeout connect 20s\n timeout client 30s\n timeout server 30s
        frontend balancer\n bind {balancer}\n http-request deny if { path_end /manage }
        use_backend search if { path_beg /search }\n default_backend app
        backend app\n server one {one}\nbackend search\n server two {two}\n";
    let varnish = r#"vcl 4.1; backend default { .host = "{address}"; .port = "18085"; }
        sub vcl_recv { if (req.url ~ "^/cart") { return (pass); } }
        sub vcl_deliver { set resp.http.X-Tag = "cached"; }"#;
    let nginx =
        "server { listen {front}; server_name example.test; root {dir}/www; proxy_set_header Host $host;
        location /static/ { }
        location /staff/ { auth_basic Staff; auth_basic_user_file users; proxy_pass http://{balancer}; }
        location / { proxy_pass http://{cache}; } }";
    bench.start_haproxy(haproxy, BALANCER);
    bench.start_varnish(varnish, CACHE);
    bench.start_nginx(nginx);
    bench.compare(
        "nginx.conf default.vcl haproxy.cfg",
        "200 GET /page
        200 GET /page
        200 GET /page | Cookie: session=1
        200 GET /cart
        200 GET /cart
        200 GET /search?q=tea
        403 GET /news/manage
        200 GET /static/a.txt
        404 GET /static/manage
        401 GET /staff/a
        200 GET /staff/fresh | as ann:secret
        200 GET /staff/fresh | as ann:secret
        403 GET /staff/manage | as ann:secret",
    );
    let file = bench.folder.read("forecourt.toml");
    assert!(!file.contains(&format!(":{CACHE}")) && !file.contains(&format!(":{BALANCER}")), "{file}");
}

const TWO_INNER_HOSTS: &str =
    "server { listen {balancer} default_server; server_name public.test; root {dir}/www/public; }
    server { listen {balancer}; server_name example.test; root {dir}/www/private; }";

#[test]
fn folding_opens_no_inner_server_whose_name_nginx_never_sent() {
    for host in ["", "public.test", "$server_name"] {
        let mut bench = Bench::with_files("public/a.txt private/own.txt private/secret.txt");
        let header = if host.is_empty() { String::new() } else { format!("proxy_set_header Host {host};") };
        let outer = "server { listen {front}; server_name public.test example.test;
            location / { proxy_pass http://{balancer}; HEADER }
            location /static/ { root {dir}/www; }
            location /own.txt { proxy_pass http://{balancer}; proxy_set_header Host Example.Test:80; } }";
        bench.start_nginx(&(outer.replace("HEADER", &header) + TWO_INNER_HOSTS));
        bench.compare("nginx.conf", "404 GET /secret.txt\n200 GET /a.txt\n200 GET /own.txt");
    }
}

#[test]
fn folding_follows_the_last_word_on_whether_apache_kept_the_host() {
    for (lines, status) in [
        ("ProxyPreserveHost On", 200),
        ("ProxyPreserveHost On\nProxyPreserveHost Off", 404),
        ("<Location /other>\nProxyPreserveHost On\n</Location>", 404),
    ] {
        let mut bench = Bench::with_files("public/a.txt private/secret.txt");
        bench.start_apache(&format!("{lines}\nProxyPass / http://{{balancer}}/"));
        bench.start_nginx(TWO_INNER_HOSTS);
        bench.compare("apache2.conf nginx.conf", &format!("{status} GET /secret.txt"));
    }
}

#[test]
fn a_host_that_cannot_be_translated_opens_no_inner_server() {
    let bench = Bench::with_files("public/a.txt private/secret.txt");
    let outer = "server { listen {front}; location / { proxy_pass http://{balancer}; proxy_set_header Host $proxy_host; } }";
    bench.write("both.conf", &format!("{outer}\n{TWO_INNER_HOSTS}"));
    bench.import_with_exit("both.conf", 1).get("/secret.txt").assert_status(404);
    let haproxy = "frontend all\n mode http\n bind {front}
        http-request set-header Host public.test unless { path_beg /own }
        default_backend inner\nbackend inner\n mode http\n server one {balancer}\n";
    bench.write("haproxy.cfg", haproxy);
    bench.write("nginx.conf", TWO_INNER_HOSTS);
    bench.import_with_exit("haproxy.cfg nginx.conf", 1).get("/secret.txt").assert_status(502);
}
