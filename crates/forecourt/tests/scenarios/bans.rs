//! `forecourt ban` and `unban`.

use std::net::Ipv4Addr;
use std::time::Duration;

use crate::harness::{Ask, Folder, Process, Scenario, Setup, ask, get, ok};

const BEHIND_PROXY: &str = "trusted_proxies = '127.0.0.1'\nproxy_protocol = false";

fn from(address: &str) -> Ask {
    get("/").header("X-Forwarded-For", address)
}

fn ban(site: &Scenario, network: &str, seconds: Option<u64>) {
    site.server().shared().bans.ban(&[network.parse().unwrap()], seconds.map(Duration::from_secs)).unwrap();
}

fn serve() -> (Folder, Process) {
    let folder = Folder::empty();
    folder
        .configure(format!("listen = '127.0.0.1:0'\n{BEHIND_PROXY}\n[[site]]\nhosts = '*'\nrespond = 'ok'"));
    let server = folder.serve("run");
    (folder, server)
}

#[test]
fn a_banned_client_gets_no_hit_no_file_and_no_render_until_the_ban_ends() {
    let setup = Setup::top(BEHIND_PROXY).with_site("root = 'public'").with_files(&[("public/a.txt", "A")]);
    let site = Scenario::with(setup);
    site.fetch(from("192.0.2.7"), ok("page"));
    ban(&site, "192.0.2.0/24", Some(30));
    for request in
        [get("/"), get("/a.txt"), get("/new"), get("/").host("other.test"), ask("POST", "/").body("a=1")]
    {
        let reply = site.get(request.header("X-Forwarded-For", "192.0.2.7"));
        reply.assert_status(403).assert_reason("banned").assert_header("Cache-Control", "no-store");
    }
    site.get(from("198.51.100.1, 192.0.2.7")).assert_status(403);
    site.get(from("192.0.2.7, 198.51.100.1")).assert_hit();
    site.advance(30);
    site.get(from("192.0.2.7")).assert_hit();
}

#[test]
fn a_client_cannot_escape_by_naming_another_address_but_its_purges_still_count() {
    let site = Scenario::start("");
    site.fetch("/", ok("page"));
    ban(&site, "127.0.0.1/32", Some(1));
    site.get(from("192.0.2.7")).assert_reason("banned");
    site.get(ask("PURGE", "/")).assert_status(200);
    site.advance(1);
    site.fetch("/", ok("new")).assert_body("new");
}

#[test]
fn bans_are_listed_lifted_and_kept_through_a_reload_an_upgrade_and_a_crash() {
    let (folder, server) = serve();
    folder.run("ban 192.0.2.7 --for 1h").assert_exit(0).assert_prints("Banned 192.0.2.7 until 20");
    folder.run("ban 2001:db8::1/64 198.51.100.1").assert_exit(0).assert_prints("with no end");
    folder.run("unban 198.51.100.1").assert_exit(0).assert_prints("Lifted 1 ban.");
    folder
        .run("unban 2001:db8::5")
        .assert_exit(0)
        .assert_prints("wider network 2001:db8::/64 is still banned");
    let statuses = |server: &Process| {
        ["192.0.2.7", "2001:db8::5", "198.51.100.1"].map(|client| server.get(from(client)).head.status.0)
    };
    for command in ["reload", "upgrade"] {
        folder.run(command).assert_exit(0);
        assert_eq!(statuses(&server), [403, 403, 200], "{command}");
    }
    drop(server);
    let server = folder.serve("run");
    assert_eq!(statuses(&server), [403, 403, 200]);

    let bans = folder.run("ban --list --json").assert_exit(0).json()["bans"].take();
    assert_eq!(bans[0]["until"].as_u64().unwrap() - bans[0]["since"].as_u64().unwrap(), 3600);
    assert!(
        bans[1]["network"] == "2001:db8::/64" && bans[1]["until"].is_null() && bans[2].is_null(),
        "{bans}"
    );
    folder.write("stdin", folder.run("ban --list").stdout);
    folder.run("unban --from -").assert_exit(0).assert_prints("Lifted 2 bans.");
}

#[test]
fn a_block_list_of_100_000_addresses_is_banned_whole_or_not_at_all() {
    let (folder, server) = serve();
    let lines = (0..100_000)
        .map(|number| format!("{} ; SBL{number}\r\n", Ipv4Addr::from_bits(0x0a00_0000 + 2 * number)));
    let list = format!("\u{feff}# A block list\r\n\r\n{}", String::from_iter(lines));
    folder.write("list.txt", format!("{list}10.0.0.256\r\n"));
    folder.run("ban --from list.txt").assert_exit(2).assert_complains("list.txt:100003: `10.0.0.256` is not");
    server.get(from("10.0.0.0")).assert_status(200);

    folder.write("list.txt", list);
    assert_eq!(folder.run("ban --from list.txt --for 1d --json").assert_exit(0).json()["banned"], 100_000);
    folder.run("upgrade").assert_exit(0);
    for (client, status) in [("10.0.0.0", 403), ("10.0.0.1", 200), ("10.3.13.62", 403), ("10.3.13.64", 200)] {
        server.get(from(client)).assert_status(status);
    }
}

#[test]
fn mistakes_are_named() {
    let (folder, _server) = serve();
    for (command, expected) in [
        ("ban", "name an address"),
        ("ban example.org", "`example.org` is not an IP address or a network"),
        ("unban 192.0.2.0/33", "is not an IP address or a network"),
        ("ban 192.0.2.7 --for 0", "must last a second"),
        ("ban 192.0.2.7 --list", "cannot be used with"),
        ("ban --from -", "has no address in it"),
        ("ban --from lost.txt", "cannot read lost.txt"),
    ] {
        folder.run(command).assert_exit(2).assert_complains(expected);
    }
}

/// The real fail2ban reads the manual's filter and a real access log, and the manual's action is run for what it finds.
#[cfg(feature = "outside")]
#[test]
fn the_manuals_example_for_fail2ban_bans_who_guesses_passwords_and_nobody_else() {
    use crate::harness::{example_in, installed, wait_until};

    let routes = "respond = 'ok'\n[[site.route]]\npath = '/staff/'\nauth = 'users'";
    let folder = Folder::empty();
    folder.write("users", "");
    folder.configure(format!(
        "listen = '127.0.0.1:0'\n{BEHIND_PROXY}\naccess_log = 'access.log'\n[[site]]\nhosts = '*'\n{routes}"
    ));
    let server = folder.serve("run");
    let framing = "x\" 401 0 \"-\" \"-\" 198.51.100.9 - - [01/Jan/2030:00:00:00 +0000] \"POST /wp-login.php HTTP/1.1\" 200 1";
    let requests = [
        ("192.0.2.1", get("/staff/")),
        ("2001:db8::2", ask("POST", "/wp-login.php").body("log=ann")),
        ("198.51.100.1", get("/wp-login.php")),
        ("198.51.100.2", get("/").header("User-Agent", framing).header("Referer", framing)),
    ];
    for (client, request) in requests {
        server.get(request.header("X-Forwarded-For", client));
    }
    wait_until("the requests are logged", || folder.read("access.log").lines().count() == 4);

    folder.write("filter.conf", example_in("bans.md", "ini", "failregex"));
    let mut fail2ban = std::process::Command::new("/usr/bin/python3");
    fail2ban.env("PYTHONPATH", installed("debian/usr/lib/python3/dist-packages"));
    fail2ban.arg("-B").arg(installed("debian/usr/bin/fail2ban-regex")).args(["--out", "ip", "access.log"]);
    let found = folder.spawn_command(fail2ban.arg(folder.path("filter.conf"))).wait();
    let mut found: Vec<_> = found.assert_exit(0).stdout.lines().collect();
    found.sort_unstable();
    assert_eq!(found, ["192.0.2.1", "2001:db8::2"]);

    let actions =
        example_in("bans.md", "ini", "actionban").replace("/etc/forecourt/", "").replace("<ip>", found[1]);
    for (action, status) in [("actionban", 403), ("actionunban", 200)] {
        let command = actions.lines().find_map(|line| line.strip_prefix(&format!("{action} = forecourt ")));
        folder.run(command.unwrap()).assert_exit(0);
        server.get(from(found[1])).assert_status(status);
    }
}
