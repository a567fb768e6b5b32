//! How long a session lasts, and what ends it.

use forecourt_server::Tier;

use super::{ANN, BOB, EVE, Person, SHARED, intranet, intranet_with, ordinary};
use crate::harness::{Ask, Scenario, Setup, answer, ask, get, prose, wait_until};

/// A site on which Ann and Bob get hits for `/`.
fn busy_intranet(more: &str) -> Scenario {
    let site = intranet(&format!("cache.min_ttl = '2h'\n{more}"));
    site.log_in(&[ANN, BOB]);
    site.converse(ANN.get("/"), [(Some("page"), ANN.class_page("staff"))]);
    site
}

/// The next request of Ann's must ask who she is.
#[track_caller]
fn assert_ann_is_forgotten(site: &Scenario) {
    site.converse(ANN.get("/"), [(Some("session"), answer(403, "who?"))]).assert_body("who?");
}

fn purge(target: &str) -> Ask {
    ask("PURGE", target)
}

#[test]
fn a_purge_of_a_sessions_tag_ends_it_and_no_other_session() {
    let site = busy_intranet("");
    site.purge_tag("unrelated");
    site.get(purge("/elsewhere")).assert_status(200);
    site.get(ANN.get("/")).assert_hit();
    site.purge_tag("user-ann");
    assert_ann_is_forgotten(&site);
    site.get(BOB.get("/")).assert_hit();
}

#[test]
fn soft_purges_bans_and_purges_of_the_site_end_sessions_too() {
    for request in [
        purge("/").header("Surrogate-Key", "group-staff").header("Fastly-Soft-Purge", "1"),
        purge("/*"),
        ask("BAN", "/").header("X-Cache-Tags", "^user-an+$"),
    ] {
        let site = busy_intranet("");
        site.get(request).assert_status(200);
        assert_ann_is_forgotten(&site);
    }
}

#[test]
fn a_session_outlasts_the_retiring_of_purges_that_do_not_cover_it() {
    let site = busy_intranet("");
    let pending = site.send(EVE.get("/"));
    let session = site.asked(Some("session"));
    site.purge_tag("user-bob");
    assert!(site.server().shared().cache.sweep(&|| false));
    session.reply(EVE.session());
    site.asked(Some("page")).reply(EVE.class_page("guests"));
    pending.reply();
    wait_until("the purge is retired", || site.report().cache.purges_pending == 0);
    assert_eq!(site.report().cache.sessions, 2);
    site.get(ANN.get("/")).assert_hit();
    site.get(EVE.get("/")).assert_hit();
}

#[test]
fn a_purge_while_the_session_is_asked_for_voids_the_answer() {
    let (site, carl) = (busy_intranet(""), Person { name: "carl", ..ANN });
    let pending = site.send(carl.get("/"));
    let early = site.asked(Some("session"));
    site.purge_tag("user-carl");
    site.server().shared().cache.sweep(&|| false);
    early.reply(carl.session());
    let demoted = Person { class: "guests", ..carl };
    site.asked(Some("session")).reply(demoted.session());
    site.asked(Some("page")).reply(demoted.class_page("guests"));
    pending.reply().assert_body("guests");
}

#[test]
fn a_request_whose_session_keeps_being_purged_is_passed() {
    let site = intranet("");
    let pending = site.send(ANN.get("/"));
    for _ in 0..2 {
        let session = site.asked(Some("session"));
        site.purge_tag("user-ann");
        session.reply(ANN.session());
    }
    site.asked(None).reply(ordinary("ann's"));
    pending.reply().assert_reason("no-session").assert_body("ann's");
}

#[test]
fn a_page_in_flight_does_not_bring_a_purged_session_back_or_reach_its_visitors() {
    let site = busy_intranet("");
    let first = site.send(ANN.get("/new"));
    let fetch = site.asked(Some("page"));
    let waiter = site.send(BOB.get("/new"));
    site.wait_for_waiters(1);
    site.purge_tag("group-staff");
    fetch.reply(ANN.class_page("secret"));
    for _ in 0..2 {
        site.asked(Some("session")).reply(answer(403, "no longer"));
    }
    first.reply().assert_body("no longer");
    waiter.reply().assert_body("no longer");
    assert_ann_is_forgotten(&site);
}

#[test]
fn a_401_or_a_changed_credential_ends_the_session_on_any_route() {
    let post = || ask("POST", "/logout").cookie(&ANN.cookie());
    for (request, share, ending) in [
        (post(), None, answer(302, "").header("Set-Cookie", "sid=; Max-Age=0")),
        (post().cookie("message=bye"), None, answer(200, "").header("Set-Cookie", "sid=another")),
        (ANN.get("/logout"), None, answer(401, "")),
        (ANN.get("/page"), Some("page"), answer(401, "")),
        (ANN.get("/page"), Some("page"), ANN.class_page("").header("Set-Cookie", "sid=; Max-Age=0")),
    ] {
        let site = busy_intranet("route = [{ path = '/logout', cache.bypass = true }]");
        site.converse(post(), [(None, answer(403, "").header("Set-Cookie", "theme=dark"))]);
        site.get(ANN.get("/")).assert_hit();
        site.converse(request, [(share, ending)]);
        assert_ann_is_forgotten(&site);
        site.get(BOB.get("/")).assert_hit();
    }
}

#[test]
fn an_answer_in_flight_does_not_undo_a_logout() {
    let site = busy_intranet("");
    let pending = site.send(ANN.get("/slow"));
    let fetch = site.asked(Some("page"));
    let logout = ask("POST", "/logout").cookie(&ANN.cookie());
    site.converse(logout, [(None, answer(302, "").header("Set-Cookie", "sid=; Max-Age=0"))]);
    fetch.reply(ANN.class_page("slow"));
    pending.reply();
    assert_ann_is_forgotten(&site);
}

#[test]
fn a_session_expires_unless_a_page_renews_it() {
    let site = busy_intranet("");
    site.advance(599);
    site.get(ANN.get("/")).assert_hit();
    site.converse(BOB.get("/other"), [(Some("page"), BOB.class_page(""))]);
    site.advance(1);
    assert_ann_is_forgotten(&site);
    site.get(BOB.get("/")).assert_hit();
}

#[test]
fn an_answer_moves_a_session_into_another_class() {
    let (site, demoted) = (busy_intranet(""), Person { class: "guests", ..ANN });
    site.converse(ANN.get("/other"), [(Some("page"), demoted.class_page("{}"))]).assert_reason("other-class");
    site.converse(ANN.get("/"), [(Some("page"), demoted.class_page("guests"))]).assert_body("guests");
}

#[test]
fn a_session_is_not_kept_under_a_key_that_lacks_one_of_its_credentials() {
    let site = busy_intranet("");
    let by_other_cookie =
        Person { name: "carl", ..ANN }.is(ordinary("carl's")).header("Forecourt-Login", "sso");
    site.converse(get("/").cookie("sid=junk; sso=real"), [(Some("session"), by_other_cookie)]);
    site.converse(get("/").cookie("sid=junk"), [(Some("session"), answer(403, ""))]).assert_status(403);
}

#[test]
fn each_application_of_a_site_has_sessions_of_its_own() {
    let site =
        busy_intranet("route = [{ path = '/wiki/', pool = 'wiki' }]\n[pool.wiki]\nservers = '{origin}'");
    site.converse(ANN.get("/wiki/"), [(Some("session"), ordinary("wiki"))]).assert_body("wiki");
}

#[test]
fn sessions_outlast_a_reload_and_a_logout_counts_while_sharing_is_off() {
    let mut site = busy_intranet("");
    let on = format!("{SHARED}\ncache.min_ttl = '2h'");
    site.reload(Setup::site(&on.replace("'shared'", "'off'")));
    site.converse(ANN.get("/"), [(None, answer(401, ""))]);
    site.reload(Setup::site(&on));
    site.get(BOB.get("/")).assert_hit();
    assert_ann_is_forgotten(&site);
}

#[test]
fn sessions_stay_within_their_share_of_memory() {
    let site = intranet_with(Setup::top("memory = '32MB'").with_site(SHARED));
    let values = format!("long={}", "v".repeat(4000));
    for number in 0..150 {
        let session = ANN.is(ordinary("")).header("Forecourt-Values", &values);
        site.converse(get("/").cookie(&format!("sid={number}")), [(Some("session"), session)]);
    }
    let usage = site.report().cache;
    assert!((10..150).contains(&usage.sessions) && usage.session_bytes < (32 << 20) / 50, "{usage:?}");
}

#[test]
fn nothing_of_a_session_or_its_pages_reaches_the_disk_a_listing_or_the_next_server() {
    let setup = Setup::top("access_log = 'access.log'").with_site(SHARED);
    let mut site = intranet_with(setup);
    site.log_in(&[ANN]);
    let long = [&b"Confidential"[..], &prose(200_000)].concat();
    let copies = [
        ANN.class_page("Confidential {}"),
        ANN.class_file("text/plain", "Confidential"),
        ANN.class_file("text/plain", long),
    ];
    for (number, copy) in copies.into_iter().enumerate() {
        site.converse(ANN.get(&format!("/{number}")), [(Some("page"), copy)]);
        site.wait_for_fetches();
        site.get(ANN.get(&format!("/{number}")).header("Accept-Encoding", "gzip")).assert_hit();
    }
    site.fetch("/public", crate::harness::page("Everybody may read this"));
    let cache = site.server().shared().cache.clone();
    let listed = cache
        .browse(Tier::Memory, (forecourt_cache::Cursor::START, 10), |all| Some(all[0].key().to_string()));
    assert_eq!(listed.unwrap().urls, ["example.test/public"]);
    let bodies = site.folder().join("var/cache/bodies");
    assert_eq!(contents(&bodies), b"");
    site.purge_tag("page");
    cache.sweep(&|| false);
    assert!(cache.recent_purges(0).iter().all(|purge| purge.removed == 1 && purge.urls.is_empty()));
    drop(cache);

    site.stop();
    let written = [contents(site.folder()), site.log().into_bytes()].concat();
    let holds = |text: &str| written.windows(text.len()).any(|part| part == text.as_bytes());
    assert!(holds("Everybody may read this"));
    for secret in ["Confidential", "Dear", "ticket-of", "staff", super::MARKER] {
        assert!(!holds(secret), "{secret}");
    }
    site.restart(setup);
    site.converse(ANN.get("/1"), [(None, ordinary(""))]);
    site.converse(ANN.get("/1"), [(Some("session"), ANN.session()), (Some("page"), ordinary(""))]);
}

/// The bytes of all files under a folder.
fn contents(path: &std::path::Path) -> Vec<u8> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read(path).unwrap_or_default(),
    }
}
