//! A folder, a fake clock, a log that can be read, and a client.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use forecourt_runtime::{Log, event_loop};
use forecourt_tls::{AcmeOptions, CertSource, Certificates, SiteCertificate, TlsProblem, client_config};
use forecourt_wire::Clock;
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};
use tempfile::TempDir;
use tokio::sync::oneshot;

pub const MINUTE: Duration = Duration::from_secs(60);
pub const DAY: Duration = Duration::from_secs(86_400);

pub struct Scene {
    pub clock: Clock,
    pub acme: AcmeOptions,
    /// Issues the certificates for files. Its own root is in `root.pem`.
    pub intermediate: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
    log: Log,
    lines: Lines,
}

/// Runs `maintain` until it is dropped.
pub struct Upkeep(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

#[derive(Clone, Default)]
struct Lines(Arc<Mutex<String>>);

impl Scene {
    pub fn new() -> Self {
        let authority = |name| {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::CommonName, name);
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params
        };
        let root = CertifiedIssuer::self_signed(authority("root"), new_key()).unwrap();
        let lines = Lines::default();
        let scene = Self {
            clock: Clock::fake(Clock::system().now()),
            acme: AcmeOptions { directory: "unset".into(), http_challenge: true, ..AcmeOptions::default() },
            intermediate: CertifiedIssuer::signed_by(authority("intermediate"), new_key(), &root).unwrap(),
            folder: TempDir::new().unwrap(),
            log: Log::new(lines.clone()).unwrap(),
            lines,
        };
        scene.write("root.pem", root.pem());
        scene
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn leaf(&self, names: &[&str], key: &KeyPair) -> rcgen::Certificate {
        CertificateParams::new(strings(names)).unwrap().signed_by(key, &self.intermediate).unwrap()
    }

    /// Writes `<stem>.crt` and `<stem>.key`.
    pub fn pair(&self, stem: &str, names: &[&str]) -> (CertSource, CertificateDer<'static>) {
        let key = new_key();
        let leaf = self.leaf(names, &key);
        let cert = self.write(&format!("{stem}.crt"), leaf.pem() + &self.intermediate.pem());
        (
            CertSource::Files { cert, key: self.write(&format!("{stem}.key"), key.serialize_pem()) },
            leaf.into(),
        )
    }

    pub fn try_open(&self, sites: &[(&[&str], CertSource)]) -> Result<Arc<Certificates>, TlsProblem> {
        let sites = sites
            .iter()
            .map(|(hosts, source)| SiteCertificate { hosts: strings(hosts), source: source.clone() });
        let (acme, clock, log) = (self.acme.clone(), self.clock.clone(), self.log.clone());
        Certificates::open(&self.path("state"), sites.collect(), acme, clock, log)
    }

    pub fn open(&self, sites: &[(&[&str], CertSource)]) -> Arc<Certificates> {
        self.try_open(sites).unwrap()
    }

    pub fn maintain(&self, certificates: &Arc<Certificates>) -> Upkeep {
        let (clock, certificates) = (self.clock.clone(), certificates.clone());
        let (stop, stopped) = oneshot::channel();
        let main = async {
            tokio::select! {
                () = certificates.maintain() => panic!("upkeep ended"),
                _ = stopped => {}
            }
        };
        Upkeep(Some((stop, thread::spawn(move || event_loop::run(clock, main).unwrap()))))
    }

    /// A client that trusts the roots in this file.
    pub fn client(&self, root: &str) -> ClientConfig {
        Arc::unwrap_or_clone(client_config(Some(&self.path(root))).unwrap())
    }

    /// The certificate that a new visitor gets, and has verified.
    pub fn served(
        &self,
        certificates: &Arc<Certificates>,
        root: &str,
        name: &str,
    ) -> CertificateDer<'static> {
        let client = handshake(&certificates.tcp_config(), &self.client(root).into(), name).unwrap();
        client.peer_certificates().unwrap()[0].clone()
    }

    pub fn logged(&self, text: &str) -> usize {
        self.log.flush();
        self.lines.0.lock().matches(text).count()
    }

    #[track_caller]
    pub fn wait_until(&self, mut is_so: impl FnMut() -> bool) {
        let deadline = Instant::now() + Duration::from_secs(30);
        while !is_so() {
            assert!(Instant::now() < deadline, "waited in vain");
            thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.log.flush();
        eprint!("{}", self.lines.0.lock());
    }
}

impl Drop for Upkeep {
    fn drop(&mut self) {
        let (stop, thread) = self.0.take().unwrap();
        drop(stop);
        assert!(thread.join().is_ok() || thread::panicking());
    }
}

impl Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().push_str(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// In memory. Gives the client's side.
pub fn handshake(
    server: &Arc<ServerConfig>,
    client: &Arc<ClientConfig>,
    name: &str,
) -> Result<Connection, rustls::Error> {
    let mut client = ClientConnection::new(client.clone(), name.to_owned().try_into().unwrap())?.into();
    let mut server = ServerConnection::new(server.clone())?.into();
    while carry(&mut client, &mut server)? | carry(&mut server, &mut client)? {}
    assert!(!client.is_handshaking());
    Ok(client)
}

fn carry(from: &mut Connection, to: &mut Connection) -> Result<bool, rustls::Error> {
    let mut bytes = Vec::new();
    while from.wants_write() {
        from.write_tls(&mut bytes).unwrap();
    }
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        to.read_tls(&mut rest).unwrap();
        to.process_new_packets()?;
    }
    Ok(!bytes.is_empty())
}

/// For showing that something does not happen: long enough for upkeep to have looked three times.
pub fn let_upkeep_look() {
    thread::sleep(Duration::from_millis(900));
}

pub fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

pub fn has_p256_key(certificate: &CertificateDer) -> bool {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).unwrap();
    parsed.public_key().parsed().unwrap().key_size() == 256
}

pub fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|text| text.to_string()).collect()
}
