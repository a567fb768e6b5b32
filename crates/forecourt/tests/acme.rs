//! The whole server gets and renews its certificates from Pebble.

#![cfg(feature = "outside")]

#[path = "../../tls/tests/support/pebble.rs"]
mod pebble;
#[path = "../../tls/tests/support/ports.rs"]
mod ports;

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use forecourt_config::Source;
use forecourt_runtime::Log;
use forecourt_server::Server;
use forecourt_wire::Clock;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use tempfile::TempDir;

use pebble::Pebble;
use ports::free_ports;

const HOST: &str = "site.test";
const PATIENCE: Duration = Duration::from_secs(30);
/// Two thirds of Pebble's five years are 1,217 days.
const PAST_DUE: Duration = Duration::from_secs(1220 * 86_400);
const USERS: &str = "user:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=\n";
const CREDENTIALS: &str = "Authorization: Basic dXNlcjpwYXNzd29yZA==\r\n";

/// A site that asks everyone for a password, and then sends them elsewhere. Neither may keep the authority out.
struct Site {
    server: Server,
    clock: Clock,
    pebble: Pebble,
    /// Trusts Pebble's root, and not the local one.
    client: ClientConfig,
    _folder: TempDir,
}

impl Site {
    fn start(has_plain_listener: bool) -> Self {
        let [http_port, tls_port] = free_ports();
        let (pebble, folder) = (Pebble::start(http_port, tls_port), TempDir::new().unwrap());
        let root = folder.path().join("root.pem");
        fs::write(&root, pebble.root()).unwrap();
        fs::write(folder.path().join("users"), USERS).unwrap();

        let listen =
            if has_plain_listener { format!("listen = '127.0.0.1:{http_port}'") } else { String::new() };
        let (directory, ca) = (&pebble.directory, pebble.ca.display());
        let file = format!(
            "{listen}
            listen_tls = '127.0.0.1:{tls_port}'
            threads = 2
            [acme]
            directory = '{directory}'
            ca = '{ca}'
            [[site]]
            hosts = '{HOST}'
            auth = {{ htpasswd = 'users' }}
            redirect = 'https://elsewhere.test/'"
        );
        let plan = Source::new("test", folder.path(), &file).plan().unwrap_or_else(|error| panic!("{error}"));
        // Pebble dates its certificates by the real time.
        let clock = Clock::fake(Clock::system().now());
        let server = Server::start(plan, clock.clone(), Log::new(io::stderr()).unwrap()).unwrap();
        let mut client = Arc::unwrap_or_clone(forecourt_tls::client_config(Some(&root)).unwrap());
        // A resumed session would show the certificate that it began with.
        client.resumption = rustls::client::Resumption::disabled();
        Self { server, clock, pebble, client, _folder: folder }
    }

    fn connect(&self) -> TcpStream {
        TcpStream::connect(self.server.shared().addresses[0]).unwrap()
    }

    fn handshake(&self) -> io::Result<StreamOwned<ClientConnection, TcpStream>> {
        let mut socket = TcpStream::connect(self.server.shared().tls_addresses[0])?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let mut client = ClientConnection::new(self.client.clone().into(), HOST.try_into().unwrap()).unwrap();
        client.complete_io(&mut socket)?;
        Ok(StreamOwned::new(client, socket))
    }

    /// The one that a visitor gets, if it verifies.
    fn certificate(&self) -> Option<CertificateDer<'static>> {
        Some(self.handshake().ok()?.conn.peer_certificates()?[0].clone())
    }

    #[track_caller]
    fn expect_issue_and_renewal(&self) {
        let first = wait_for("a certificate from Pebble", || self.certificate());
        assert_eq!(self.pebble.log().matches("Added order").count(), 1);

        self.clock.advance(PAST_DUE);
        wait_for("a renewed certificate", || {
            let served = self.certificate().expect("a trusted certificate is served all along");
            (served != first).then_some(())
        });
    }

    fn was_validated_by_http(&self) -> bool {
        self.pebble.log().contains("Attempting to validate w/ HTTP")
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // Connections linger until the clock moves.
        self.server.begin_stop();
        wait_for("the server to stop", || {
            self.clock.advance(Duration::from_secs(1));
            self.server.has_stopped().then_some(())
        });
    }
}

#[track_caller]
fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The status, and `Location` if there is one.
fn get(mut stream: impl Read + Write, fields: &str) -> (u16, Option<String>) {
    write!(stream, "GET /page?a=1 HTTP/1.1\r\nHost: {HOST}\r\n{fields}\r\n").unwrap();
    let mut head = BufReader::new(stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let status = head.next().unwrap().split(' ').nth(1).unwrap().parse().unwrap();
    (status, head.find_map(|line| Some(line.to_lowercase().strip_prefix("location: ")?.to_owned())))
}

#[test]
fn a_guarded_site_gets_and_renews_its_certificate_by_http_01() {
    let site = Site::start(true);
    wait_for("a certificate from Pebble", || site.certificate());

    assert_eq!(get(site.connect(), ""), (301, Some(format!("https://{HOST}/page?a=1"))));
    assert_eq!(get(site.handshake().unwrap(), ""), (401, None));
    let (status, location) = get(site.handshake().unwrap(), CREDENTIALS);
    assert_eq!(status, 301);
    assert!(location.unwrap().starts_with("https://elsewhere.test/"));

    site.expect_issue_and_renewal();
    assert!(site.was_validated_by_http());
}

#[test]
fn without_a_plain_listener_it_does_so_by_tls_alpn_01() {
    let site = Site::start(false);
    site.expect_issue_and_renewal();
    assert!(!site.was_validated_by_http());
}
