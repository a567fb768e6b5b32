//! Turns the arguments into the requests to send, and the addresses to send them to. Any argument may contain a secret,
//! so no error message repeats one.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use forecourt_command::Failure;
use forecourt_config::Names;
use forecourt_runtime::http_client::{self, ClientTls};
use forecourt_server::insight::secrets;
use forecourt_wire::url::{self, Scheme, Url};
use forecourt_wire::{Headers, Method, Name, Request, name, syntax};
use tokio_rustls::rustls::client::Resumption;
use tokio_rustls::rustls::pki_types::ServerName;

/// Query parameters whose values are hidden in addition to the usual ones, because there is no configuration file to
/// name a site's own.
const SECRET_QUERY: [&str; 9] =
    ["*token*", "*Token*", "*key*", "*Key*", "*auth*", "*sig*", "*Sig*", "*sess*", "__ac*"];

/// The options that shape each request.
#[derive(clap::Args)]
#[group(id = "request")]
pub struct Args {
    /// Send this header, as in 'Accept-Encoding: gzip'
    #[arg(short = 'H', long = "header", value_name = "'NAME: VALUE'")]
    headers: Vec<String>,
    /// Send this cookie
    #[arg(short = 'C', long = "cookie", value_name = "NAME=VALUE", allow_hyphen_values = true)]
    cookies: Vec<String>,
    /// Log in by Basic authentication
    #[arg(short = 'A', long, value_name = "USER:PASSWORD", allow_hyphen_values = true)]
    auth: Option<String>,
    /// Connect here, whatever host the URL names
    #[arg(long, value_name = "HOST:PORT")]
    connect: Option<String>,
    /// Also trust this root certificate
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
}

/// One URL, ready to be requested.
#[derive(Clone)]
pub struct LoadTarget {
    /// The URL without its secrets, in printable ASCII.
    pub shown: String,
    pub request: Vec<u8>,
    pub added_headers: Vec<String>,
    pub keep_alive: bool,
    /// The server's addresses. The first is the one in use.
    pub addresses: Vec<SocketAddr>,
    pub tls: Option<ClientTls>,
}

impl Args {
    /// Checks the URLs and the options, and resolves each host.
    pub fn targets(&self, urls: &[String], keep_alive: bool) -> Result<Vec<LoadTarget>, Failure> {
        let added = self.added_headers().map_err(|complaint| Failure::Usage(complaint.into()))?;
        let parse = |(index, text): (usize, &String)| {
            let (rest, login) = without_login(text);
            let url = Url::parse_typed(&rest).map_err(|error| faulty(index, error))?;
            let port = port_of(&url).ok_or_else(|| faulty(index, "a port is a number from 1 to 65535"))?;
            Ok((port, url, login))
        };
        let parsed = urls.iter().enumerate().map(parse).collect::<Result<Vec<_>, Failure>>()?;
        let target = |(port, url, login): (u16, Url, Option<Vec<u8>>)| {
            let mut added = added.clone();
            login.inspect(|login| added.set(name::AUTHORIZATION, basic(login)));
            let names = added.iter().map(|(name, _)| name.as_bytes().escape_ascii().to_string()).collect();
            Ok(LoadTarget {
                shown: shown(&url),
                request: request(&url, &added, keep_alive),
                added_headers: names,
                keep_alive,
                tls: (url.scheme == Scheme::Https).then(|| self.tls(&url)).transpose()?,
                addresses: self.addresses(&url, port)?,
            })
        };
        parsed.into_iter().map(target).collect()
    }

    fn added_headers(&self) -> Result<Headers, &'static str> {
        let mut headers = Headers::default();
        if self.headers.iter().chain(&self.cookies).any(|text| text.trim().contains(char::is_control)) {
            return Err("a header or a cookie cannot hold a line break or another control character");
        }
        for line in &self.headers {
            let field = line.split_once(':').map(|(name, value)| (name.trim(), value.trim()));
            let (name, value) = field
                .filter(|(name, value)| syntax::is_token(name.as_bytes()) && !value.is_empty())
                .ok_or("write a header in quotes, as in -H 'Name: value'")?;
            headers.append(Name::new(name), value);
        }
        if headers.has_any(&[name::CONTENT_LENGTH, name::TRANSFER_ENCODING, name::CONNECTION]) {
            return Err("Content-Length, Transfer-Encoding and Connection cannot be set\n\
                        requests have no body, and -k reuses connections");
        }
        if self.cookies.iter().any(|cookie| !cookie.contains('=')) {
            return Err("write a cookie with its name, as in -C 'name=value'");
        }
        // A request has one line for all its cookies (RFC 6265 §5.4).
        let own = self.cookies.iter().map(|cookie| cookie.trim().as_bytes());
        let cookies = headers.all(name::COOKIE).chain(own).collect::<Vec<_>>().join(&b"; "[..]);
        if !cookies.is_empty() {
            headers.set(name::COOKIE, cookies);
        }
        match &self.auth {
            Some(login) if !login.contains(':') => return Err("write a login as in -A 'user:password'"),
            Some(login) => headers.set(name::AUTHORIZATION, basic(login.as_bytes())),
            None => {}
        }
        Ok(headers)
    }

    fn addresses(&self, url: &Url, port: u16) -> Result<Vec<SocketAddr>, Failure> {
        let address = self.connect.clone().unwrap_or_else(|| format!("{}:{port}", url.host()));
        match address.to_socket_addrs() {
            Ok(addresses) => Ok(addresses.collect()),
            Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => {
                Err(Failure::Usage("--connect takes a host and a port, as in 127.0.0.1:8000".into()))
            }
            Err(error) => Err(Failure::Failed(format!("cannot find {address}: {error}"))),
        }
    }

    fn tls(&self, url: &Url) -> Result<ClientTls, Failure> {
        let config = forecourt_tls::client_config(self.ca.as_deref());
        let mut config = config.map_err(|problem| Failure::Usage(problem.to_string()))?;
        // Each new connection stands for a new visitor, so TLS sessions are not resumed.
        Arc::make_mut(&mut config).resumption = Resumption::disabled();
        let name = ServerName::try_from(url.host().trim_matches(['[', ']']).to_owned())
            .map_err(|_| Failure::Usage(format!("no certificate can be for the host {}", url.host())))?;
        Ok((config.into(), name))
    }
}

fn faulty(index: usize, cause: impl std::fmt::Display) -> Failure {
    Failure::Usage(format!("URL number {} is faulty: {cause}", index + 1))
}

/// Splits a URL into the URL without `user:password@`, and the decoded credentials.
fn without_login(text: &str) -> (String, Option<Vec<u8>>) {
    let start = text.find("://").filter(|at| !text[..*at].contains(['/', '?'])).map_or(0, |at| at + 3);
    let (scheme, rest) = text.split_at(start);
    let Some(at) = rest[..rest.find(['/', '?', '#']).unwrap_or(rest.len())].rfind('@') else {
        return (text.into(), None);
    };
    let login = format!("{}{}", &rest[..at], if rest[..at].contains(':') { "" } else { ":" });
    (format!("{scheme}{}", &rest[at + 1..]), Some(url::percent_decode(login.as_bytes()).into()))
}

fn port_of(url: &Url) -> Option<u16> {
    match url.authority[url.host().len()..].trim_start_matches(['.', ':']) {
        "" => Some(if url.scheme == Scheme::Https { 443 } else { 80 }),
        digits => digits.parse().ok().filter(|port| *port > 0),
    }
}

fn basic(login: &[u8]) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

fn shown(url: &Url) -> String {
    let names = Names::of(&SECRET_QUERY);
    String::from_utf8_lossy(&secrets::address(url.to_string().as_bytes(), Some(&names))).into()
}

fn request(url: &Url, added: &Headers, keep_alive: bool) -> Vec<u8> {
    let mut request = Request::new(Method::Get, &url.authority, &url.target);
    let headers = &mut request.headers;
    headers.append(name::USER_AGENT, concat!("forecourt-bench/", env!("CARGO_PKG_VERSION")));
    headers.append(Name::new("Accept"), "*/*");
    headers.retain(|name, _| !added.has(name));
    added.iter().for_each(|(name, value)| headers.append(name, value));
    if !keep_alive {
        headers.append(name::CONNECTION, "close");
    }
    http_client::encode(&request, b"")
}
