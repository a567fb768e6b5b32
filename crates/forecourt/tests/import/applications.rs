//! Set-ups in the manner of those that Nextcloud, Drupal, Matomo and Laravel recommend.

use crate::bench::Bench;

fn with_php(files: &str) -> Bench {
    let mut bench = Bench::with_files(files);
    bench.start_php();
    bench
}

#[test]
fn nextcloud_behind_nginx() {
    let mut bench = with_php(
        "index.php remote.php status.php occ ocs/v2.php ocs-provider/index.php robots.txt config/config.php data/ann/a.txt \
        core/js/main.js core/js/module.mjs core/img/logo.svg core/fonts/a.woff2 apps/files/ajax/list.php apps/files/notes.txt",
    );
    bench.start_nginx(include_str!("files/cloud.nginx"));
    bench.compare(
        "nginx.conf",
        "200 GET /
        302 GET / | User-Agent: DavClnt/1
        200 GET /login?user=ann
        200 GET /apps/files/
        301 GET /apps/files
        200 GET /apps/calendar/
        200 GET /apps/files/notes.txt
        200 GET /apps/files/ajax/list.php
        200 GET /index.php/apps/files/
        200 PROPFIND /remote.php/dav/files/ann/
        200 GET /ocs/v2.php/cloud/user?format=json
        200 GET /ocs-provider/
        200 GET /status.php
        301 GET /.well-known/caldav
        301 GET /.well-known/webfinger?resource=ann
        404 GET /.well-known/acme-challenge/none
        200 GET /robots.txt
        404 GET /config/config.php
        404 GET /data/ann/a.txt
        404 GET /occ
        200 GET /core/js/main.js | lifetime
        200 GET /core/js/main.js?v=7 | lifetime
        200 GET /core/js/module.mjs | compare content-type
        200 GET /core/fonts/a.woff2 | lifetime
        200 GET /apps/theming/theme/dark.css?v=7 | lifetime",
    );
}

const DRUPAL: &str = "index.php update.php autoload.php core/install.php core/lib/Kernel.php core/misc/a.js logo.svgz \
    sites/default/settings.php sites/default/private/a.txt sites/default/files/a.png sites/default/files/evil.php \
    sites/default/files/css/css_a1.css sites/default/files/css/css_a1.css.gz modules/a/a.module";

#[test]
fn drupal_behind_nginx() {
    let mut bench = with_php(DRUPAL);
    bench.start_nginx(include_str!("files/cms.nginx"));
    bench.compare(
        "nginx.conf",
        "200 GET /
        200 GET /node/1?page=2
        200 GET /update.php
        200 GET /update.php/selection
        200 GET /core/install.php?langcode=en
        404 GET /missing.php
        403 GET /sites/default/private/a.txt
        403 GET /sites/default/files/evil.php
        403 GET /modules/a/a.module
        200 GET /sites/default/files/a.png | lifetime
        200 GET /sites/default/files/styles/small/a.png?itok=1 | lifetime
        200 GET /core/misc/a.js | lifetime
        200 GET /made-on-demand.js | lifetime
        200 GET /de/system/files/a.pdf",
    );
}

#[test]
fn drupal_behind_apache() {
    let mut bench = with_php(DRUPAL);
    bench.write("www/.htaccess", include_str!("files/cms.htaccess"));
    bench.write("www/sites/default/files/.htaccess", "<Files *>\nSetHandler default-handler\n</Files>\n");
    bench.start_apache(&php_under_apache("www"));
    bench.compare(
        "apache2.conf",
        "200 GET / | lifetime
        200 GET /?header=Cache-Control:max-age=5 | lifetime
        200 GET /node/1?page=2 | lifetime
        200 GET /update.php | lifetime
        200 GET /update.php/selection | lifetime
        200 GET /core/install.php?langcode=en
        301 GET /install.php?langcode=en
        403 GET /core/lib/Kernel.php
        403 GET /autoload.php
        403 GET /modules/a/a.module
        404 GET /favicon.ico
        200 GET /core/misc/a.js | lifetime
        200 GET /logo.svgz | compare content-type | compare content-encoding
        200 GET /missing.svgz | compare content-encoding
        200 GET /sites/default/files/css/css_a1.css | compare content-encoding
        200 GET /sites/default/files/css/css_a1.css | Accept-Encoding: gzip | compare content-type | compare content-encoding",
    );
}

fn php_under_apache(root: &str) -> String {
    format!(
        "DocumentRoot {{dir}}/{root}\n<Directory {{dir}}/{root}>\nAllowOverride All\n</Directory>\nDirectoryIndex index.php
        <FilesMatch \\.php$>\nSetHandler \"proxy:fcgi://{{php}}\"\n</FilesMatch>\n"
    )
}

#[test]
fn matomo_behind_nginx() {
    let mut bench = with_php(
        "index.php matomo.php console.php js/index.php matomo.js js/container_a_preview.js config/config.ini.php \
        tmp/cache/a.txt plugins/Home/a.png plugins/Home/Api.php LICENSE",
    );
    bench.start_nginx(include_str!("files/analytics.nginx"));
    bench.compare(
        "nginx.conf",
        "200 GET /
        200 GET /?module=Login
        200 GET /js/
        200 POST /matomo.php?idsite=1
        403 GET /console.php
        403 GET /plugins/Home/Api.php
        403 GET /config/config.ini.php
        403 GET /tmp/cache/a.txt
        404 GET /nothing
        200 GET /matomo.js | lifetime
        200 GET /js/container_a_preview.js | lifetime
        200 GET /plugins/Home/a.png | lifetime
        200 GET /LICENSE | compare content-type",
    );
}

const LARAVEL: &str = "public/index.php public/other.php public/robots.txt public/build/app.js public/docs/index.html \
    storage/invoices/7.pdf";

#[test]
fn laravel_behind_nginx() {
    let mut bench = with_php(LARAVEL);
    bench.start_nginx(include_str!("files/framework.nginx"));
    bench.compare(
        "nginx.conf",
        "200 GET /
        200 GET /orders/7?tab=items
        200 POST /orders
        200 GET /index.php/orders
        200 GET /robots.txt
        200 GET /docs/ | compare content-type
        403 GET /.env
        200 GET /build/app.js | lifetime
        404 GET /invoices/7.pdf
        200 GET /orders/7/invoice?header=X-Accel-Redirect:/invoices/7.pdf",
    );
    assert!(bench.folder.read("shop.log").contains("/orders/7?tab=items"));
    assert!(bench.folder.read("forecourt.toml").contains("/shop.log\""));
}

#[test]
fn laravel_behind_apache() {
    let mut bench = with_php(LARAVEL);
    let rules = r"SetEnv APP_ENV production
        ExpiresActive On
        ExpiresByType text/javascript A600
        AddType text/javascript .js
        <FilesMatch \.js$>
            Header append Cache-Control immutable
        </FilesMatch>
        Options -Indexes
        RewriteEngine On
        RewriteCond %{HTTP:Authorization} .
        RewriteRule .* - [E=HTTP_AUTHORIZATION:%{HTTP:Authorization}]
        RewriteCond %{REQUEST_FILENAME} !-d
        RewriteCond %{REQUEST_URI} (.+)/$
        RewriteRule ^ %1 [L,R=301]
        RewriteCond %{REQUEST_FILENAME} !-d
        RewriteCond %{REQUEST_FILENAME} !-f
        RewriteRule ^ index.php [L]";
    bench.write("www/public/.htaccess", rules);
    bench.start_apache(&php_under_apache("www/public"));
    bench.compare(
        "apache2.conf",
        "200 GET /
        200 GET /orders/7?tab=items | lifetime
        301 GET /orders/
        200 GET /other.php/more
        200 GET /robots.txt | lifetime
        200 GET /build/app.js | lifetime",
    );
}
