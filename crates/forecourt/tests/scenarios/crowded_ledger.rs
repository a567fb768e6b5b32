//! More purges at once than the ledger has room for.

use forecourt_server::PurgeCause;

use crate::harness::{Scenario, Setup, ask, get, ok, serve_site};

#[test]
fn many_patterns_beside_a_slow_request_purge_only_what_they_match() {
    let mut site = Scenario::start("");
    for target in ["/kept", "/item/7", "/item/299", "/item/300"] {
        site.fetch(target, ok("old"));
    }
    let slow = [site.send("/item/8"), site.send("/slow")];
    let exchanges = [site.origin.next(), site.origin.next()];
    // No sweep can help, so the patterns have to be merged.
    let ban = |number| {
        let pattern = forecourt_cache::PurgePattern::try_from(format!("^/item/{number}$")).unwrap();
        let selection =
            forecourt_cache::PurgeTarget::Patterns(vec![(forecourt_cache::PurgeField::Url, pattern)]);
        forecourt_cache::Purge { host: None, selection, soft: false }
    };
    drop(site.server().shared().cache.purge((0..300).map(ban).collect(), PurgeCause::new("the test")));
    for number in 0..300 {
        site.get(ask("BAN", "/").header("X-Url", &format!("nothing-{number}$"))).assert_status(200);
    }
    exchanges.into_iter().for_each(|exchange| exchange.reply(ok("old")));
    slow.into_iter().for_each(|pending| _ = pending.reply());
    for _ in 0..2 {
        for target in ["/kept", "/item/300"] {
            site.get(get(target).only_if_cached()).assert_hit();
        }
        for target in ["/item/7", "/item/8", "/item/299"] {
            site.get(get(target).only_if_cached()).assert_status(504);
        }
        site.restart(Setup::default());
    }
}

#[test]
fn purge_that_has_to_be_widened_says_so_in_its_answer_the_log_and_doctor() {
    let (_origin, folder, server) = serve_site(Setup::top("memory = '16MB'"));
    assert!(!server.get(ask("PURGE", "/a")).text().contains("widened"));
    let tags: String = (0..5000).map(|number| format!("t{number} ")).collect();
    let reply = server.get(ask("PURGEKEYS", "/").header("xkey-purge", &tags));
    assert!(reply.assert_status(200).text().contains("it was widened"), "{}", reply.text());
    server.wait_for_log("a purge was widened to every site");
    let patterns: String = (0..40).map(|number| format!(" --pattern {number}{}", "x+".repeat(600))).collect();
    assert_eq!(folder.run(&format!("purge --json {patterns}")).json()["widened"], true);
    let findings = folder.run("doctor --json --skip=disk --skip=names").json();
    assert!(
        findings["findings"].as_array().unwrap().iter().any(|finding| finding["kind"] == "widened-purges")
    );
}
