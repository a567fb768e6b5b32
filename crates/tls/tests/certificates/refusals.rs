//! An authority that refuses or stalls, which Pebble cannot be made to do.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use forecourt_tls::CertSource;
use rustls::{ServerConnection, StreamOwned};

use crate::scene::{DAY, MINUTE, Scene, let_upkeep_look};

/// Sends `answer` to every request and keeps the connection open. Gives the count of requests.
fn start_authority(scene: &mut Scene, answer: &'static str) -> Arc<AtomicUsize> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    scene.acme.directory = format!("https://{}/dir", listener.local_addr().unwrap());
    scene.acme.ca = Some(scene.path("root.pem"));
    let config = scene.open(&[(&["*"], scene.pair("ca", &["127.0.0.1"]).0)]).tcp_config();
    let requests = Arc::new(AtomicUsize::new(0));
    let count = requests.clone();
    std::thread::spawn(move || {
        let mut open = Vec::new();
        for socket in listener.incoming() {
            let mut stream =
                StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket.unwrap());
            BufReader::new(&mut stream).lines().find(|line| line.as_ref().map_or(true, String::is_empty));
            count.fetch_add(1, SeqCst);
            let _ = stream.write_all(answer.as_bytes());
            open.push(stream);
        }
    });
    requests
}

#[test]
fn a_rate_limit_holds_for_all_names_and_across_a_restart() {
    let mut scene = Scene::new();
    let answer = "HTTP/1.1 429 Too Many Requests\r\nRetry-After: 172800\r\nContent-Length: 0\r\n\r\n";
    let requests = start_authority(&mut scene, answer);
    let sites = [(&["a.test", "b.test"][..], CertSource::Automatic)];
    let upkeep = scene.maintain(&scene.open(&sites));
    scene.wait_until(|| scene.logged("the answer was 429 Too Many Requests; next attempt at") == 1);
    drop(upkeep);

    scene.clock.advance(DAY);
    let certificates = scene.open(&sites);
    let _upkeep = scene.maintain(&certificates);
    let_upkeep_look();
    assert_eq!(requests.load(SeqCst), 1);
    assert!(certificates.status().iter().all(|status| status.error.as_ref().unwrap().contains("429")));
    scene.clock.advance(DAY + MINUTE);
    scene.wait_until(|| requests.load(SeqCst) == 2);
}

#[test]
fn a_crash_during_an_order_counts_as_a_failure() {
    let mut scene = Scene::new();
    let requests = start_authority(&mut scene, "");
    let sites = [(&["a.test"][..], CertSource::Automatic)];
    let upkeep = scene.maintain(&scene.open(&sites));
    scene.wait_until(|| requests.load(SeqCst) == 1);
    drop(upkeep);

    let _upkeep = scene.maintain(&scene.open(&sites));
    let_upkeep_look();
    assert_eq!((requests.load(SeqCst), scene.logged("the last attempt was interrupted")), (1, 1));
    scene.clock.advance(MINUTE * 3);
    scene.wait_until(|| requests.load(SeqCst) == 2);
}

#[test]
fn a_directory_that_is_not_trusted_is_not_spoken_to() {
    let mut scene = Scene::new();
    start_authority(&mut scene, "");
    scene.acme.ca = None;
    let _upkeep = scene.maintain(&scene.open(&[(&["a.test"], CertSource::Automatic)]));
    scene.wait_until(|| scene.logged("/dir: invalid peer certificate: UnknownIssuer") == 1);
}
