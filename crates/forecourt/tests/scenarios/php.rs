//! The real PHP-FPM.

use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{Ask, Protocol, Scenario, Setup, ask, get, noise, wait_until};

const VARIABLES: &str = "<?php echo json_encode($_SERVER);";
const FILES: &[(&str, &str)] = &[
    ("public/index.php", VARIABLES),
    ("public/admin/index.php", VARIABLES),
    ("public/admin/tool.php", VARIABLES),
    ("public/uploads/a.jpg", "<?php echo 6 * 7;"),
    ("public/uploads/a.php", "<?php echo 6 * 7;"),
    ("public/config.php", "<?php $password = 'hunter2';"),
    ("public/config.php.bak", "<?php $password = 'hunter2';"),
    (
        "public/echo.php",
        "<?php header('X-Length: ' . ($_SERVER['CONTENT_LENGTH'] ?? 0)); readfile('php://input');",
    ),
    ("public/form.php", "<?php echo $_POST['title'], ' ', filesize($_FILES['file']['tmp_name']);"),
    ("public/fresh.php", "<?php header('Cache-Control: max-age=60'); echo bin2hex(random_bytes(100000));"),
    (
        "public/login.php",
        "<?php header('Cache-Control: max-age=60'); setcookie('s', uniqid()); error_log('hello');",
    ),
    ("paid/a.zip", "0123456789"),
    (
        "public/buy.php",
        "<?php header('Content-Length: 10'); header('X-Accel-Redirect: /paid/' . $_GET['f']);",
    ),
    ("public/.env", "secret"),
    ("users", "ann:{SHA}W8r/fyL/UzygmbNAjq2HbA67qac="),
];

struct Fpm {
    process: Child,
    server: String,
    _folder: TempDir,
}

fn program() -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    let mut entries = folders.filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let found = entries.find(|entry| entry.file_name().to_string_lossy().starts_with("php-fpm"));
    found.expect("PHP-FPM is missing: install the package php-fpm").path()
}

impl Fpm {
    fn on_socket() -> Self {
        Self::with_setting("log_errors=1")
    }

    fn with_setting(setting: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let socket = folder.path().join("php.sock").display().to_string();
        let is_up = || UnixStream::connect(&socket).is_ok();
        Self::start(folder, &socket, "fastcgi+unix:", setting, is_up).expect("PHP-FPM does not start")
    }

    fn on_port() -> Self {
        let [port] = crate::ports::free_ports();
        let address = format!("127.0.0.1:{port}");
        let is_up = || TcpStream::connect(&address).is_ok();
        Self::start(TempDir::new().unwrap(), &address, "fastcgi://", "log_errors=1", is_up)
            .expect("PHP-FPM does not start")
    }

    fn start(
        folder: TempDir,
        listen: &str,
        scheme: &str,
        setting: &str,
        is_up: impl Fn() -> bool,
    ) -> Option<Self> {
        let (file, log) = (folder.path().join("fpm.conf"), folder.path().join("fpm.log"));
        let pool = format!("[www]\nlisten = {listen}\npm = static\npm.max_children = 2\nping.path = /ping\n");
        std::fs::write(&file, format!("[global]\nerror_log = {}\n{pool}", log.display())).unwrap();
        let mut command = Command::new(program());
        command.args(["--nodaemonize", "--allow-to-run-as-root", "-n", "-d", setting, "-y"]).arg(file);
        let process = command.stdin(Stdio::null()).spawn().unwrap();
        let mut fpm = Self { process, server: format!("{scheme}{listen}"), _folder: folder };
        let is_ready =
            || std::fs::read_to_string(&log).is_ok_and(|log| log.contains("ready to handle")) && is_up();
        wait_until("PHP-FPM starts or fails", || is_ready() || fpm.process.try_wait().unwrap().is_some());
        is_ready().then_some(fpm)
    }

    fn site(&self, more: &str) -> Scenario {
        let (pool, site) = (&format!("servers = '{}'", self.server), &format!("root = 'public'\n{more}"));
        Scenario::with(Setup { top: "trusted_proxies = '127.0.0.1'", pool, site, files: FILES })
    }
}

impl Drop for Fpm {
    fn drop(&mut self) {
        // Killing it outright would leave its workers behind.
        if let Ok(None) = self.process.try_wait() {
            let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
            let _ = self.process.wait();
        }
    }
}

#[track_caller]
fn assert_variables(site: &Scenario, request: impl Into<Ask>, expected: &[(&str, &str)]) {
    let seen: Value = serde_json::from_slice(&site.get(request).assert_status(200).body).unwrap();
    for (name, value) in expected {
        assert_eq!(seen[name].as_str().unwrap_or_default(), *value, "{name} in {seen:#}");
    }
}

#[test]
fn a_path_finds_its_script_or_the_front_controller_over_a_socket_and_over_tcp() {
    for fpm in [Fpm::on_socket(), Fpm::on_port()] {
        let site = fpm.site("");
        for (target, script, path_info) in [
            ("/", "/index.php", ""),
            ("/2020/hello/?s=a%20b", "/index.php", ""),
            ("/index.php/a%20post/", "/index.php", "/a post/"),
            ("/admin/", "/admin/index.php", ""),
            ("/admin/tool.php/x.php", "/admin/tool.php", "/x.php"),
        ] {
            let expected = [("SCRIPT_NAME", script), ("PATH_INFO", path_info), ("REQUEST_URI", target)];
            assert_variables(&site, target, &expected);
        }
        site.get("/admin").assert_header("Location", "/admin/");
    }
}

#[test]
fn php_gets_the_variables_that_wordpress_needs() {
    let fpm = Fpm::on_socket();
    let site = fpm.site("[[site.route]]\npattern = '^/p/(\\d+)$'\nrewrite = '/index.php?p=$1'");
    let script = site.folder().canonicalize().unwrap().join("public/index.php");
    let request = get("/p/7?s=x").host("example.test:8443").header("Authorization", "Basic YTpi");
    assert_variables(
        &site,
        request.cookie("a=1").cookie("b=2").header("Proxy", "forged"),
        &[
            ("SCRIPT_FILENAME", script.to_str().unwrap()),
            ("REQUEST_METHOD", "GET"),
            ("REQUEST_URI", "/p/7?s=x"),
            ("QUERY_STRING", "p=7&s=x"),
            ("HTTP_HOST", "example.test:8443"),
            ("SERVER_NAME", "example.test"),
            ("SERVER_PORT", "8443"),
            ("SERVER_SOFTWARE", concat!("Forecourt/", env!("CARGO_PKG_VERSION"), " (nginx compatible)")),
            ("PHP_AUTH_USER", "a"),
            ("HTTP_COOKIE", "a=1; b=2"),
            ("HTTP_PROXY", ""),
        ],
    );
    for (scheme, https, port) in [("https", "on", "443"), ("http", "", "80")] {
        let request = get("/").header("X-Forwarded-Proto", scheme).header("X-Forwarded-For", "192.0.2.1");
        let expected = [("HTTPS", https), ("SERVER_PORT", port), ("REMOTE_ADDR", "192.0.2.1")];
        assert_variables(&site, request, &expected);
    }
}

#[test]
fn php_gets_the_variables_that_the_site_and_its_routes_set() {
    let fpm = Fpm::on_socket();
    let site = fpm.site(
        "script_variables = { APP_ENV = 'live', HTTPS = 'on', SERVER_PORT = 443, HTTP_X_ROLE = false }
        [[site.route]]\npath = '/admin/'\nscript_variables.APP_ENV = 'staff'",
    );
    let forged = get("/").header("X-Role", "admin");
    assert_variables(&site, forged, &[("APP_ENV", "live"), ("SERVER_PORT", "443"), ("HTTP_X_ROLE", "")]);
    assert_variables(&site, "/admin/", &[("APP_ENV", "staff"), ("HTTPS", "on")]);
}

#[test]
fn pages_are_cached_like_any_origins_and_outlast_php() {
    let fpm = Fpm::on_socket();
    let site = fpm.site("");
    let first = site.get("/fresh.php");
    assert_eq!(first.body.len(), 200_000);
    site.wait_for_fetches();
    site.get("/fresh.php").assert_hit().assert_body(&first.body);
    site.get("/login.php").assert_reason("set-cookie");
    site.wait_for_log("PHP message: hello");
    assert!(site.log().contains("site *: fastcgi"), "{}", site.log());
    drop(fpm);
    site.advance(61);
    site.get("/fresh.php").assert_body(&first.body).assert_reason("origin-unreachable");
    site.get("/config.php").assert_status(502);
}

#[test]
fn bodies_of_every_size_arrive_with_their_true_length() {
    let fpm = Fpm::on_socket();
    let site = fpm.site("");
    for length in [0, 5, 70_000, 6 << 20] {
        let body = noise(1, length);
        let reply = site.get(ask("POST", "/echo.php").body(&body));
        reply.assert_header("X-Length", &length.to_string()).assert_body(&body);
    }
}

#[test]
fn a_chunked_body_arrives_with_its_true_length_unless_it_is_too_long() {
    let fpm = Fpm::on_socket();
    let site = fpm.site("[[site.route]]\npath = '/echo.php/small'\nmax_body = 4");
    let post = |target: &str, body: &[u8]| {
        let mut connection =
            site.send_raw(format!("POST {target} HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"));
        let chunks = body
            .chunks(30_000)
            .map(|chunk| [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
        connection.write(chunks.flatten().chain(*b"0\r\n\r\n").collect::<Vec<_>>());
        connection.reply()
    };
    for length in [0, 5, 200_000] {
        let body = noise(2, length);
        post("/echo.php", &body).assert_header("X-Length", &length.to_string()).assert_body(&body);
    }
    post("/echo.php/small", b"12345").assert_status(413);
}

#[test]
fn a_form_with_a_file_is_understood() {
    let fpm = Fpm::on_socket();
    let part = |name| format!("--edge\r\nContent-Disposition: form-data; name={name}\r\n\r\n");
    let start = format!("{}Hello\r\n{}", part("\"title\""), part("\"file\"; filename=\"a.bin\""));
    let body = [start.as_bytes(), &noise(3, 1 << 20), b"\r\n--edge--\r\n"].concat();
    let request = ask("POST", "/form.php").header("Content-Type", "multipart/form-data; boundary=edge");
    fpm.site("").get(request.body(body)).assert_body("Hello 1048576");
}

#[test]
fn a_missing_script_runs_nothing_and_no_source_is_ever_sent() {
    let fpm = Fpm::on_socket();
    let site = fpm.site("[[site.route]]\npath = '/uploads/'\nextensions = 'php'\nrespond = { status = 403 }");
    site.link("public/config.txt", "config.php");
    for target in ["/absent.php", "/absent.php/x", "/uploads/a.jpg/x.php/y", "/uploads/a.jpg%00.php/y"] {
        site.get(target).assert_status(404);
    }
    site.get("/uploads/a.php").assert_status(403);
    site.get("/uploads/a.php/x").assert_status(403);
    for name in ["php", "php/", "php.", "php%20", "php%00", "ph%70", "PHP", "php.bak", "txt"] {
        let reply = site.get(&*format!("/config.{name}"));
        assert!(!reply.text().contains("hunter2"), "config.{name}");
    }
}

#[test]
fn a_guard_on_a_folder_covers_its_scripts() {
    let fpm = Fpm::on_socket();
    let site = fpm.site("[[site.route]]\npath = '/admin/'\nauth = 'users'");
    site.link("public/shortcut.php", "admin/tool.php");
    for target in ["/admin/", "/admin/tool.php", "//%61dmin/tool.php/x", "/shortcut.php"] {
        site.get(target).assert_status(401);
        let request = get(target).header("Authorization", "Basic YW5uOm9wZW4gc2VzYW1l");
        assert_variables(&site, request, &[("REMOTE_USER", "ann")]);
    }
}

#[test]
fn over_http2_and_3_php_gets_the_host_and_the_length_of_a_body_that_states_none() {
    let fpm = Fpm::on_socket();
    let pool = &format!("servers = '{}'", fpm.server);
    for protocol in Protocol::MULTIPLEXED {
        let site = Scenario::over(protocol, Setup { pool, site: "root = 'public'", files: FILES, top: "" });
        assert_variables(
            &site,
            get("/").host("example.test:8443"),
            &[("HTTP_HOST", "example.test:8443"), ("HTTPS", "on"), ("SERVER_PROTOCOL", protocol.version())],
        );
        for length in [0, 5, 200_000] {
            let (body, session) = (noise(4, length), site.session());
            let mut pending = session.begin(ask("POST", "/echo.php"));
            body.chunks(30_000).for_each(|frame| pending.write(frame));
            pending.end();
            pending.reply().assert_header("X-Length", &length.to_string()).assert_body(&body);
        }
    }
}

#[test]
fn a_probe_asks_for_the_ping_path() {
    let fpm = Fpm::on_socket();
    let probe = |path: &str| {
        let health = forecourt_config::Health { path: path.into(), ..Default::default() };
        let address = fpm.server.parse().unwrap();
        let probing = forecourt_upstream::probe(&address, &health, None);
        forecourt_runtime::event_loop::run(Default::default(), probing).unwrap()
    };
    assert_eq!(probe("/ping"), Ok(()));
    assert_eq!(probe("/missing.php"), Err("/missing.php answered 404".into()));
}

#[test]
fn a_script_that_sends_less_than_it_announced_is_run_once() {
    let fpms = [Fpm::on_socket(), Fpm::on_socket()];
    let script =
        "<?php file_put_contents(__DIR__ . '/runs', 'x', FILE_APPEND); header('Content-Length: 50000000');";
    let pool = format!("servers = ['{}', '{}']", fpms[0].server, fpms[1].server);
    let files = [("public/download.php", script)];
    let site = Scenario::with(Setup::pool(&pool).with_site("root = 'public'").with_files(&files));
    // The answer is a 502, or a 200 that breaks off if the head came before the script's end.
    let mut visitor = site.send_raw("GET /download.php HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
    while visitor.link.fill().unwrap_or(false) {}
    assert_eq!(std::fs::read_to_string(site.folder().join("public/runs")).unwrap(), "x");
}

#[test]
fn php_hands_a_download_over_although_it_states_the_files_length() {
    let fpm = Fpm::on_socket();
    let site = fpm.site("[[site.route]]\npath = '/paid/'\nalias = 'paid'\ninternal = true");
    site.get("/buy.php?f=a.zip").assert_body("0123456789").assert_header("Content-Type", "application/zip");
    site.get(get("/buy.php?f=a.zip").header("Range", "bytes=8-")).assert_status(206).assert_body("89");
    site.write("paid/index.php", "<?php echo 'run';");
    for name in ["index.php", "missing.zip"] {
        site.get(&*format!("/buy.php?f={name}")).assert_status(404);
    }
}

#[test]
fn a_path_with_a_dot_is_the_applications_unless_it_names_a_hidden_file() {
    let fpm = Fpm::on_socket();
    let site = fpm.site("");
    assert_variables(&site, "/wiki/.NET", &[("SCRIPT_NAME", "/index.php"), ("REQUEST_URI", "/wiki/.NET")]);
    assert_variables(&site, "/index.php/.NET/.x", &[("PATH_INFO", "/.NET/.x")]);
    site.write("public/.git/a.php", VARIABLES);
    for target in ["/.env", "/.env/", "/.git/a.php", "/.git/missing"] {
        site.get(target).assert_status(404);
    }
}

#[test]
fn php_gets_both_ends_of_the_connection_and_a_translated_path_that_it_never_runs() {
    for setting in ["cgi.fix_pathinfo=1", "cgi.fix_pathinfo=0"] {
        let fpm = Fpm::with_setting(setting);
        let site = fpm.site("");
        let connection = site.connect();
        let port = connection.link.stream.local_addr().unwrap().port().to_string();
        let seen = connection.send("/index.php/uploads/a.php").reply().json();
        let translated = site.folder().canonicalize().unwrap().join("public/uploads/a.php");
        let expected = ["127.0.0.1", &port, translated.to_str().unwrap()];
        assert_eq!(
            ["SERVER_ADDR", "REMOTE_PORT", "PATH_TRANSLATED"].map(|name| seen[name].as_str().unwrap()),
            expected
        );
    }
}
