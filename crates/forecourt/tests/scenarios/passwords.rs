//! `auth`, and what a guard on a folder covers.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::{Ask, Scenario, Setup, get, ok};

/// Made by Apache's `htpasswd`, with `-B`, `-m`, `-s` and `-m`.
const USERS: &str = "# Staff\r\n\
    ann:$2y$05$1a3YKrwrq/4B/KR//PAJBOfJ/P7EW7Nh3Yd1zOPTYf61wLghfTap2\r\n\
    \r\n\
    bob:$apr1$B01LQRaT$2miVi.7LNdi3gcQroRS9q.:a comment\r\n\
    cy:{SHA}W8r/fyL/UzygmbNAjq2HbA67qac=\r\n\
    #eve:{SHA}W8r/fyL/UzygmbNAjq2HbA67qac=\r\n\
    dora:$apr1$Uq7esgaU$xsOFjd7fl8fftzCbio4rE1";
const STAFF: &str =
    "[[site.route]]\npath = '/staff/'\nauth = { htpasswd = 'users', realm = 'The \"A\" team' }";

fn signed_in(target: &str, credentials: &str) -> Ask {
    get(target).header("Authorization", &format!("Basic {}", BASE64_STANDARD.encode(credentials)))
}

fn as_ann(target: &str) -> Ask {
    signed_in(target, "ann:open sesame")
}

fn with_staff_folder(more: &str) -> Scenario {
    let files = [("users", USERS), ("public/staff/index.html", "list"), ("public/staffroom.txt", "open")];
    Scenario::without_pool(&format!("root = 'public'\n{STAFF}\n{more}"), &files)
}

#[test]
fn every_kind_of_hash_lets_in_its_password_and_no_other() {
    let site = with_staff_folder("");
    for right in [
        "ann:open sesame",
        "bob:open sesame",
        "cy:open sesame",
        "dora:p\u{e4}ssw\u{f6}rd: and a long one too",
    ] {
        site.get(signed_in("/staff/", right)).assert_body("list").assert_header("Cache-Control", "private");
        site.get(signed_in("/staff/", &format!("{right}!"))).assert_status(401);
    }
    for wrong in ["ann:", "bob:", "ann", ":", "Ann:open sesame", "eve:open sesame", "#eve:open sesame"] {
        site.get(signed_in("/staff/", wrong)).assert_status(401);
    }
    for header in ["Basic", "Basic !!!", "Bearer YW5uOm9wZW4gc2VzYW1l"] {
        site.get(get("/staff/").header("Authorization", header)).assert_status(401);
    }
    site.get("/staff/")
        .assert_reason("password-needed")
        .assert_header("WWW-Authenticate", r#"Basic realm="The \"A\" team", charset="UTF-8""#);
}

#[test]
fn a_change_to_the_password_file_takes_effect_within_a_second() {
    let site = with_staff_folder("");
    site.get(as_ann("/staff/")).assert_status(200);
    site.write("users", USERS.replace("ann:", "anna:"));
    site.advance(1);
    site.get(as_ann("/staff/")).assert_status(401);
    site.get(signed_in("/staff/", "anna:open sesame")).assert_status(200);
    site.write("users", "");
    site.advance(1);
    site.get(signed_in("/staff/", "anna:open sesame")).assert_status(401);
    site.wait_for_log("has no users");
    std::fs::remove_file(site.folder().join("users")).unwrap();
    site.advance(1);
    site.get(signed_in("/staff/", "anna:open sesame")).assert_status(401);
    site.wait_for_log("cannot read the password file");
}

#[test]
fn a_guard_on_a_folder_covers_every_spelling_link_and_rewrite() {
    let site = with_staff_folder("[[site.route]]\npath = '/team'\nrewrite = '/staff/'");
    site.link("public/people", "staff");
    site.link("public/list.html", "staff/index.html");
    let spellings =
        ["/staff/index.html", "//staff/", "/%73taff/", "/x/../staff/", "/staff%2Findex.html", "/./staff/."];
    for target in spellings.into_iter().chain(["/people/", "/list.html", "/team"]) {
        site.get(as_ann(target)).assert_body("list").assert_header("Cache-Control", "private");
        site.get(target).assert_status(401);
    }
    site.get("/staff").assert_status(401);
    site.get("/staff/absent").assert_status(401);
    site.get("/staffroom.txt").assert_body("open");
}

#[test]
fn a_guard_on_a_file_covers_its_precompressed_siblings() {
    let site = with_staff_folder("[[site.route]]\nextensions = 'json'\nauth = 'users'");
    site.write("public/pay.json.gz", "packed");
    site.get(as_ann("/pay.json.gz")).assert_body("packed");
    site.get("/pay.json.gz").assert_status(401);
}

#[test]
fn a_guard_covers_what_an_origin_may_take_a_path_for() {
    let by_pattern = "[[site.route]]\npattern = '^/reports/.*\\.pdf$'\nauth = 'users'";
    let site = Scenario::with_files(&format!("{STAFF}\n{by_pattern}"), &[("users", USERS)]);
    for target in
        ["/staff/../x", "/a%2Fb/../staff/x", "/./staff//../x", "/a/../staff/%2e%2e", "/reports/a%0Ab.pdf"]
    {
        site.get(target).assert_status(401);
    }
}

#[test]
fn a_guard_covers_copies_that_were_cached_before_it_and_behind_it() {
    let mut site = Scenario::start("");
    site.fetch("/staff/a", ok("list").cache_control("public, max-age=60, s-maxage=60"));
    site.wait_for_fetches();
    site.restart(Setup::site(STAFF).with_files(&[("users", USERS)]));
    site.get("/staff/a").assert_status(401);
    site.get(as_ann("/staff/a")).assert_hit().assert_header("Cache-Control", "private, max-age=60");
    site.get("/staff/a").assert_status(401);
}

#[test]
fn one_users_page_is_not_stored_for_another() {
    let site = Scenario::with_files(STAFF, &[("users", USERS)]);
    site.fetch(as_ann("/staff/me"), ok("ann")).assert_reason("authorization");
    site.fetch(signed_in("/staff/me", "bob:open sesame"), ok("bob")).assert_body("bob");
}

#[test]
fn a_password_that_is_kept_back_lets_all_users_share_the_cache() {
    let site = Scenario::with_files("auth = { htpasswd = 'users', forward = false }", &[("users", USERS)]);
    let (pending, exchange) = (site.send(as_ann("/")), site.origin.next());
    assert_eq!(exchange.header("Authorization"), None);
    exchange.reply(ok("staging").header("CDN-Cache-Control", "max-age=60"));
    pending
        .reply()
        .assert_header("Cache-Control", "private, max-age=60")
        .assert_no_header("CDN-Cache-Control");
    site.get(signed_in("/", "bob:open sesame")).assert_hit().assert_body("staging");
    site.get("/").assert_status(401);
}

#[test]
fn passwords_are_guessed_no_faster_than_the_rate_under_any_name() {
    let settings = "root = 'public'\nauth = 'users'\n[[site.route]]\npath = '/index.html'\nrate = '2/h'";
    let site = Scenario::without_pool(settings, &[("users", USERS), ("public/index.html", "home")]);
    let guesses = [(); 3].map(|()| site.get(signed_in("/", "ann:guess")).head.status.0);
    assert_eq!(guesses, [401, 401, 429]);
}

#[test]
fn sha_crypt_hashes_let_in_their_passwords_and_no_others() {
    // Made by `openssl passwd`, with `-5` and `-6`.
    let users = "a:$5$saltsalt$yrhPKxCqiWcCE9h0g86j6Ugz7SDFdFm.BjU.d8RaQnC\n\
        b:$6$saltsalt$e/5XKibXPLqVcfjpD.ouauaJrAOL5V0uo80Lt7n7EbRdRiCx3HbQ90yjOHr.G0T.mx79PEMRy8nmtr0qSYhQp1\n\
        c:$5$rounds=1200$sixteen.letters.$5Vz.ElcDAahRkOn61LnOWzf/bylTy0WOQEdvTpWu3g0\n\
        d:$6$rounds=1200$sixteen.letters.$Dn/V9kRn4hhtbml2TFAO3ZG6Ric0zRKe6iNRFNmdawnCnV0iEThqBoM0CX7En1lieo/p2pfQmiZgX29hrlaj..";
    let site = Scenario::without_pool("respond = 'in'\nauth = 'users'", &[("users", users)]);
    let long = "p\u{e4}ssw\u{f6}rd: and one that is longer than the sixty-four bytes of a digest, too";
    for (name, password) in [("a", "open sesame"), ("b", "open sesame"), ("c", long), ("d", long)] {
        site.get(signed_in("/", &format!("{name}:{password}"))).assert_body("in");
        site.get(signed_in("/", &format!("{name}:{password}!"))).assert_status(401);
        site.get(signed_in("/", &format!("{name}:"))).assert_status(401);
    }
}
