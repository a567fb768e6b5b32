//! Made-up visitors, so that the dashboard has something to show. They send about fifteen requests a second, only to
//! the demo's own listener, and leave the recipes uncached for the user to try.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use forecourt_runtime::{event_loop, http_client};
use forecourt_wire::{Clock, Method, Name, Request};
use tokio::time::sleep;

use super::pantry::{GOODS, HOST};

const VISITORS: usize = 6;
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY: usize = 1 << 20;
const BROWSER: (&str, &str) = ("User-Agent", "Mozilla/5.0 (made-up visitor)");
const CRAWLER: (&str, &str) = ("User-Agent", "Mozilla/5.0 (compatible; HungryBot/1.0)");

/// Starts the visitors on a thread that lasts as long as the process.
pub fn start(address: SocketAddr) {
    let visit = async move || {
        (0..VISITORS).for_each(|_| drop(tokio::task::spawn_local(browse(address))));
        loop {
            sleep(Duration::from_secs(25)).await;
            get(address, &address.to_string(), "/cellar?for=supper", ("Prefer", "respond-async")).await;
        }
    };
    std::thread::spawn(move || event_loop::run::<()>(Clock::system(), visit()));
}

async fn browse(address: SocketAddr) {
    let (host, start) = (format!("{HOST}:{}", address.port()), Instant::now());
    loop {
        // The pause varies, so that the charts show busy and quiet periods.
        let usual = 0.36 + 0.16 * (start.elapsed().as_secs_f64() / 9.0).sin();
        sleep(Duration::from_secs_f64(usual * (0.5 + fastrand::f64()))).await;
        let good = GOODS[(fastrand::f64().powi(2) * GOODS.len() as f64) as usize];
        let (target, header) = match fastrand::u8(..100) {
            0..4 => (format!("/shelf/{}?ref=letter{}", GOODS[0], fastrand::u32(..)), BROWSER),
            4..7 => ("/offers".into(), BROWSER),
            7..11 => ("/jar.svg".into(), BROWSER),
            11..14 => (format!("/search?q={good}&page={}", fastrand::u16(..)), CRAWLER),
            14 => ("/shelf/truffles".into(), BROWSER),
            15..30 => ("/".into(), BROWSER),
            _ => (format!("/shelf/{good}"), BROWSER),
        };
        get(address, &host, &target, header).await;
    }
}

/// Sends one request. Failures are ignored here, because the dashboard shows them.
async fn get(address: SocketAddr, host: &str, target: &str, (name, value): (&str, &str)) {
    let mut request = Request::new(Method::Get, host, target);
    request.headers.append(Name::new(name), value);
    let fetch = async {
        http_client::fetch(http_client::connect(address, None).await?, &request, b"", MAX_BODY).await
    };
    let _ = tokio::time::timeout(TIMEOUT, fetch).await;
}
