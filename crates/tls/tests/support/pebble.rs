//! Pebble, Let's Encrypt's ACME server for tests, from Debian's `pebble` package. It gets a DNS server of its own
//! for which every name is 127.0.0.1, so nothing leaves this machine.
//!
//! Other crates' tests include this file by path. It needs `rcgen`, `rustls`, `serde_json` and `tempfile`,
//! and `ports.rs` as the module `crate::ports`.

#![allow(dead_code)]

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use crate::ports::free_ports;

pub struct Pebble {
    /// The URL of the ACME directory.
    pub directory: String,
    /// The root of the directory's own TLS, in PEM.
    pub ca: PathBuf,
    own_certificate: CertificateDer<'static>,
    port: u16,
    management_port: u16,
    dns_port: u16,
    dns_management_port: u16,
    server: Option<Process>,
    _dns: Process,
    folder: TempDir,
}

struct Process(Child);

impl Pebble {
    /// It checks HTTP-01 at the first port of 127.0.0.1, and TLS-ALPN-01 at the second.
    pub fn start(http_port: u16, tls_port: u16) -> Self {
        let folder = TempDir::new().unwrap();
        let (ca, key) = (folder.path().join("ca.pem"), folder.path().join("key.pem"));
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(&ca, own.cert.pem()).unwrap();
        fs::write(&key, own.signing_key.serialize_pem()).unwrap();

        let [port, management_port, dns_port, dns_management_port] = free_ports();
        let config = serde_json::json!({ "pebble": {
            "listenAddress": format!("127.0.0.1:{port}"),
            "managementListenAddress": format!("127.0.0.1:{management_port}"),
            "certificate": ca,
            "privateKey": key,
            "httpPort": http_port,
            "tlsPort": tls_port,
        }});
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap();

        let mut dns = Command::new("pebble-challtestsrv");
        dns.args(["-http01=", "-https01=", "-tlsalpn01=", "-defaultIPv6=", "-defaultIPv4=127.0.0.1"]);
        dns.arg(format!("-dns01=127.0.0.1:{dns_port}"));
        dns.arg(format!("-management=127.0.0.1:{dns_management_port}"));
        let mut pebble = Self {
            directory: format!("https://127.0.0.1:{port}/dir"),
            ca,
            own_certificate: own.cert.into(),
            port,
            management_port,
            dns_port,
            dns_management_port,
            server: None,
            _dns: Process::start(dns, folder.path().join("dns.log"), &[dns_port, dns_management_port]),
            folder,
        };
        pebble.restart();
        pebble
    }

    /// Starts again, and from then on registers only those who have this external account. The key is in Base64.
    pub fn require_external_account(&mut self, key_id: &str, key: &str) {
        let path = self.folder.path().join("config.json");
        let mut config: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        config["pebble"]["externalAccountBindingRequired"] = true.into();
        config["pebble"]["externalAccountMACKeys"] = serde_json::json!({ key_id: key });
        fs::write(path, config.to_string()).unwrap();
        self.restart();
    }

    /// A shell script for `dns_command` that sets records in Pebble's DNS server. It notes its arguments in `calls`.
    pub fn dns_script(&self) -> String {
        let port = self.dns_management_port;
        format!(
            r#"echo "$@" >> calls
            if [ "$1" = present ]; then call=set-txt; else call=clear-txt; fi
            curl -fsS --noproxy '*' -d "{{\"host\": \"$2\", \"value\": \"$3\"}}" http://127.0.0.1:{port}/$call"#
        )
    }

    pub fn stop(&mut self) {
        self.server = None;
    }

    /// At the same address, with a new root and no memory of any account.
    pub fn restart(&mut self) {
        self.stop();
        let mut command = Command::new("pebble");
        command.arg("-config").arg(self.folder.path().join("config.json"));
        command.arg(format!("-dnsserver=127.0.0.1:{}", self.dns_port));
        // By default it sleeps, refuses nonces and skips challenges, all at random.
        command.envs([
            ("PEBBLE_VA_NOSLEEP", "1"),
            ("PEBBLE_WFE_NONCEREJECT", "0"),
            ("PEBBLE_AUTHZREUSE", "0"),
        ]);
        let log = self.folder.path().join("pebble.log");
        self.server = Some(Process::start(command, log, &[self.port, self.management_port]));
    }

    /// The root of the certificates that it issues, in PEM.
    pub fn root(&self) -> String {
        let mut roots = RootCertStore::empty();
        roots.add(self.own_certificate.clone()).unwrap();
        let config =
            ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_root_certificates(roots)
                .with_no_client_auth();
        let client = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap();
        let socket = TcpStream::connect(("127.0.0.1", self.management_port)).unwrap();
        let mut stream = StreamOwned::new(client, socket);
        stream.write_all(b"GET /roots/0 HTTP/1.0\r\n\r\n").unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        answer.split_once("\r\n\r\n").unwrap().1.to_owned()
    }

    /// Since the last start.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("pebble.log")).unwrap_or_default()
    }
}

impl Drop for Pebble {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("Pebble's log:\n{}", self.log());
        }
    }
}

impl Process {
    /// Returns once it accepts on all of `ports`.
    fn start(mut command: Command, log: PathBuf, ports: &[u16]) -> Self {
        let output = File::create(&log).unwrap();
        command.stdout(output.try_clone().unwrap()).stderr(output);
        let name = command.get_program().to_owned();
        let mut process = match command.spawn() {
            Ok(child) => Self(child),
            Err(error) => panic!("cannot start {name:?}, which is in Debian's `pebble` package: {error}"),
        };
        let deadline = Instant::now() + Duration::from_secs(60);
        while !ports.iter().all(|port| TcpStream::connect(("127.0.0.1", *port)).is_ok()) {
            let is_starting = process.0.try_wait().unwrap().is_none() && Instant::now() < deadline;
            assert!(is_starting, "{name:?} did not start:\n{}", fs::read_to_string(&log).unwrap());
            std::thread::sleep(Duration::from_millis(20));
        }
        process
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
