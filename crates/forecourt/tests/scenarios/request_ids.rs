//! The request ID.

use crate::harness::{Scenario, Setup, answer, ask, get};

#[test]
fn one_id_is_at_the_origin_on_the_error_page_and_in_both_logs() {
    let mut site = Scenario::with(Setup::top("access_log = 'access.log'\naccess_log_format = 'json'"));
    let pending = site.send(ask("POST", "/").body("form"));
    let id = site.origin.next().header("X-Request-ID").unwrap().to_owned();
    let reply = pending.reply();
    assert!(reply.assert_status(502).assert_header("X-Request-ID", &id).text().contains(&id));
    site.wait_for_log(&format!("(request {id})"));
    site.stop();
    let line = std::fs::read_to_string(site.folder().join("access.log")).unwrap();
    assert_eq!(serde_json::from_str::<serde_json::Value>(&line).unwrap()["request_id"], id);
}

#[test]
fn a_clients_id_is_kept_only_if_it_is_plain_text() {
    let site = Scenario::start("");
    let id_for = |sent: &str| {
        let pending = site.send(get("/").header("X-Request-ID", sent));
        let exchange = site.origin.next();
        let id = exchange.header("X-Request-ID").unwrap().to_owned();
        exchange.reply(answer(200, ""));
        pending.reply();
        id
    };
    assert_eq!(id_for("0b5e-41d2"), "0b5e-41d2");
    let made = ["<b>", "a b", "", &"a".repeat(129)].map(id_for);
    assert!(
        made.iter().all(|id| id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit())),
        "{made:?}"
    );
    assert_ne!(made[0], made[1]);
}
