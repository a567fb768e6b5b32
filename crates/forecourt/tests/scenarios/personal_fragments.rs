//! Pages for logged-in visitors: shells, fragments of their own, and who may see which.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::fragments::{ESI, include, serve};
use crate::harness::{Answer, Ask, Scenario, Setup, answer, ask, get, page};

const SHELL: &str = "cache.esi = true\n[[site.route]]\npath = '/news/'\ncache.shell = true";
const PER_VISITOR: &str = "[[site.route]]\npath = '/me'\ncache = { per_visitor = 'session', ttl = '1m' }";

fn by(name: &str, target: &str) -> Ask {
    get(target).cookie(&format!("session={name}"))
}

fn private(body: impl AsRef<[u8]>) -> Answer {
    page(body).cache_control("private")
}

#[test]
fn fragments_of_the_same_site_know_the_visitor_and_those_of_another_do_not() {
    let other = "[[site]]\nhosts = 'other.test'\npool = 'app'";
    let site = Scenario::start(&format!("{ESI}\n{other}"));
    let pending = site.send(by("ann", "/").header("Authorization", "Bearer ann"));
    let template = page(include("/me") + &include("http://other.test/theirs"));
    site.origin.next().reply(template.cache_control("public, max-age=60"));
    for exchange in [site.origin.next(), site.origin.next()] {
        let credentials = ["Cookie", "Authorization"].map(|name| exchange.header(name));
        if exchange.request.target == "/me" {
            assert_eq!(credentials, [Some("session=ann"), Some("Bearer ann")]);
            exchange.reply(private("Ann ").header("Set-Cookie", "a=1"));
        } else {
            assert_eq!((exchange.header("Host"), credentials), (Some("other.test"), [None; 2]));
            exchange.reply(page("theirs"));
        }
    }
    let reply = pending.reply();
    reply.assert_body("Ann theirs").assert_header("Cache-Control", "private, no-cache");
    reply.assert_no_header("Set-Cookie");
    site.fetch("/", private("Nobody ")).assert_body("Nobody theirs");
}

#[test]
fn a_sites_own_headers_do_not_make_a_personal_page_public() {
    let site =
        Scenario::start(&format!("{ESI}\nresponse_headers = {{ Cache-Control = 'public, max-age=600' }}"));
    let pending = site.send("/");
    serve(&site, [("/", page(include("/me"))), ("/me", private("Ann"))]);
    let reply = pending.reply();
    let said = reply.header("Cache-Control").unwrap();
    assert!(said.contains("private") && !said.contains("public"), "{said}");
}

#[test]
fn a_shell_is_fetched_without_credentials_and_then_only_fragments_reach_the_application() {
    let site = Scenario::start(SHELL);
    let pending = site.send(by("ann", "/news/").header("Authorization", "Bearer ann"));
    let shell = site.origin.expect("GET /news/");
    assert_eq!(["Cookie", "Authorization"].map(|name| shell.header(name)), [None; 2]);
    shell.reply(page(format!("News for {}", include("/me"))));
    let own = site.origin.expect("GET /me");
    assert_eq!(own.header("Cookie"), Some("session=ann"));
    own.reply(private("Ann"));
    pending.reply().assert_body("News for Ann").assert_header("Cache-Control", "private, no-cache");

    let pending = site.send(by("bob", "/news/"));
    site.origin.expect("GET /me").reply(private("Bob"));
    pending.reply().assert_hit().assert_body("News for Bob");
}

#[test]
fn the_visitors_own_request_goes_through_if_a_stranger_gets_no_200() {
    let site = Scenario::start(SHELL);
    for status in [302, 401, 404, 500] {
        let target = format!("/news/{status}");
        let pending = site.send(by("ann", &target));
        site.origin.next().reply(answer(status, "not for you").header("Set-Cookie", "session=new"));
        let own = site.origin.expect(&format!("GET {target}"));
        assert_eq!(own.header("Cookie"), Some("session=ann"));
        own.reply(private("a draft"));
        pending.reply().assert_status(200).assert_body("a draft").assert_no_header("Set-Cookie");
    }
    let pending = site.send(ask("POST", "/news/").cookie("session=ann").body("a=1"));
    let write = site.origin.expect("POST /news/");
    assert_eq!(write.header("Cookie"), Some("session=ann"));
    write.reply(private("saved"));
    pending.reply().assert_body("saved");
}

#[test]
fn a_shells_cookie_does_not_replace_the_visitors_session() {
    let site = Scenario::start(SHELL);
    let reply = site.fetch(by("ann", "/news/"), page("News").header("Set-Cookie", "session=stranger"));
    reply.assert_body("News").assert_no_header("Set-Cookie");
}

#[test]
fn a_shared_fragment_is_rendered_once_for_all_who_are_logged_in() {
    let site =
        Scenario::start(&format!("{ESI}\n[[site.route]]\npath = '/tile'\ncache.shared_fragment = true"));
    let pending = site.send(by("ann", "/"));
    site.origin.next().reply(private(format!("Ann: {}", include("/tile"))));
    let tile = site.origin.expect("GET /tile");
    assert_eq!(tile.header("Cookie"), None);
    tile.reply(page("a tile"));
    pending.reply().assert_body("Ann: a tile");
    site.fetch(by("bob", "/"), private(format!("Bob: {}", include("/tile")))).assert_body("Bob: a tile");
}

#[test]
fn a_fragment_is_kept_for_each_visitor_and_never_for_one_without_the_cookie() {
    let site = Scenario::start(&format!("{SHELL}\n{PER_VISITOR}"));
    let pending = site.send(get("/news/").cookie("other=1; session=ann"));
    site.origin.next().reply(page(include("/me")));
    let own = site.origin.expect("GET /me");
    assert_eq!(own.header("Cookie"), Some("session=ann"), "what is not in the key must not shape the copy");
    own.reply(private("Ann"));
    pending.reply().assert_body("Ann");
    site.fetch(by("bob", "/news/"), private("Bob")).assert_body("Bob");
    for (name, text) in [("ann", "Ann"), ("bob", "Bob")] {
        site.get(by(name, "/news/")).assert_body(text).assert_header("Cache-Control", "private, no-cache");
        assert!(site.get(by(name, "/me")).assert_hit().header("Cache-Control").unwrap().contains("private"));
    }

    for unknown in [get("/me"), by("", "/me"), by("\"\"", "/me"), get("/me").cookie("other=ann")] {
        for text in ["one", "two"] {
            site.fetch(unknown.clone(), page(text)).assert_reason("unknown-visitor").assert_body(text);
        }
    }
    site.fetch(by("ann", "/me").header("Authorization", "Bearer cy"), page("Cy")).assert_body("Cy");
    site.fetch(get("/me").cookie("session=ann; session=cy"), page("Cy")).assert_body("Cy");

    site.get(ask("PURGE", "/me")).assert_status(200);
    for name in ["ann", "bob"] {
        site.fetch(by(name, "/news/"), private("again")).assert_body("again");
    }
}

#[test]
fn a_visitors_own_copy_is_not_written_to_disk() {
    let setup = Setup::site(PER_VISITOR);
    let mut site = Scenario::with(setup);
    site.fetch(by("ann", "/me"), private("Ann"));
    site.fetch("/public", page("for all"));
    site.get(by("ann", "/me")).assert_hit();
    site.restart(setup);
    site.get("/public").assert_hit();
    site.fetch(by("ann", "/me"), private("Anew")).assert_body("Anew");
}

#[test]
fn two_users_hammering_one_page_never_see_each_others_fragment() {
    let site = Scenario::start(&format!("{SHELL}\n{PER_VISITOR}"));
    let is_over = AtomicBool::new(false);
    let application = || {
        while !is_over.load(Ordering::Relaxed) {
            let Some(exchange) = site.origin.try_next() else {
                std::thread::sleep(std::time::Duration::from_micros(200));
                continue;
            };
            let name = exchange.header("Cookie").unwrap_or("nobody").to_owned();
            let response = match exchange.request.target.as_str() {
                "/news/" => page(format!("{}|{}", include("/me"), include("/basket"))),
                "/me" => private(name),
                _ => answer(200, name),
            };
            exchange.reply(response);
        }
    };
    let user = |name: &str| {
        for round in 0..60 {
            site.get(by(name, "/news/")).assert_body(format!("session={name}|session={name}"));
            if round % 7 == 0 {
                site.get(ask("PURGE", ["/me", "/news/"][round % 2]));
            }
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(application);
        let outcomes =
            ["ann", "bob", "ann", "bob"].map(|name| scope.spawn(move || user(name))).map(|user| user.join());
        is_over.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
}

#[test]
fn a_write_removes_the_writers_own_copy_and_nobody_elses() {
    let site = Scenario::start(PER_VISITOR);
    let see_other = || answer(303, "").header("Location", "/me");
    for (target, response) in [("/me", answer(204, "")), ("/settings", see_other())] {
        site.get(ask("PURGE", "/me")).assert_status(200);
        ["ann", "bob"].into_iter().for_each(|name| _ = site.fetch(by(name, "/me"), private("old")));
        site.fetch(ask("POST", target).cookie("other=1; session=ann").body("a=1"), response);
        site.get(by("bob", "/me")).assert_hit();
        site.fetch(by("ann", "/me"), private("new")).assert_body("new");
    }
}

#[test]
fn a_fragment_that_varies_by_visitor_or_must_not_be_stored_makes_its_page_private() {
    let site = Scenario::start(&format!("{ESI}\nviews_api = {{ path = '/views', open = true }}"));
    let varying = [("Cookie", "session=ann"), ("X-User", "ann")];
    for (name, value) in varying {
        let (target, part) = (format!("/{name}"), format!("/{name}/me"));
        let request = get(&target).header(name, value);
        let pending = site.send(request.clone());
        serve(&site, [(&target, page(include(&part))), (&part, page("Ann").header("Vary", name))]);
        pending.reply().assert_body("Ann");
        site.get(request).assert_hit().assert_body("Ann").assert_header("Cache-Control", "private, no-cache");
    }
    site.fetch("/counts", page(include("/views"))).assert_header("Cache-Control", "private, no-cache");
}
