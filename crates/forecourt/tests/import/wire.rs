//! A client that can choose its address, and origins that say what they were asked.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use base64::Engine;
use rustix::net::{AddressFamily, SocketType, bind, connect, socket};

use crate::harness::PATIENCE;

/// Besides `Location`, those that the configurations set.
const COMPARED: [&str; 3] = ["x-tag", "x-frame-options", "x-secret"];

/// What must be the same. The text of an error or a redirect is each server's own.
#[derive(Debug, PartialEq)]
pub struct Seen {
    pub status: u16,
    location: String,
    headers: Vec<String>,
    body: String,
}

/// `GET /path`, and then after each ` | ` a header, `from ADDRESS`, `as NAME:PASSWORD`, `compare NAME`
/// for a further header of any response, or `lifetime` for the `Cache-Control` of a good one.
pub fn ask(server: SocketAddr, line: &str) -> Seen {
    let (mut parts, mut headers) = (line.split(" | "), String::new());
    let (start, mut from, mut host, mut with_lifetime) =
        (parts.next().unwrap(), "127.0.0.1", "example.test", false);
    let mut further = Vec::new();
    for part in parts {
        match part.split_once(' ') {
            Some(("from", address)) => from = address,
            Some(("compare", name)) => further.push(name),
            Some(("Host:", name)) => host = name,
            Some(("as", user)) => {
                headers +=
                    &format!("Authorization: Basic {}\r\n", base64::prelude::BASE64_STANDARD.encode(user))
            }
            None => with_lifetime = true,
            _ => headers += &format!("{part}\r\n"),
        }
    }
    let own = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    bind(&own, &SocketAddrV4::new(from.parse().unwrap(), 0)).unwrap();
    connect(&own, &server).unwrap();
    let (mut stream, mut answer) = (TcpStream::from(own), String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let length = if start.starts_with(['G', 'H']) { "" } else { "Content-Length: 0\r\n" };
    // HTTP/1.0 spares us chunks.
    stream
        .write_all(format!("{start} HTTP/1.0\r\nHost: {host}\r\n{length}{headers}\r\n").as_bytes())
        .unwrap();
    stream.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_else(|| panic!("{line} got {answer:?}"));
    let values = |wanted: &str| {
        let fields = head.lines().filter_map(|line| line.split_once(": "));
        fields
            .filter(|(name, _)| name.eq_ignore_ascii_case(wanted))
            .map(|(_, value)| value)
            .collect::<Vec<_>>()
            .join(", ")
    };
    let status = head[9..12].parse().unwrap();
    let mut lifetime: Vec<_> = values("cache-control").split(", ").map(str::to_owned).collect();
    lifetime.sort();
    let usual = COMPARED.into_iter().map(values).chain(with_lifetime.then(|| lifetime.join(", ")));
    // Forecourt declares text as UTF-8 where the others say nothing.
    let further = further.into_iter().map(|name| values(name).replace("; charset=utf-8", ""));
    Seen {
        status,
        location: values("location").replace(&format!("http://{host}/"), "/"),
        headers: usual.filter(|_| status == 200).chain(further).collect(),
        body: if status == 200 { body.into() } else { String::new() },
    }
}

/// Each answer also says how often its target has been asked for, which shows what a cache has done. `/verify` lets
/// in the cookie `user=ann`, and `?to=URL` redirects.
#[derive(Clone, Default)]
pub struct Origins(Arc<Mutex<HashMap<String, usize>>>);

impl Origins {
    pub fn start(&self, name: &'static str, address: Ipv4Addr) -> SocketAddr {
        let (listener, origins) = (TcpListener::bind((address, 0)).unwrap(), self.clone());
        let address = listener.local_addr().unwrap();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let origins = origins.clone();
                std::thread::spawn(move || origins.answer(name, &stream));
            }
        });
        address
    }

    pub fn forget(&self) {
        self.0.lock().unwrap().clear();
    }

    fn answer(&self, name: &str, mut stream: &TcpStream) -> Option<()> {
        let lines: Vec<_> = BufReader::new(stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let asked = lines.first()?.rsplit_once(' ')?.0;
        let count = *self.0.lock().unwrap().entry(asked.into()).and_modify(|count| *count += 1).or_insert(1);
        let is_shown =
            |line: &&String| ["x-app:", "host:"].iter().any(|start| line.to_lowercase().starts_with(start));
        let mut shown: Vec<_> = lines.iter().filter(is_shown).map(|line| line.to_lowercase()).collect();
        shown.sort();
        let body = format!("{name} got {asked} {shown:?}, time {count}");
        if asked.starts_with("GET /verify") {
            let is_known = lines.iter().any(|line| line.eq_ignore_ascii_case("cookie: user=ann"));
            let head = if is_known { "200 OK\r\nX-Auth-User: ann" } else { "401 Unauthorized" };
            return write!(stream, "HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n").ok();
        }
        if let Some((_, to)) = asked.split_once("?to=") {
            let head =
                format!("302 Found\r\nLocation: {to}\r\nSet-Cookie: a=1; Path=/app/; Domain=inner.test");
            return write!(stream, "HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n").ok();
        }
        let lifetime = if asked.contains("fresh") { "Cache-Control: max-age=600\r\n" } else { "" };
        let head = format!(
            "HTTP/1.1 200 OK\r\nConnection: close\r\nX-Secret: 1\r\n{lifetime}Content-Length: {}\r\n\r\n",
            body.len()
        );
        stream.write_all((head + &body).as_bytes()).ok()
    }
}
