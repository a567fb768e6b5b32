//! Wildcards, external account binding and `forecourt renew`: the real binary, and Pebble.

use crate::harness::{Folder, Process, TlsClient, wait_until};
use crate::pebble::Pebble;
use crate::ports::free_ports;

/// Its Base64 has both of the characters in which the two alphabets differ.
const KEY: &str = "----____YSBrZXkgdGhhdCBpcyBsb25nIGVub3VnaCBmb3IgSE1BQw";

struct Scene {
    pebble: Pebble,
    folder: Folder,
    listen: String,
}

impl Scene {
    fn new() -> Self {
        let [http_port, tls_port] = free_ports();
        let listen = format!("listen = '127.0.0.1:{http_port}'\nlisten_tls = '127.0.0.1:{tls_port}'");
        Self { pebble: Pebble::start(http_port, tls_port), folder: Folder::empty(), listen }
    }

    fn configure(&self, acme: &str, hosts: &[&str]) {
        let (listen, Pebble { directory, ca, .. }) = (&self.listen, &self.pebble);
        self.folder.write("root.pem", self.pebble.root());
        self.folder.configure(format!(
            "{listen}\nthreads = 1\n[acme]\ndirectory = '{directory}'\nca = {ca:?}\n{acme}
            [[site]]\nhosts = {hosts:?}\nrespond = 'ok'"
        ));
    }

    fn is_trusted(&self, server: &Process, host: &str) -> bool {
        TlsClient::new(&self.folder.path("root.pem"), "http/1.1")
            .connect(server.address_for("https"), host)
            .is_ok()
    }

    fn orders(&self) -> usize {
        self.pebble.log().matches("Added order").count()
    }
}

#[test]
fn a_wildcard_is_proved_by_dns_command_and_renew_skips_the_wait_after_a_failure() {
    let scene = Scene::new();
    let folder = &scene.folder;
    scene.configure("dns_command = ['sh', 'hook']\ndns_wait = 0", &["*.site.test", "site.test"]);
    folder.write("hook", "echo \"$1\" >> failed; echo 'the token has expired' >&2; exit 3");
    let server = folder.serve("run");
    wait_until("the plain name has its certificate", || scene.is_trusted(&server, "site.test"));
    assert_eq!(folder.read("failed"), "present\ncleanup\n");
    let error = folder.status()["certificates"][0]["error"].to_string();
    assert!(
        error.contains("`dns_command` failed at `present` (exit status: 3) the token has expired"),
        "{error}"
    );
    folder
        .run("renew")
        .assert_exit(1)
        .assert_prints("*.site.test got no new certificate: `dns_command` failed");

    folder.write("hook", scene.pebble.dns_script());
    let renewed = folder.run("renew");
    renewed.assert_exit(0).assert_prints("*.site.test has a new certificate").assert_prints("is not due");
    assert!(scene.is_trusted(&server, "shop.site.test") && !scene.is_trusted(&server, "a.shop.site.test"));
    assert!(folder.status()["certificates"][0]["error"].is_null());
    let calls = folder.read("calls");
    let (published, removed) = calls.trim().split_once('\n').unwrap();
    assert!(published.starts_with("present _acme-challenge.site.test. "), "{calls}");
    assert_eq!(removed, published.replacen("present", "cleanup", 1));

    let orders = scene.orders();
    server.terminate().assert_exit(0);
    let server = folder.serve("run");
    assert!(scene.is_trusted(&server, "shop.site.test"));
    let renewed = folder.run("renew Shop.Site.test --json").assert_exit(0).json()["certificates"].take();
    assert!(renewed[0]["host"] == "*.site.test" && renewed[0]["outcome"] == "renewed", "{renewed}");
    assert_eq!(scene.orders(), orders + 1);
}

#[test]
fn renew_says_why_it_gets_nothing_and_a_good_certificate_stays_in_use() {
    let mut scene = Scene::new();
    scene.configure("", &["site.test", "*.site.test"]);
    let server = scene.folder.serve("run");
    wait_until("it has a certificate", || scene.is_trusted(&server, "site.test"));
    scene.folder.run("renew other.test").assert_exit(2).assert_complains("no site has the host `other.test`");
    scene.folder.run("renew a.site.test").assert_exit(2).assert_complains("a wildcard needs `dns_command`");

    scene.pebble.stop();
    scene.folder.run("renew site.test").assert_exit(1).assert_prints("Connection refused");
    assert!(
        scene.is_trusted(&server, "site.test") && scene.folder.status()["certificates"][0]["error"].is_null()
    );
}

#[test]
fn an_authority_that_wants_an_external_account_gets_it() {
    let mut scene = Scene::new();
    scene.pebble.require_external_account("customer-7", KEY);
    let folder = &scene.folder;
    scene.configure("", &["site.test"]);
    let server = folder.serve("run");
    server.wait_for_log("set `external_account` in [acme]");

    scene.configure("external_account = { key_id = 'customer-7', secret_file = 'eab.key' }", &["site.test"]);
    folder.write("eab.key", KEY.replace('Y', "Z"));
    folder.run("reload").assert_exit(0);
    folder.run("renew").assert_exit(1).assert_prints("the authority says");

    folder.write("eab.key", format!("{}==\r\n", KEY.replace('-', "+").replace('_', "/")));
    folder.run("reload").assert_exit(0);
    folder.run("renew").assert_exit(0);
    assert!(scene.is_trusted(&server, "site.test"));
    assert!(!folder.run("check --print").assert_exit(0).stdout.contains("YSBrZXk"));
}

#[test]
fn mistakes_in_the_acme_table_are_named() {
    let folder = Folder::empty();
    folder.write("eab.key", "HMAC key: abc");
    for (line, expected) in [
        ("dns_command = []", "the command is empty"),
        ("dns_command = 'hook --zone a'", "did you mean `dns_command = [\"hook\", \"--zone\", \"a\"]`?"),
        ("dns_wait = '1h'", "`dns_wait` can be 10m at most"),
        ("external_account.key_id = 'a'", "secret_file"),
        ("external_account = { key_id = 'a', secret_file = 'eab.key' }", "does not hold a key in Base64"),
    ] {
        folder.configure(format!(
            "listen = '127.0.0.1:0'\n[acme]\n{line}\n[[site]]\nhosts = '*'\nrespond = 'ok'"
        ));
        folder.run("check").assert_exit(2).assert_complains(expected);
    }
}
