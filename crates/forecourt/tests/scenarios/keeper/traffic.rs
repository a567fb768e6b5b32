//! Steady GET, POST and purge load, on kept-alive and new connections. No client ever tries again.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use super::site::Site;
use crate::harness::{PATIENCE, wait_until};

const KINDS: [Kind; 4] = [Kind::Uncached, Kind::Post, Kind::Edit, Kind::Read];
/// For each client, so that the load is bounded even if the test hangs.
const MAX_ROUNDS: u64 = 20_000;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Uncached,
    Post,
    /// Changes a page, purges it, and must then be given the change.
    Edit,
    /// Keeps asking for that page, so that fetches race the purges.
    Read,
}

#[derive(Default)]
pub struct Traffic {
    rounds: [AtomicU64; 2 * KINDS.len()],
    is_over: AtomicBool,
    /// The request's line, and what went wrong.
    failures: Mutex<Vec<(String, String)>>,
}

pub struct Client {
    pub address: SocketAddr,
    pub is_kept_alive: bool,
    pub open: Option<BufReader<TcpStream>>,
}

/// Runs `work` under load, and gives the requests that failed. No POST may reach the application twice.
pub fn under_load(site: &Site, work: impl FnOnce(&Traffic)) -> Vec<(String, String)> {
    let traffic = Traffic::default();
    ["page-false", "page-true"].into_iter().for_each(|page| site.folder.write(page, "0"));
    std::thread::scope(|scope| {
        for index in 0..traffic.rounds.len() {
            let traffic = &traffic;
            scope.spawn(move || traffic.visit(site, index));
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            traffic.flows();
            work(&traffic);
            traffic.flows();
        }));
        traffic.is_over.store(true, SeqCst);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });
    let requests = site.folder.read("requests");
    let mut posts: Vec<_> = requests.lines().filter_map(|line| Some(line.split_once(" POST ")?.1)).collect();
    posts.sort_unstable();
    assert!(posts.windows(2).all(|pair| pair[0] != pair[1]), "a POST was sent twice");
    traffic.failures.into_inner().unwrap()
}

impl Traffic {
    /// Returns when every client has had some more turns.
    #[track_caller]
    pub fn flows(&self) {
        let before = self.rounds.each_ref().map(|rounds| rounds.load(SeqCst));
        wait_until("every client gets answers", || {
            self.rounds.iter().zip(before).all(|(now, before)| now.load(SeqCst) >= before + 10)
        });
    }

    fn visit(&self, site: &Site, index: usize) {
        let (kind, is_kept_alive) = (KINDS[index / 2], index.is_multiple_of(2));
        let mut client = Client { address: site.keeper.address(), is_kept_alive, open: None };
        let page = format!("/page?{is_kept_alive}");
        for round in (1..MAX_ROUNDS).take_while(|_| !self.is_over.load(SeqCst)) {
            let mut ask = |line: String, body: &str, expected: Option<&str>| {
                let cause = match client.ask(&line, body) {
                    Ok(answer) if expected.is_none_or(|expected| answer == expected) => return true,
                    Ok(answer) => format!("got {answer:?} instead of {expected:?}"),
                    Err(error) => error.to_string(),
                };
                self.failures.lock().unwrap().push((line, cause));
                false
            };
            let text = round.to_string();
            match kind {
                Kind::Uncached => ask("GET /".into(), "", None),
                Kind::Post => ask(format!("POST /form?{index}-{round}"), &text, Some(&text)),
                Kind::Read => ask(format!("GET {page}"), "", None),
                Kind::Edit => {
                    let draft = format!("draft-{index}");
                    site.folder.write(&draft, &text);
                    std::fs::rename(
                        site.folder.path(&draft),
                        site.folder.path(&format!("page-{is_kept_alive}")),
                    )
                    .unwrap();
                    ask(format!("PURGE {page}"), "", None) && ask(format!("GET {page}"), "", Some(&text))
                }
            };
            self.rounds[index].fetch_add(1, SeqCst);
            std::thread::sleep(Duration::from_millis(4));
        }
    }
}

impl Client {
    /// The body of a 200.
    pub fn ask(&mut self, line: &str, body: &str) -> io::Result<String> {
        let mut link =
            self.open.take().map_or_else(|| TcpStream::connect(self.address).map(BufReader::new), Ok)?;
        link.get_ref().set_read_timeout(Some(PATIENCE))?;
        let length =
            if body.is_empty() { String::new() } else { format!("Content-Length: {}\r\n", body.len()) };
        link.get_mut()
            .write_all(format!("{line} HTTP/1.1\r\nHost: example.test\r\n{length}\r\n{body}").as_bytes())?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if link.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
        let mut body = vec![0; length.ok_or_else(|| io::Error::other(head.clone()))?];
        link.read_exact(&mut body)?;
        self.open = (self.is_kept_alive && !head.contains("Connection: close")).then_some(link);
        if head.starts_with("HTTP/1.1 200") {
            Ok(String::from_utf8_lossy(&body).into())
        } else {
            Err(io::Error::other(head))
        }
    }
}
