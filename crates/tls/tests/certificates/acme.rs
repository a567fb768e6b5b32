//! Issuing and renewing, against Pebble.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use forecourt_tls::{CertSource, Certificates};
use parking_lot::Mutex;
use rustls::ServerConnection;

use crate::pebble::Pebble;
use crate::scene::{DAY, MINUTE, Scene, Upkeep, has_p256_key, let_upkeep_look};

pub const ROOT: &str = "pebble.pem";
/// Two thirds of Pebble's five years are 1,217 days.
const NEARLY_DUE: u32 = 1210;

/// The two listeners that a server would have.
#[derive(Default)]
pub struct Front {
    certificates: Mutex<Option<Arc<Certificates>>>,
}

impl Front {
    fn listen(self: &Arc<Self>, answer: fn(Arc<Certificates>, TcpStream)) -> u16 {
        let (front, listener) = (self.clone(), TcpListener::bind("127.0.0.1:0").unwrap());
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for socket in listener.incoming() {
                let certificates = front.certificates.lock().clone().unwrap();
                answer(certificates, socket.unwrap());
            }
        });
        port
    }

    fn http(certificates: Arc<Certificates>, mut socket: TcpStream) {
        let lines = BufReader::new(&socket).lines().map_while(Result::ok);
        let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
        let token = head.split(' ').nth(1).and_then(|path| path.strip_prefix("/.well-known/acme-challenge/"));
        let is_reachable = !head.contains("elsewhere.test");
        let _ = match token.and_then(|token| certificates.http_challenge(token)).filter(|_| is_reachable) {
            Some(answer) => write!(socket, "HTTP/1.0 200 OK\r\n\r\n{answer}"),
            None => write!(socket, "HTTP/1.0 404 Not Found\r\n\r\n"),
        };
    }

    fn tls(certificates: Arc<Certificates>, mut socket: TcpStream) {
        let _ = ServerConnection::new(certificates.tcp_config()).unwrap().complete_io(&mut socket);
    }

    pub fn serve(&self, scene: &Scene, hosts: &[&str]) -> (Arc<Certificates>, Upkeep) {
        let certificates = scene.open(&[(hosts, CertSource::Automatic)]);
        *self.certificates.lock() = Some(certificates.clone());
        let upkeep = scene.maintain(&certificates);
        (certificates, upkeep)
    }
}

pub fn start() -> (Scene, Arc<Front>, Pebble) {
    let (mut scene, front) = (Scene::new(), Arc::<Front>::default());
    let pebble = Pebble::start(front.listen(Front::http), front.listen(Front::tls));
    (scene.acme.directory, scene.acme.ca) = (pebble.directory.clone(), Some(pebble.ca.clone()));
    scene.write(ROOT, pebble.root());
    (scene, front, pebble)
}

pub fn orders(pebble: &Pebble) -> usize {
    pebble.log().matches("Added order").count()
}

#[test]
fn a_certificate_is_issued_over_http_kept_and_renewed() {
    let (mut scene, front, pebble) = start();
    let (certificates, upkeep) = front.serve(&scene, &["a.test"]);
    scene.wait_until(|| certificates.is_trusted_for("a.test"));
    let first = scene.served(&certificates, ROOT, "a.test");
    assert!(has_p256_key(&first));
    assert!(pebble.log().contains("Attempting to validate w/ HTTP"));
    drop(upkeep);

    scene.acme.email = Some("owner@a.test".into());
    scene.clock.advance(DAY * NEARLY_DUE);
    let (certificates, _upkeep) = front.serve(&scene, &["a.test"]);
    assert_eq!(scene.served(&certificates, ROOT, "a.test"), first);
    let_upkeep_look();
    assert_eq!(orders(&pebble), 1);

    scene.clock.advance(DAY * 10);
    scene.wait_until(|| scene.served(&certificates, ROOT, "a.test") != first);
    let_upkeep_look();
    assert_eq!((orders(&pebble), scene.logged("registered"), scene.logged("warning")), (2, 1, 0));
}

#[test]
fn without_a_plain_listener_the_proof_is_a_handshake() {
    let (mut scene, front, pebble) = start();
    scene.acme.http_challenge = false;
    let (certificates, _upkeep) = front.serve(&scene, &["a.test"]);
    scene.wait_until(|| certificates.is_trusted_for("a.test"));
    scene.served(&certificates, ROOT, "a.test");
    assert!(!pebble.log().contains("Attempting to validate w/ HTTP"));
}

#[test]
fn a_failing_name_blocks_no_other_and_tries_the_other_challenge() {
    let (scene, front, pebble) = start();
    let (certificates, _upkeep) = front.serve(&scene, &["elsewhere.test", "a.test"]);
    scene.wait_until(|| certificates.is_trusted_for("a.test"));
    let error = certificates.status()[0].error.clone().unwrap();
    assert!(error.contains("404") && error.contains("next attempt at"), "{error}");
    scene.served(&certificates, "state/local-ca.pem", "elsewhere.test");

    scene.clock.advance(MINUTE * 3);
    scene.wait_until(|| certificates.is_trusted_for("elsewhere.test"));
    scene.wait_until(|| certificates.status()[0].error.is_none());
    assert_eq!(orders(&pebble), 3);
}

#[test]
fn the_old_certificate_is_served_through_an_outage_and_a_forgotten_account() {
    let (scene, front, mut pebble) = start();
    let (certificates, _upkeep) = front.serve(&scene, &["a.test"]);
    scene.wait_until(|| certificates.is_trusted_for("a.test"));
    let first = scene.served(&certificates, ROOT, "a.test");

    pebble.stop();
    let failures = || scene.logged("Connection refused");
    scene.clock.advance(DAY * (NEARLY_DUE + 10));
    scene.wait_until(|| failures() == 1);
    scene.clock.advance(MINUTE * 3);
    scene.wait_until(|| failures() == 2);
    scene.clock.advance(MINUTE * 3);
    let_upkeep_look();
    assert_eq!(failures(), 2, "the second wait is longer");
    assert_eq!(scene.served(&certificates, ROOT, "a.test"), first);

    pebble.restart();
    scene.write(ROOT, pebble.root());
    scene.clock.advance(MINUTE * 3);
    scene.wait_until(|| scene.logged("obtained a certificate") == 2);
    scene.served(&certificates, ROOT, "a.test");
    assert_eq!(scene.logged("the authority has dropped this account; set aside"), 1);
}
