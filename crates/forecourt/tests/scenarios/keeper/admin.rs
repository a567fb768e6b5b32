//! `[admin] listen`: who is let in, and what lasts.

use std::fs::{self, Permissions};
use std::io::Read;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use serde_json::{Value, json};

use super::{edit, kill, pid, server_of};
use crate::harness::{
    Ask, Connection, Folder, Origin, PATIENCE, Reply, Setup, answer, ask, get, ok, serve_site, wait_until,
};

pub const LISTEN: &str = "admin.listen = '127.0.0.1:0'";

/// A client that has been given the link.
pub struct Operator {
    address: SocketAddr,
    token: String,
}

impl Operator {
    #[track_caller]
    pub fn of(folder: &Folder) -> Self {
        let link = folder.run("dashboard").assert_exit(0).stdout.clone();
        let (address, token) = link.trim().strip_prefix("http://").unwrap().split_once("/#token=").unwrap();
        Self { address: address.parse().unwrap(), token: token.into() }
    }

    #[track_caller]
    pub fn send(&self, request: impl Into<Ask>) -> Reply {
        self.without_token(request.into().header("Authorization", &format!("Bearer {}", self.token)))
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.send(ask("POST", path).body(body.to_string()))
    }

    #[track_caller]
    fn without_token(&self, request: impl Into<Ask>) -> Reply {
        Connection::open(self.address).send(request.into().host(&self.address.to_string())).reply()
    }
}

#[test]
fn over_tcp_all_but_health_and_metrics_needs_the_token() {
    let (origin, folder, keeper) = serve_site(Setup::top(LISTEN));
    keeper.fetch("/", &origin, ok("kept"));
    let operator = Operator::of(&folder);
    assert_eq!(folder.read("var/admin-token").trim(), operator.token);
    assert_eq!(fs::metadata(folder.path("var/admin-token")).unwrap().mode() & 0o777, 0o600);
    let status = folder.run("status");
    status.assert_prints(&format!("on {}", operator.address));
    assert!(!(keeper.log() + &status.stdout).contains(&operator.token));

    assert_eq!(operator.without_token("/health").assert_status(200).json()["ok"], true);
    let metrics = operator.without_token("/metrics");
    metrics.assert_status(200).assert_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    operator.without_token(ask("HEAD", "/health")).assert_status(200);
    let purge = || ask("POST", "/purge").body(r#"{"targets": ["all"]}"#);
    let paths =
        ["/", "/status", "/keeper", "/cache", "/views", "/session", "/files/0/app.js", "/health/../status"];
    for request in paths.map(get).into_iter().chain([purge(), ask("POST", "/health")]) {
        let reply = operator.without_token(request);
        reply.assert_status(401).assert_header("WWW-Authenticate", "Bearer realm=\"Forecourt\"");
    }
    let token = &operator.token;
    for (name, value) in [
        ("Authorization", format!("Bearer {}", &token[1..])),
        ("Authorization", format!("Bearer {token}0")),
        ("Authorization", format!("Basic {token}")),
        ("Cookie", format!("token={token}")),
    ] {
        operator.without_token(purge().header(name, &value)).assert_status(401);
    }
    operator.without_token(get(&format!("/status?token={token}"))).assert_status(401);
    keeper.get("/").assert_hit();

    let status = operator.send("/status");
    status
        .assert_status(200)
        .assert_header("Content-Type", "application/json")
        .assert_no_header("Set-Cookie");
    assert_eq!(status.json()["requests"]["hits"], 1);
    operator.send(purge()).assert_status(200);
    keeper.fetch("/", &origin, ok("new")).assert_body("new");
}

#[test]
fn a_page_on_another_origin_is_refused_even_with_the_token() {
    let folder = Folder::without_origin(Setup::top(LISTEN));
    let keeper = folder.serve("run");
    let operator = Operator::of(&folder);
    let other_port = format!("http://{}", keeper.address());
    for (name, value) in [
        ("Origin", "http://other.test"),
        ("Origin", "null"),
        ("Origin", &other_port),
        ("Sec-Fetch-Site", "same-site"),
        ("Sec-Fetch-Site", "cross-site"),
    ] {
        for request in [get("/status"), get("/metrics"), ask("OPTIONS", "/purge")] {
            let reply = operator.send(request.header(name, value));
            reply.assert_status(403).assert_no_header("Access-Control-Allow-Origin");
        }
    }
    operator
        .send(get("/status").header("Origin", &format!("http://{}", operator.address)))
        .assert_status(200);

    let rebound = || Connection::open(operator.address).send(get("/metrics").host("ops.test")).reply();
    assert!(rebound().assert_status(421).text().contains("`hosts` in `[admin]`"));
    edit(&folder, LISTEN, &format!("{LISTEN}\nadmin.hosts = 'ops.test'"));
    folder.run("reload").assert_exit(0);
    assert!(rebound().assert_status(200).text().contains("forecourt_"));

    let door = operator.without_token("/");
    let policy = door.assert_header("X-Frame-Options", "DENY").header("Content-Security-Policy").unwrap();
    assert!(policy.starts_with("default-src 'none';") && policy.contains("frame-ancestors 'none'"));
    assert!(!policy.contains("unsafe"));
}

#[test]
fn idle_connections_and_large_bodies_do_not_keep_the_operator_out() {
    let folder = Folder::without_origin(Setup::top(LISTEN));
    let _keeper = folder.serve("run");
    let operator = Operator::of(&folder);
    let mut idle: Vec<_> = (0..100).map(|_| TcpStream::connect(operator.address).unwrap()).collect();
    operator.send("/status").assert_status(200);
    idle[0].set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0, "the oldest has given way");

    let announce = |fields: &str| {
        let mut connection = Connection::open(operator.address);
        connection
            .write(format!("POST /purge HTTP/1.1\r\nHost: a\r\n{fields}Content-Length: 300000\r\n\r\n"));
        connection.reply()
    };
    announce("").assert_status(401);
    announce(&format!("Authorization: Bearer {}\r\n", operator.token)).assert_status(413);
    announce("No colon\r\n").assert_status(400);
}

#[test]
fn the_listener_and_the_token_outlast_servers_and_a_new_token_ends_the_old() {
    let folder = Folder::without_origin(Setup::top(LISTEN));
    let keeper = folder.serve("run");
    let operator = Operator::of(&folder);
    let answering = || pid(&operator.send("/status").assert_status(200).json()["pid"]);
    let first = answering();
    folder.run("upgrade").assert_exit(0);
    let second = answering();
    assert_ne!(first, second);
    kill(second);
    keeper.wait_for_log("starting it again");
    assert_eq!(answering(), server_of(&folder));
    folder.run("stop").assert_exit(0);

    let keeper = folder.serve("run");
    let again = Operator::of(&folder);
    assert_eq!(again.token, operator.token);
    let token = folder.run("dashboard --new-token --json").json()["token"].clone();
    again.send("/status").assert_status(401);
    Operator::of(&folder).send("/status").assert_status(200);
    assert_eq!(token, folder.read("var/admin-token").trim());
    folder.run("stop").assert_exit(0);
    drop(keeper);

    fs::set_permissions(folder.path("var/admin-token"), Permissions::from_mode(0o644)).unwrap();
    let _keeper = folder.serve("run");
    assert_ne!(token, Operator::of(&folder).token, "one that others could read is not kept");
}

#[test]
fn without_a_listener_the_command_gives_lines_that_a_reload_takes() {
    let folder = Folder::without_origin(Setup::default());
    let keeper = folder.serve("run");
    let outcome = folder.run("dashboard");
    let (_, lines) = outcome.assert_exit(2).stderr.split_once("\n\n").unwrap();
    let plain = folder.read("forecourt.toml");
    folder.configure(plain.clone() + &lines.replace("8001", "0"));
    folder.run("reload").assert_exit(0);
    let operator = Operator::of(&folder);
    assert_eq!(operator.send("/status").json()["listen"][0], keeper.address().to_string());

    folder.configure(plain.replacen("127.0.0.1:0", "[::]:8001", 1) + lines);
    folder.run("check").assert_exit(2).assert_complains("the sites are served on `[::]:8001`");
    folder.configure(plain);
    folder.run("reload").assert_exit(0);
    folder.run("dashboard").assert_exit(2);
}

#[test]
fn a_weight_holds_through_a_reload_and_an_upgrade_until_it_is_reset() {
    let origins = [Origin::start(), Origin::start()];
    let pool = format!("servers = ['{{origin}}', '{}']\nbalance = 'round_robin'", origins[1].url());
    let folder = Folder::with(Setup::pool(&pool), &origins[0]);
    let keeper = folder.serve("run");
    let heavy = origins[1].url();
    let its_share_of_40 = || {
        let before = origins[1].requests_seen();
        for _ in 0..40 {
            let (pending, mut exchange) = (keeper.send(ask("POST", "/")), None);
            wait_until("an origin is asked", || {
                exchange = origins.iter().find_map(Origin::try_next);
                exchange.is_some()
            });
            exchange.unwrap().reply(answer(200, ""));
            pending.reply();
        }
        origins[1].requests_seen() - before
    };
    folder.run(&format!("weight {heavy} 0")).assert_exit(2).assert_complains("from 1 to 1000");
    folder.run("weight nobody 2").assert_exit(2).assert_complains(&heavy);
    folder.run(&format!("weight {heavy} 3")).assert_exit(0).assert_prints("has the weight 3");
    folder.run("reload").assert_exit(0);
    folder.run("upgrade").assert_exit(0);
    folder.run("status").assert_prints("weight 3 in the place of 1");
    assert!((29..=31).contains(&its_share_of_40()));
    folder.run(&format!("weight {heavy} --reset")).assert_exit(0);
    assert!((19..=21).contains(&its_share_of_40()));
}

#[test]
fn workers_are_drained_weighed_and_restarted_through_a_server_of_another_user() {
    let folder = Folder::empty();
    let user = if rustix::process::geteuid().is_root() { "user = 'nobody'" } else { "" };
    // The workers are further Forecourts, since any user can run that.
    let rest = "[[site]]\nhosts = '*'\npool = 'files'\n[pool.files]\nworkers = 2\n\
                command = ['{forecourt}', 'run', '--root', 'public', '--listen', '127.0.0.1:{port}']";
    folder.configure(format!("listen = '127.0.0.1:0'\n{user}\n{LISTEN}\n{rest}"));
    folder.write("public/index.html", "a file");
    fs::create_dir_all(folder.path("tmp")).unwrap();
    fs::set_permissions(folder.path("tmp"), Permissions::from_mode(0o1777)).unwrap();
    fs::set_permissions(folder.path(""), Permissions::from_mode(0o755)).unwrap();
    let keeper = folder.serve("run");
    ["files-1 is ready", "files-2 is ready"].iter().for_each(|line| keeper.wait_for_log(line));
    let operator = Operator::of(&folder);
    let member = |name: &str| {
        let servers = operator.send("/status").json()["pools"][0]["servers"].clone();
        servers.as_array().unwrap().iter().find(|server| server["name"] == name).unwrap().clone()
    };
    let processes = || {
        let workers = operator.send("/keeper").json()["crews"][0]["workers"].clone();
        workers.as_array().unwrap().iter().map(|worker| pid(&worker["pid"])).collect::<Vec<_>>()
    };
    operator.post("/drain", json!({ "server": "files-1", "drained": true })).assert_status(200);
    operator.post("/weight", json!({ "server": "files-2", "pool": "files", "weight": 5 })).assert_status(200);
    operator.post("/weight", json!({ "server": "files-2" })).assert_status(400);

    let first = processes();
    let steps = operator.post("/restart", json!({ "pool": "files", "worker": "files-2" })).json();
    assert_eq!(steps, json!({ "steps": ["Replaced files-2."] }));
    let second = processes();
    assert!(first[0] == second[0] && first[1] != second[1]);
    operator.post("/restart", json!({})).assert_status(200);
    assert!(processes().iter().all(|process| !second.contains(process)));
    assert_eq!((&member("files-1")["state"], &member("files-2")["weight"]), (&json!("drained"), &json!(5)));
    keeper.get("/").assert_body("a file");

    operator.post("/drain", json!({ "server": "files-1", "drained": false })).assert_status(200);
    assert_eq!(member("files-1")["state"], "up");
    operator.post("/restart", json!({ "pool": "none" })).assert_status(400);
    folder.run("restart files --worker files-3").assert_exit(2).assert_complains("it has files-1, files-2");
    folder.run("stop").assert_exit(0);
}
