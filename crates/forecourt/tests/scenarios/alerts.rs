//! `[alerts]`, on the fake clock. `keeper/customers.rs` follows alerts through upgrades.

use std::fs;

use serde_json::Value;

use crate::harness::{Origin, Scenario, Setup, answer, ask, ok, wait_until};

/// A scripted origin that stands for a chat service.
pub struct Webhook(pub Origin);

impl Webhook {
    pub fn start() -> Self {
        Self(Origin::start())
    }

    pub fn table(&self, after: &str) -> String {
        format!("[alerts]\nwebhook = '{}/hook/hush'\nafter = '{after}'\n", self.0.url())
    }

    /// Answers the next message with this status. The machine's own disk may be truly full, so that one is passed over.
    #[track_caller]
    pub fn answer(&self, status: u16) -> Value {
        loop {
            let mut exchange = self.0.expect("POST /hook/hush");
            assert_eq!(exchange.header("Content-Type"), Some("application/json"));
            let message: Value = serde_json::from_slice(exchange.read_body(usize::MAX).unwrap()).unwrap();
            let is_ours = message["kind"] != "disk-full";
            exchange.reply(answer(if is_ours { status } else { 200 }, ""));
            if is_ours {
                return message;
            }
        }
    }

    /// The next message must have this event, kind and subject.
    #[track_caller]
    pub fn expect(&self, wanted: &str) -> Value {
        let message = self.answer(200);
        let got = ["event", "kind", "subject"].map(|field| message[field].as_str().unwrap());
        assert_eq!(got.join(" "), wanted, "{message:#}");
        message
    }
}

fn fail_five_requests(site: &Scenario) {
    (0..5).for_each(|_| _ = site.fetch(ask("POST", "/"), answer(500, "")));
}

#[track_caller]
fn wait_for_ledger(site: &Scenario, text: &str) {
    let ledger = site.folder().join("var/alerts/ledger.json");
    wait_until("the ledger is written", || fs::read_to_string(&ledger).is_ok_and(|it| it.contains(text)));
}

#[test]
fn a_failing_pool_is_reported_after_the_wait_and_once_also_across_a_restart() {
    let hook = Webhook::start();
    let top = hook.table("1m");
    let mut site = Scenario::with(Setup::top(&top));
    fail_five_requests(&site);
    wait_for_ledger(&site, "pool-failing");
    site.advance(60);
    let begin = hook.expect("begin pool-failing app");
    assert_eq!([&begin["since"], &begin["time"]], ["2027-01-15T08:00:00Z", "2027-01-15T08:01:00Z"]);

    site.restart(Setup::top(&top));
    site.advance(60);
    fail_five_requests(&site);
    site.advance(10);
    site.fetch("/", ok(""));
    let end = site.while_time_passes(|| hook.expect("end pool-failing app"));
    assert_eq!(end["since"], begin["since"]);
    assert!(end["text"].as_str().unwrap().contains(": Resolved after "), "{end}");
}

#[test]
fn a_message_that_is_refused_is_sent_again_before_the_next_and_the_log_keeps_the_url_secret() {
    let hook = Webhook::start();
    let site = Scenario::with(Setup::top(&hook.table("0s")));
    fail_five_requests(&site);
    let refused = hook.answer(503);
    site.advance(10);
    site.fetch("/", ok(""));
    assert_eq!(hook.expect("begin pool-failing app")["id"], refused["id"]);
    hook.expect("end pool-failing app");
    site.wait_for_log("it answered 503");
    assert!(!site.log().contains("hush"), "{}", site.log());
}

#[test]
fn a_pool_is_down_while_only_its_backups_serve() {
    let (hook, stopped) = (Webhook::start(), "servers = 'unix:stopped.sock'\nbackups = '{origin}'");
    let top = hook.table("0s");
    let mut site = Scenario::with(Setup::top(&top).with_pool(stopped));
    site.fetch("/", ok(""));
    assert!(hook.expect("begin pool-down app")["detail"].as_str().unwrap().contains("stopped.sock"));
    site.reload(Setup::top(&top));
    site.fetch("/again", ok(""));
    hook.expect("end pool-down app");
}

#[test]
fn an_overload_is_reported() {
    let hook = Webhook::start();
    let site = Scenario::with(Setup::top(&hook.table("0s")).with_pool("max_active = 1"));
    let (first, held) = (site.send(ask("POST", "/")), site.origin.next());
    let mut waiting: Vec<_> = (0..8).map(|_| site.send(ask("POST", "/"))).collect();
    site.wait_for_queue(8);
    while !site.report().pools[0].demand.overloaded {
        site.advance(1);
        waiting.push(site.send(ask("POST", "/")));
        site.wait_for_queue(waiting.len() as u64);
    }
    hook.expect("begin overload app");
    held.reply(ok(""));
    waiting.iter().for_each(|_| site.origin.next().reply(ok("")));
    waiting.into_iter().chain([first]).for_each(|pending| _ = pending.reply());
    site.while_time_passes(|| hook.expect("end overload app"));
}

#[test]
fn a_certificate_that_is_about_to_expire_is_reported_until_its_files_are_replaced() {
    let pair = |day: u8| {
        let mut params = rcgen::CertificateParams::new(["example.test".to_owned()]).unwrap();
        params.not_after = rcgen::date_time_ymd(2027, 1, day);
        let key = rcgen::KeyPair::generate().unwrap();
        params.self_signed(&key).unwrap().pem() + &key.serialize_pem()
    };
    let (hook, old) = (Webhook::start(), pair(20));
    let (top, files) = (format!("listen_tls = '127.0.0.1:0'\n{}", hook.table("0s")), [("both.pem", &*old)]);
    let lines = "hosts = 'example.test'\ntls = { cert = 'both.pem', key = 'both.pem' }";
    let site =
        Scenario::over(crate::harness::Protocol::Http1, Setup::top(&top).with_site(lines).with_files(&files));
    assert_eq!(
        hook.expect("begin certificate example.test")["title"],
        "The certificate of example.test expires soon"
    );
    fs::write(site.folder().join("both.pem"), pair(31)).unwrap();
    hook.expect("end certificate example.test");
}

#[test]
fn a_failed_backup_is_reported_until_one_succeeds() {
    let hook = Webhook::start();
    let top = hook.table("0s") + "[pool.cms]\nplone = { dir = 'cms', backup_every = '1d' }";
    let site = Scenario::with(Setup::top(&top).with_files(&[("cms/backup-failed", "")]));
    hook.expect("begin backup-failed cms");
    fs::remove_file(site.folder().join("cms/backup-failed")).unwrap();
    hook.expect("end backup-failed cms");
}

#[test]
fn a_name_stays_text_for_a_command_and_for_a_chat() {
    const NAME: &str = "$(touch hit)`touch hit`\"<!channel>@all";
    let hook = Webhook::start();
    let script = r#"[ "$FORECOURT_ALERT_KIND" = broken-site ] || exit 0; cat >input; printf %s "$FORECOURT_ALERT_DETAIL" >detail"#;
    let top = format!("{}command = ['sh', '-c', '{script}']", hook.table("0s"));
    let (lines, file) = (format!("root = '{NAME}'"), format!("{NAME}/index.html"));
    let site = Scenario::with(Setup::top(&top).with_site(&lines).with_files(&[(&file, "")]));
    fs::remove_dir_all(site.folder().join(NAME)).unwrap();
    let message = hook.expect("begin broken-site *");
    assert!(message["text"].as_str().unwrap().contains("\"&lt;!channel&gt;@\u{200b}all"), "{message}");
    let read = |name| fs::read_to_string(site.folder().join(name)).unwrap_or_default();
    wait_until("the command has run", || read("detail").contains(NAME));
    assert_eq!(read("input").parse::<Value>().unwrap(), message);
    assert!(!site.folder().join("hit").exists());
}
