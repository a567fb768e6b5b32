//! A server in this process, in front of an origin that answers only when the test says so. Holding an answer back is
//! the barrier, and time passes only by `advance`, so no scenario sleeps.

mod client;
mod content;
mod files;
mod link;
mod origin;
mod process;
mod secure;
mod session;
mod wall_clock;

use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use forecourt_config::{Plan, Source};
use forecourt_runtime::Log;
use forecourt_server::{Server, StatusReport};
use forecourt_wire::{Clock, Timestamp};
use tempfile::TempDir;

pub use client::{Ask, Connection, Pending, Reply, ask, get};
pub use content::{gzip, noise, page, prose};
pub use files::copy_fixture;
#[cfg(feature = "outside")]
pub use files::{example_in, installed};
pub use origin::{Answer, Exchange, Origin, answer, ok, redirect};
pub use process::{Folder, PROGRAM, Process, is_running, serve_site};
pub use secure::{Protocol, TlsClient};
pub use session::Session;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(20);
pub const HOST: &str = "example.test";
const START: Timestamp = Timestamp(1_800_000_000_000);

pub struct Scenario {
    server: Option<Server>,
    pub origin: Origin,
    pub clock: Clock,
    /// What `send`, `get` and `fetch` speak.
    pub protocol: Protocol,
    log: LogText,
    folder: TempDir,
}

/// Lines for the top of the file, for its one pool `app`, and for its site. `{origin}` stands for the origin's URL.
#[derive(Clone, Copy, Default)]
pub struct Setup<'a> {
    pub top: &'a str,
    pub pool: &'a str,
    pub site: &'a str,
    /// Files to put beside the configuration.
    pub files: &'a [(&'a str, &'a str)],
}

impl<'a> Setup<'a> {
    pub fn top(top: &'a str) -> Self {
        Self { top, ..Self::default() }
    }

    pub fn pool(pool: &'a str) -> Self {
        Self { pool, ..Self::default() }
    }

    pub fn site(site: &'a str) -> Self {
        Self { site, ..Self::default() }
    }

    pub fn with_pool(self, pool: &'a str) -> Self {
        Self { pool, ..self }
    }

    pub fn with_site(self, site: &'a str) -> Self {
        Self { site, ..self }
    }

    pub fn with_files(self, files: &'a [(&'a str, &'a str)]) -> Self {
        Self { files, ..self }
    }

    /// Whatever the test's own lines leave out gets the usual value.
    pub fn to_toml(self, origin: &Origin) -> String {
        let table = |lines: &str, defaults: &[(&str, &str)]| {
            let own = || lines.lines().map(str::trim).take_while(|line| !line.starts_with('['));
            let missing =
                defaults.iter().filter(|(key, _)| !own().any(|line| line.starts_with(&format!("{key} ="))));
            missing.map(|(key, value)| format!("{key} = {value}\n")).collect::<String>() + lines
        };
        let top = table(self.top, &[("listen", "'127.0.0.1:0'"), ("threads", "2")]);
        let pool = table(self.pool, &[("servers", "'{origin}'")]);
        let site = table(self.site, &[("hosts", "'*'"), ("pool", "'app'")]);
        format!("{top}\n[pool.app]\n{pool}\n[[site]]\n{site}\n").replace("{origin}", &origin.url())
    }
}

/// The `route` key of a site, from the contents of each route's table.
pub fn routes(routes: &[&str]) -> String {
    format!("route = [{{ {} }}]", routes.join(" }, { "))
}

impl Scenario {
    pub fn start(site: &str) -> Self {
        Self::with(Setup::site(site))
    }

    pub fn with_routes(tables: &[&str]) -> Self {
        Self::start(&routes(tables))
    }

    pub fn with(setup: Setup) -> Self {
        Self::over(Protocol::from_environment(), setup)
    }

    /// For a scenario that is about one protocol.
    pub fn over(protocol: Protocol, setup: Setup) -> Self {
        let (folder, log) = (TempDir::new().unwrap(), LogText::default());
        let mut scenario =
            Self { server: None, origin: Origin::start(), clock: Clock::fake(START), protocol, log, folder };
        scenario.restart(setup);
        scenario
    }

    /// Stops gracefully if it is running, and starts on the same state.
    pub fn restart(&mut self, setup: Setup) {
        self.stop();
        setup.files.iter().for_each(|(name, content)| self.write(name, content));
        self.start_plan(self.plan(setup));
    }

    /// With this text as its whole file. It must have been stopped.
    pub fn start_from(&mut self, text: &str) {
        let plan = Source::new("test", self.folder(), text).plan();
        self.start_plan(plan.unwrap_or_else(|error| panic!("{error}")));
    }

    fn start_plan(&mut self, plan: Plan) {
        let log = Log::new(self.log.clone()).unwrap();
        self.server = Some(Server::start(plan, self.clock.clone(), log).unwrap());
    }

    pub fn reload(&mut self, setup: Setup) {
        let plan = self.plan(setup);
        self.server.as_mut().expect("the server is stopped").reload(plan).unwrap();
    }

    fn plan(&self, setup: Setup) -> Plan {
        let source = Source::new("test", self.folder(), &self.protocol.adapt(setup.to_toml(&self.origin)));
        source.plan().unwrap_or_else(|error| panic!("{error}"))
    }

    pub fn stop(&mut self) {
        self.server = None;
    }

    pub fn server(&self) -> &Server {
        self.server.as_ref().expect("the server is stopped")
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn address(&self) -> SocketAddr {
        self.server().shared().addresses[0]
    }

    pub fn advance(&self, seconds: u64) {
        self.clock.advance(Duration::from_secs(seconds));
    }

    /// Runs `wait` while the clock races ahead, for a timeout whose start the test cannot see.
    pub fn while_time_passes<T>(&self, wait: impl FnOnce() -> T) -> T {
        let (clock, (waiting, ended)) = (&self.clock, std::sync::mpsc::channel::<()>());
        std::thread::scope(move |scope| {
            scope.spawn(move || {
                while ended.recv_timeout(Duration::from_millis(1)) == Err(RecvTimeoutError::Timeout) {
                    clock.advance(Duration::from_secs(1));
                }
            });
            let _waiting = waiting;
            wait()
        })
    }

    /// The HTTP date this many seconds from now.
    pub fn date(&self, offset: i64) -> String {
        Timestamp(self.clock.now().0.saturating_add_signed(offset * 1000)).to_http_date()
    }

    /// Sends a request on a new connection.
    pub fn send(&self, request: impl Into<Ask>) -> Pending {
        let listener = if self.protocol == Protocol::Http1 { self.address() } else { self.tls_address() };
        self.send_to(listener, request)
    }

    /// The listener must be one for the scenario's protocol.
    pub fn send_to(&self, listener: SocketAddr, request: impl Into<Ask>) -> Pending {
        match self.protocol {
            Protocol::Http1 => Connection::open(listener).send(request),
            Protocol::Http1OverTls => self.connect_tls_to(listener).send(request),
            Protocol::Http2 | Protocol::Http3 => self.session_to(listener).send(request),
        }
    }

    /// For a request that the origin has no part in.
    #[track_caller]
    pub fn get(&self, request: impl Into<Ask>) -> Reply {
        self.send(request).reply()
    }

    /// For a request that must reach the origin, which gives this answer.
    #[track_caller]
    pub fn fetch(&self, request: impl Into<Ask>, answer: Answer) -> Reply {
        let pending = self.send(request);
        let exchange = self.origin.next();
        // A large answer fits no buffer, so it is written while the client reads.
        std::thread::scope(|scope| {
            scope.spawn(|| exchange.reply(answer));
            pending.reply()
        })
    }

    /// Plain HTTP/1, whatever the protocol.
    pub fn connect(&self) -> Connection {
        Connection::open(self.address())
    }

    /// Writes these bytes to a new connection of plain HTTP/1.
    #[track_caller]
    pub fn send_raw(&self, bytes: impl AsRef<[u8]>) -> Connection {
        let mut connection = self.connect();
        connection.write(bytes);
        connection
    }

    pub fn connect_tls(&self) -> Connection {
        self.connect_tls_to(self.tls_address())
    }

    fn connect_tls_to(&self, listener: SocketAddr) -> Connection {
        TlsClient::new(&self.local_root(), "http/1.1").connect(listener, &self.server_name()).unwrap()
    }

    pub fn session(&self) -> Session {
        self.session_to(self.tls_address())
    }

    fn session_to(&self, listener: SocketAddr) -> Session {
        let (client, name) = (|alpn| TlsClient::new(&self.local_root(), alpn), self.server_name());
        match self.protocol {
            Protocol::Http2 => Session::http2(&client("h2"), listener, &name),
            Protocol::Http3 => Session::http3(&client("h3"), listener, &name),
            other => panic!("{other:?} has no streams"),
        }
    }

    pub fn scheme(&self) -> &'static str {
        self.protocol.scheme()
    }

    pub fn tls_address(&self) -> SocketAddr {
        self.server().shared().tls_addresses[0]
    }

    pub fn local_root(&self) -> PathBuf {
        self.server().shared().plan.state_dir.join("certificates/local-ca.pem")
    }

    /// A name that the first site's certificate covers. A request may then be for any host.
    fn server_name(&self) -> String {
        let site = self.server().shared().plan.sites.iter().next().unwrap();
        site.hosts[0].to_string().replace('*', "localhost")
    }

    pub fn report(&self) -> StatusReport {
        self.server().shared().report()
    }

    /// Returns once this many requests wait for a fetch of somebody else's.
    #[track_caller]
    pub fn wait_for_waiters(&self, count: u64) {
        wait_until("requests wait for the fetch", || self.report().cache.waiting == count);
    }

    /// Returns once this many requests wait for a server of the first pool.
    #[track_caller]
    pub fn wait_for_queue(&self, count: u64) {
        wait_until(&format!("{count} requests are queued"), || self.report().pools[0].queued == count);
    }

    /// Returns once every fetch, in the background too, has stored what it will.
    #[track_caller]
    pub fn wait_for_fetches(&self) {
        wait_until("the fetches end", || self.report().cache.fetching == 0);
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log says {text:?}"), || self.log().contains(text));
    }

    pub fn log(&self) -> String {
        self.log.0.lock().unwrap().clone()
    }
}

impl Drop for Scenario {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the server's log:\n{}", self.log());
        }
        // Whatever the test has left open is not waited for.
        if let Some(server) = self.server.take() {
            server.begin_stop();
            wait_until("the server stops", || {
                self.clock.advance(Duration::from_secs(1));
                server.has_stopped()
            });
        }
    }
}

/// For an event that shows only as a change of state.
#[track_caller]
pub fn wait_until(what: &str, mut has_happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_happened() {
        // A restart is several starts of Python in a row, perhaps on a crowded machine.
        assert!(start.elapsed() < 3 * PATIENCE, "waited in vain until {what}");
        // A look may run a command, and must leave the processor to what it waits for.
        let pause = (start.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(200));
        std::thread::park_timeout(pause);
    }
}

#[derive(Clone, Default)]
struct LogText(Arc<Mutex<String>>);

impl Write for LogText {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().push_str(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
