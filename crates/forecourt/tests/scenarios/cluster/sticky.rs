//! A visitor has the same server behind every front.

use std::collections::BTreeSet;

use super::{App, Front, Valkey};
use crate::harness::get;

/// Two fronts list the same three servers in opposite orders. Each server shows an edition of its own.
fn start(sticky: &str) -> (Valkey, [App; 3], [Front; 2]) {
    let (valkey, apps) = (Valkey::start(""), [(); 3].map(|()| App::start()));
    apps.iter().zip(0..).for_each(|(app, edits)| (0..edits).for_each(|_| _ = app.edit()));
    let mut urls = apps.each_ref().map(|app| app.origin().url());
    let fronts = ["a", "b"].map(|name| {
        let mut front = Front::prepare(name, &valkey, &apps[0], "", "cache.bypass = true");
        let alone = format!("servers = '{}'", apps[0].origin().url());
        urls.reverse();
        let together = format!("servers = {urls:?}\nsticky = {sticky}");
        let file = front.folder.read("forecourt.toml").replace(&alone, &together);
        front.folder.configure(file);
        front.resume();
        front
    });
    (valkey, apps, fronts)
}

#[test]
fn by_the_applications_cookie() {
    let (_valkey, _apps, fronts) = start("'__ac'");
    let server_of = |visitor| {
        let ask = |front: &Front| front.get(get("/").cookie(&format!("__ac={visitor}"))).text();
        assert_eq!(ask(&fronts[0]), ask(&fronts[1]));
        ask(&fronts[0])
    };
    assert_eq!((0..60).map(server_of).collect::<BTreeSet<_>>().len(), 3);
}

#[test]
fn by_our_own_cookie_whichever_front_has_set_it() {
    let (_valkey, _apps, [a, b]) = start("{ cookie = 'route', set = true }");
    let mut servers = BTreeSet::new();
    for (first, second) in [(&a, &b), (&b, &a)].repeat(6) {
        let welcome = first.get("/");
        let cookie = welcome.header("Set-Cookie").unwrap().split(';').next().unwrap();
        second.get(get("/").cookie(cookie)).assert_body(welcome.text()).assert_no_header("Set-Cookie");
        servers.insert(welcome.text());
    }
    assert!(servers.len() > 1);
}

#[test]
fn a_cookie_that_one_front_saw_being_set_is_personal_on_the_other() {
    let (_valkey, _app, [a, b]) = super::start(["", ""]);
    b.store(&["/"]);
    let logged_in = || b.get(crate::harness::get("/").cookie("session=ann"));
    logged_in().assert_hit();
    a.get(crate::harness::get("/login").header("Announce", "Set-Cookie: session=ann"));
    crate::harness::wait_until("b has learned it", || logged_in().cache_status().contains("origin-cookie"));
    b.get("/").assert_hit();
}
