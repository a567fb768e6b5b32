//! Somebody with cookies, who may log in and edit.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use forecourt_wire::{name, url};
use serde_json::Value;

use crate::harness::{Ask, Connection, Reply, ask};

pub struct Visitor {
    address: SocketAddr,
    host: String,
    pub cookies: BTreeMap<String, String>,
    nonce: String,
}

impl Visitor {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, host: address.to_string(), cookies: BTreeMap::new(), nonce: String::new() }
    }

    /// The same visitor, asking for this host.
    pub fn at(self, host: &str) -> Self {
        Self { host: host.into(), ..self }
    }

    pub fn logged_in(mut self) -> Self {
        self.get("/wp-login.php");
        self.post("/wp-login.php", &[("log", "ann"), ("pwd", "secret")]).assert_status(302);
        self.nonce = self.get("/wp-admin/admin-ajax.php?action=rest-nonce").assert_status(200).text();
        self
    }

    #[track_caller]
    pub fn send(&mut self, mut request: Ask) -> Reply {
        let pairs: Vec<_> = self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        if !pairs.is_empty() {
            request = request.header("Cookie", &pairs.join("; "));
        }
        let reply = Connection::open(self.address).send(request.host(&self.host)).reply();
        for line in reply.head.headers.all(name::SET_COOKIE).map(String::from_utf8_lossy) {
            let (name, value) = line.split(';').next().unwrap().split_once('=').unwrap();
            match line.contains("Max-Age=0") {
                true => self.cookies.remove(name),
                false => self.cookies.insert(name.into(), value.into()),
            };
        }
        reply
    }

    /// A path, or a URL of the site.
    #[track_caller]
    pub fn get(&mut self, address: &str) -> Reply {
        self.send(ask("GET", &url::Url::parse(address).map_or(address.into(), |url| url.target)))
    }

    #[track_caller]
    pub fn post(&mut self, target: &str, fields: &[(&str, &str)]) -> Reply {
        let field =
            |(name, value): &(&str, &str)| format!("{name}={}", url::percent_encode(value.as_bytes(), b""));
        let body = fields.iter().map(field).collect::<Vec<_>>().join("&");
        self.send(ask("POST", target).header("Content-Type", "application/x-www-form-urlencoded").body(body))
    }

    /// As the block editor sends it.
    #[track_caller]
    pub fn rest(&mut self, method: &str, route: &str, body: Value) -> Value {
        let request = ask("POST", &format!("/wp-json/wp/v2/{route}?_locale=user"))
            .header("X-HTTP-Method-Override", method)
            .header("X-WP-Nonce", &self.nonce)
            .header("Content-Type", "application/json");
        let reply = self.send(request.body(body.to_string()));
        assert!(reply.head.status.is_success(), "{}", reply.text());
        serde_json::from_slice(&reply.body).unwrap()
    }

    /// The page's text, once it has been seen to come from the cache.
    #[track_caller]
    pub fn cached(&mut self, target: &str) -> String {
        self.get(target);
        self.get(target).assert_hit().text()
    }
}

/// What stands between the first `start` and the next quote.
#[track_caller]
pub fn after(page: &str, start: &str) -> String {
    let (_, rest) = page.split_once(start).unwrap_or_else(|| panic!("the page has no {start:?}"));
    rest.split(['"', '\'']).next().unwrap().replace("&amp;", "&").replace("&#038;", "&")
}
