//! Made-up visitors, so that the dashboard has something to show. They ask only the demo's own listener, some fifteen
//! times a second, and leave the recipes cold for whoever tries the demo.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use super::pantry::{GOODS, HOST};

const VISITORS: usize = 6;
const PATIENCE: Duration = Duration::from_secs(30);
const BROWSER: &str = "User-Agent: Mozilla/5.0 (made-up visitor)\r\n";
const CRAWLER: &str = "User-Agent: Mozilla/5.0 (compatible; HungryBot/1.0)\r\n";

/// They last as long as the process.
pub fn start(address: SocketAddr) {
    for _ in 0..VISITORS {
        thread::spawn(move || browse(address));
    }
    thread::spawn(move || {
        loop {
            thread::sleep(Duration::from_secs(25));
            let _ = ask(address, &address.to_string(), "/cellar?for=supper", "Prefer: respond-async\r\n");
        }
    });
}

fn browse(address: SocketAddr) {
    let (host, start) = (format!("{HOST}:{}", address.port()), Instant::now());
    loop {
        // Busy spells and quiet ones.
        let usual = 0.36 + 0.16 * (start.elapsed().as_secs_f64() / 9.0).sin();
        thread::sleep(Duration::from_secs_f64(usual * (0.5 + fastrand::f64())));
        let good = GOODS[(fastrand::f64().powi(2) * GOODS.len() as f64) as usize];
        let (target, fields) = match fastrand::u8(..100) {
            0..4 => (format!("/shelf/{}?ref=letter{}", GOODS[0], fastrand::u32(..)), BROWSER),
            4..7 => ("/offers".into(), BROWSER),
            7..11 => ("/jar.svg".into(), BROWSER),
            11..14 => (format!("/search?q={good}&page={}", fastrand::u16(..)), CRAWLER),
            14 => ("/shelf/truffles".into(), BROWSER),
            15..30 => ("/".into(), BROWSER),
            _ => (format!("/shelf/{good}"), BROWSER),
        };
        // The dashboard is where a failure shows.
        let _ = ask(address, &host, &target, fields);
    }
}

fn ask(address: SocketAddr, host: &str, target: &str, fields: &str) -> io::Result<u64> {
    let mut stream = TcpStream::connect_timeout(&address, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(
        format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n{fields}Connection: close\r\n\r\n").as_bytes(),
    )?;
    io::copy(&mut stream, &mut io::sink())
}
