//! Renewal information (ARI). Debian's Pebble is too old to give any, so a scripted directory stands in front of it:
//! that answers for renewal information itself, and names Pebble's URLs for everything else.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use forecourt_wire::Timestamp;
use parking_lot::Mutex;
use rustls::{ServerConnection, StreamOwned};
use serde_json::json;

use crate::acme::{ROOT, orders, start};
use crate::pebble::Pebble;
use crate::scene::{DAY, MINUTE, Scene, let_upkeep_look};

#[derive(Default)]
struct Adviser {
    /// The body of the answer about every certificate.
    answer: String,
    /// The IDs of the certificates that were asked about.
    asked: Vec<String>,
}

impl Adviser {
    fn advise(&mut self, start: Timestamp) {
        let window = json!({ "start": start.to_iso_date(), "end": (start + MINUTE).to_iso_date() });
        self.answer = json!({ "suggestedWindow": window }).to_string();
    }
}

/// Makes the scene use the scripted directory, which wants to be asked again every hour.
fn start_adviser(scene: &mut Scene, pebble: &Pebble) -> Arc<Mutex<Adviser>> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own = format!("https://{}", listener.local_addr().unwrap());
    let at_pebble = |path: &str| pebble.directory.replace("/dir", path);
    let directory = json!({
        "newNonce": at_pebble("/nonce-plz"), "newAccount": at_pebble("/sign-me-up"), "newOrder": at_pebble("/order-plz"),
        "renewalInfo": format!("{own}/info"),
    });
    let roots = [&pebble.ca, &scene.path("root.pem")].map(|path| std::fs::read_to_string(path).unwrap());
    (scene.acme.directory, scene.acme.ca) =
        (format!("{own}/dir"), Some(scene.write("roots.pem", roots.concat())));
    let config = scene.open(&[(&["*"], scene.pair("ca", &["127.0.0.1"]).0)]).tcp_config();
    let adviser = Arc::<Mutex<Adviser>>::default();
    let script = adviser.clone();
    std::thread::spawn(move || {
        for socket in listener.incoming() {
            let mut stream =
                StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket.unwrap());
            let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let body = match head.split(' ').nth(1).and_then(|path| path.strip_prefix("/info/")) {
                Some(id) => {
                    let mut script = script.lock();
                    script.asked.push(id.into());
                    script.answer.clone()
                }
                None => directory.to_string(),
            };
            let _ = write!(
                stream,
                "HTTP/1.1 200 OK\r\nRetry-After: 3600\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
        }
    });
    adviser
}

#[test]
fn a_certificate_is_renewed_early_when_the_authority_says_so_but_not_over_and_over() {
    let (mut scene, front, pebble) = start();
    let adviser = start_adviser(&mut scene, &pebble);
    adviser.lock().advise(scene.clock.now() + DAY * 1000);
    let (certificates, _upkeep) = front.serve(&scene, &["a.test"]);
    scene.wait_until(|| scene.logged("the authority advises renewing a.test at") == 1);
    let first = scene.served(&certificates, ROOT, "a.test");

    adviser.lock().advise(Timestamp(0));
    scene.clock.advance(MINUTE * 59);
    let_upkeep_look();
    assert_eq!((orders(&pebble), adviser.lock().asked.len()), (1, 1), "it obeys `Retry-After`");

    scene.clock.advance(MINUTE);
    scene.wait_until(|| scene.logged("advises renewing a.test at 1970") == 2);
    assert_ne!(scene.served(&certificates, ROOT, "a.test"), first);
    let_upkeep_look();
    assert_eq!((scene.logged("obtained a certificate"), scene.logged("warning")), (2, 0));
    let asked = adviser.lock().asked.clone();
    assert!(asked[0] == asked[1] && asked[1] != asked[2], "{asked:?}");
}

#[test]
fn an_answer_that_makes_no_sense_is_logged_and_leaves_the_usual_schedule() {
    let (mut scene, front, pebble) = start();
    start_adviser(&mut scene, &pebble).lock().answer = "<html>".into();
    let (certificates, _upkeep) = front.serve(&scene, &["a.test"]);
    scene.wait_until(|| scene.logged("no renewal information for a.test") == 1);
    assert_eq!(certificates.status()[0].error, None);
    scene.clock.advance(DAY * 1220);
    scene.wait_until(|| scene.logged("obtained a certificate") == 2);
}
