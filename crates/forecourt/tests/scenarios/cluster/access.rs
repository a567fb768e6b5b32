//! Passwords, TLS, and what the file may get wrong.

use super::{App, Front, Valkey};
use crate::harness::Folder;

const PASSWORD: &str = "hunter2/@:#x";
/// As the manual gives it.
const RIGHTS: &str = "~forecourt:* &forecourt:* +@all -@dangerous +info";

#[track_caller]
fn assert_keeps_quiet(front: &Front) {
    let commands = [
        "status",
        "status --json",
        "check --print",
        "check --print --json",
        "purge / --json",
        "explain http://example.test/",
    ];
    let said = commands.map(|command| format!("{:?}", front.folder.run(command))).concat();
    let said = said + &front.purge("/").text() + &front.keeper().log();
    assert!(!said.contains("hunter2"), "{said}");
}

#[test]
fn a_password_comes_from_the_url_or_a_file_and_is_never_shown() {
    let users = format!("requirepass '{PASSWORD}'\nuser front on '>{PASSWORD}' {RIGHTS}");
    let (valkey, app) = (Valkey::start(&users), App::start());
    let a = Front::start("a", &valkey, &app, &format!("url = 'redis://:{PASSWORD}@{{cable}}'"), "");
    let lines = "url = 'redis://front:@{cable}'\npassword_file = 'password'";
    let mut b = Front::prepare("b", &valkey, &app, lines, "root = '.'");
    b.folder.write("password", format!("\u{feff}{PASSWORD}\r\n"));
    b.resume();
    b.wait_until_in_step();
    b.purge("/").assert_body("Purged. Applied on a, b.\n");
    assert!(!b.get("/password").text().contains("hunter2"));

    for (lines, complaint) in
        [("", "asks for a password"), ("url = 'redis://:hunter22@{cable}'", "WRONGPASS")]
    {
        let mut refused = Front::prepare("c", &valkey, &app, lines, "");
        refused.resume();
        refused.keeper().wait_for_log(complaint);
        refused.folder.run("status").assert_prints(complaint);
        refused.get("/").assert_status(200);
        assert_keeps_quiet(&refused);
    }
    [a, b].iter().for_each(assert_keeps_quiet);
}

#[test]
fn tls_is_used_and_the_certificate_is_checked() {
    let (keys, own) =
        (Folder::empty(), rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    keys.write("cert.pem", own.cert.pem());
    keys.write("key.pem", own.signing_key.serialize_pem());
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| keys.path(name).display().to_string());
    let [port] = crate::ports::free_ports();
    let tls = format!("tls-port {port}\ntls-cert-file {cert}\ntls-key-file {key}\ntls-auth-clients no");
    let (valkey, app) = (Valkey::start(&format!("{tls}\nrequirepass hunter2")), App::start());

    let url = format!("url = 'rediss://:hunter2@127.0.0.1:{port}'");
    let [a, _b] =
        ["a", "b"].map(|name| Front::start(name, &valkey, &app, &format!("{url}\nca = '{cert}'"), ""));
    a.purge("/").assert_body("Purged. Applied on a, b.\n");

    let mut doubter = Front::prepare("c", &valkey, &app, &url, "");
    doubter.resume();
    doubter.keeper().wait_for_log("invalid peer certificate");
}

#[test]
fn a_mistake_in_the_file_is_named_without_the_password() {
    let folder = Folder::empty();
    folder.write("empty", "\n");
    folder.write("short", "hunter2");
    for (lines, complaint) in [
        ("", "missing field `url`"),
        ("url = 'http://:hunter2@db'", "must start with redis://"),
        ("url = 'me:hunter2@db:6379'", "write \"redis://10.0.0.5:6379\", \"rediss://host:6379/0\""),
        ("url = 'redis://db'\nhome = 'https://example.org/@@login'", "https://example.org/@@login"),
        ("url = 'redis://:hunter2@db:99999'", "a port from 1 to 65535"),
        ("url = 'redis://:hunter2@db/zero'", "the number of a database"),
        ("url = 'redis://db?password=hunter2'", "it needs a host"),
        ("url = redis://:hunter2@db", "text needs quotes"),
        ("uri = 'redis://:hunter2@db'", "did you mean `url`?"),
        ("url = 'redis://db'\npassword = 'hunter2'", "unknown key `password`"),
        ("url = 'redis://:hunter2@db'\npassword_file = 'short'", "has a password already"),
        ("url = 'redis://me:@db'", "this user has no password"),
        ("url = 'redis://db'\npassword_file = 'absent'", "cannot read"),
        ("url = 'redis://db'\npassword_file = 'empty'", "is empty"),
        ("url = 'redis://db'\nsecret_file = 'short'", "at least 32 bytes"),
        ("url = 'redis://db'\nca = 'short'", "start the URL with rediss://"),
        ("url = 'rediss://db'\nca = 'absent'", "absent"),
        ("url = 'redis://db'\nlease = '100ms'", "from 1s to 60s"),
        ("url = 'redis://db'\nname = 'front one'", "letters, digits"),
        ("url = 'redis://db'\nwhen_cut_off = 'server'", "did you mean `serve`?"),
    ] {
        let file =
            format!("listen = '127.0.0.1:0'\n[[site]]\nhosts = '*'\nrespond = 'ok'\n[cluster]\n{lines}\n");
        folder.configure(file);
        let outcome = folder.run("check --json");
        outcome.assert_exit(2).assert_complains(complaint);
        assert!(!format!("{outcome:?}").contains("hunter2"), "{outcome:#?}");
    }
}
