//! What an operator is told: by `explain`, and by the doctor.

use std::time::Duration;

use forecourt_admin::diagnose;
use serde_json::Value;

use super::{ANN, BOB, MARKER, SHARED, ordinary};
use crate::harness::{Answer, Folder, HOST, Origin, Scenario, Setup, answer, ok, page};

#[test]
fn explain_tells_a_visitors_class_and_why_a_view_is_personal_but_nothing_of_theirs() {
    let origin = Origin::start();
    let site = format!("{SHARED}\nroute = [{{ path = '/a.css', cache.anonymous_first = true }}]");
    let folder = Folder::with(Setup::site(&site), &origin);
    let server = folder.serve("run");
    let explain = |target: &str, answers: &[Answer]| -> Value {
        let command =
            folder.spawn(&format!("explain --json http://{HOST}{target} -H Cookie:{}", ANN.cookie()));
        answers.iter().for_each(|answer| origin.next().reply(answer.clone()));
        let told = command.wait().assert_exit(0).json();
        for secret in ["ticket-of", "Dear", MARKER, "carl", "Forecourt-Session", "Forecourt-Except"] {
            assert!(!told.to_string().contains(secret), "{told:#}");
        }
        told
    };
    let visit = |target: &str, answers: &[Answer]| {
        std::thread::scope(|scope| {
            scope.spawn(|| answers.iter().for_each(|answer| origin.next().reply(answer.clone())));
            server.get(ANN.get(target))
        })
    };
    assert!(explain("/", &[]).to_string().contains("has not named its credentials"));
    visit("/", &[ordinary("")]);

    let shared = ANN.class_page("{}").header("ETag", MARKER).header("Forecourt-Except", "carl");
    let told = explain("/", &[ANN.session(), shared.clone()]);
    assert_eq!([&told["class"], &told["outcome"]], ["staff", "miss"]);
    assert!(told.to_string().contains("all staff"));
    visit("/", &[ANN.session(), shared]).assert_reason("not-cached");
    assert_eq!(explain("/", &[])["outcome"], "hit");

    let personal = ANN.is(answer(204, "").cache_control("max-age=60")).header("Forecourt-Audience", "class");
    let personal =
        personal.header("Forecourt-Except", "*").header("Forecourt-Personal", "it%20lists%20by%20creator");
    let told = explain("/mine", &[personal.clone(), ordinary("")]);
    assert_eq!([&told["personal"], &told["reason"]], ["it lists by creator", "personal-view"]);
    visit("/mine", &[personal, ANN.own_page("{}")]);
    let told = explain("/mine", &[]);
    assert_eq!([&told["personal"], &told["outcome"]], ["it lists by creator", "hit"]);

    let unusable = ANN.class_page("{}").header("Location", MARKER);
    assert_eq!(explain("/redirect", &[unusable])["reason"], "markers");
    visit("/a.css", &[ok("").header("Forecourt-Audience", "everybody")]);
    assert_eq!(explain("/a.css", &[])["outcome"], "hit");
}

#[test]
fn the_doctor_suggests_sharing_once_logged_in_visitors_cost_most() {
    let usual = "cache.bypass_cookies = 'sid'";
    let mut site = Scenario::start(usual);
    let render = |site: &Scenario, request, answer: Answer, millis| {
        let pending = site.send(request);
        let exchange = site.origin.next();
        site.clock.advance(Duration::from_millis(millis));
        exchange.reply(answer);
        pending.reply();
    };
    let finding = |site: &Scenario| {
        diagnose(site.server().shared()).findings.into_iter().find(|finding| finding.kind == "logged-in")
    };
    render(&site, "/public".into(), page("slow"), 3000);
    (0..25).for_each(|_| render(&site, ANN.get("/secret-plans"), ordinary(""), 100));
    assert!(finding(&site).is_none());
    (0..25).for_each(|_| render(&site, BOB.get("/secret-plans"), ordinary(""), 100));
    let found = finding(&site).unwrap();
    assert!(!format!("{found:?}").contains("secret-plans"));

    site.reload(Setup::site(&format!("{usual}\n{}", found.toml.unwrap())));
    site.converse(ANN.get("/"), [(None, ordinary(""))]);
    site.converse(ANN.get("/"), [(Some("session"), ANN.session()), (Some("page"), ANN.class_page(""))]);
    site.get(ANN.get("/")).assert_hit();
    assert!(finding(&site).is_none());
}
