//! A pass from one front's challenge is good on the others.

use super::{App, Front, Valkey};
use crate::challenge::{open, pass_in};
use crate::harness::{Origin, ask, get, wait_until};

#[test]
fn a_pass_is_good_on_every_front_without_a_secret_file() {
    let (valkey, app, stuck) = (Valkey::start(""), App::start(), Origin::start());
    let [a, b] = ["a", "b"].map(|name| {
        let mut front = Front::prepare(name, &valkey, &app, "", "challenge = true\ncache.bypass = true");
        let origin = if name == "a" { &stuck } else { app.origin() };
        let pool = format!("servers = '{}'\nmax_active = 1\nqueue.size = 0", origin.url());
        let file = front.folder.read("forecourt.toml");
        front.folder.configure(file.replace(&format!("servers = '{}'", app.origin().url()), &pool));
        front.resume();
        front.wait_until_in_step();
        front
    });
    let _held = (a.keeper().send(ask("POST", "/slow")), stuck.next());
    let mut pages = (0..).map(|number| open(&format!("/{number}")));
    wait_until("b knows a pass from a", || {
        let reply = a.get(pages.next().unwrap());
        reply.head.status.0 == 302 && {
            b.get(get("/").cookie(&pass_in(&reply)));
            b.folder.status()["pools"][0]["demand"]["classes"][3]["requests"] != 0
        }
    });
}
