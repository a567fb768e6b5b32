//! The real binary, in a folder of its own.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use super::{Answer, Ask, Connection, Origin, Pending, Reply, Setup, TlsClient, wait_until};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_forecourt");

/// The working and the temporary folder of commands, so that they find no other test's server.
pub struct Folder(TempDir);

/// A command that has been started. Dropping it kills it.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs the program in front of a new origin, and returns once it listens.
#[track_caller]
pub fn serve_site(setup: Setup) -> (Origin, Folder, Process) {
    let (origin, folder) = Folder::with_origin(setup);
    let process = folder.serve("run");
    (origin, folder, process)
}

/// A process that only waits for its parent to notice counts as gone.
pub fn is_running(pid: impl std::fmt::Display) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with('Z'))
}

impl Folder {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With a `forecourt.toml`.
    pub fn with(setup: Setup, origin: &Origin) -> Self {
        let folder = Self::empty();
        folder.configure(setup.to_toml(origin));
        setup.files.iter().for_each(|(name, content)| folder.write(name, content));
        folder
    }

    /// With a `forecourt.toml` for a new origin.
    pub fn with_origin(setup: Setup) -> (Origin, Self) {
        let origin = Origin::start();
        let folder = Self::with(setup, &origin);
        (origin, folder)
    }

    /// With a `forecourt.toml` whose origin has stopped.
    pub fn without_origin(setup: Setup) -> Self {
        Self::with(setup, &Origin::start())
    }

    /// Replaces `forecourt.toml`.
    pub fn configure(&self, text: impl AsRef<[u8]>) {
        self.write("forecourt.toml", text);
    }

    #[track_caller]
    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// A client that believes the local authority of this folder's server.
    pub fn tls_client(&self, alpn: &str) -> TlsClient {
        TlsClient::new(&self.path("var/certificates/local-ca.pem"), alpn)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    #[track_caller]
    pub fn status(&self) -> serde_json::Value {
        self.run("status --json").json()
    }

    /// The arguments are split at spaces. A file named `stdin`, if there is one, is the standard input.
    pub fn spawn(&self, arguments: &str) -> Process {
        self.spawn_command(Command::new(PROGRAM).args(arguments.split_whitespace()))
    }

    pub fn spawn_command(&self, command: &mut Command) -> Process {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let child = command
            .current_dir(self.0.path())
            .env("TMPDIR", self.path("tmp"))
            .stdin(File::open(self.path("stdin")).map_or(Stdio::null(), Stdio::from))
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap();
        Process { child, stdout, stderr }
    }

    /// The program and its children get this C source as a preloaded library.
    pub fn spawn_preloaded(&self, source: &str, command: &mut Command) -> Process {
        self.write("preloaded.c", source);
        let compile = ["-shared", "-fPIC", "-o", "preloaded.so", "preloaded.c", "-ldl"];
        self.spawn_command(Command::new("cc").args(compile)).wait().assert_exit(0);
        self.spawn_command(command.env("LD_PRELOAD", self.path("preloaded.so")))
    }

    /// Returns once the server listens.
    #[track_caller]
    pub fn serve(&self, arguments: &str) -> Process {
        let process = self.spawn(arguments);
        process.address();
        process
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Outcome {
        self.spawn(arguments).wait()
    }
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log says {text:?}"), || self.log().contains(text));
    }

    /// The first that it listens on.
    #[track_caller]
    pub fn address(&self) -> SocketAddr {
        self.address_for("http")
    }

    #[track_caller]
    pub fn address_for(&self, scheme: &str) -> SocketAddr {
        let address = || {
            self.log().split_once(&format!("listening on {scheme}://"))?.1.split_once('\n')?.0.parse().ok()
        };
        wait_until("the server listens", || address().is_some());
        address().unwrap()
    }

    pub fn send(&self, request: impl Into<Ask>) -> Pending {
        Connection::open(self.address()).send(request)
    }

    #[track_caller]
    pub fn get(&self, request: impl Into<Ask>) -> Reply {
        self.send(request).reply()
    }

    /// For a request that must reach the origin, which gives this small answer.
    #[track_caller]
    pub fn fetch(&self, request: impl Into<Ask>, origin: &Origin, answer: Answer) -> Reply {
        let pending = self.send(request);
        origin.next().reply(answer);
        pending.reply()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub fn terminate(self) -> Outcome {
        self.signal(Signal::TERM);
        self.wait()
    }

    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        wait_until("the command ends", || self.child.try_wait().unwrap().is_some());
        Outcome { status: self.child.wait().unwrap().code(), stdout: self.stdout(), stderr: self.log() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the command's log:\n{}", self.log());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Outcome {
    #[track_caller]
    pub fn assert_exit(&self, status: i32) -> &Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn assert_prints(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "{text:?} is not in {self:#?}");
        self
    }

    #[track_caller]
    pub fn assert_complains(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "{text:?} is not in {self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
