//! A WordPress with a database of its own.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Signal, geteuid};

use crate::harness::{Folder, Process, wait_until};
use crate::visitor::Visitor;

const PACKAGED: &str = "/usr/share/wordpress";

/// Dropping it stops the server in good order, so that PHP-FPM ends too.
pub struct Server(Option<Process>);

/// WordPress lies in `public`.
pub struct Installation {
    database: Child,
    pub folder: Folder,
}

pub struct Site {
    pub server: Server,
    pub installation: Installation,
}

/// One that PHP's user can enter.
pub fn open_folder() -> Folder {
    let folder = Folder::empty();
    fs::create_dir(folder.path("tmp")).unwrap();
    for (name, mode) in [("", 0o755), ("tmp", 0o1777)] {
        fs::set_permissions(folder.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    folder
}

#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [out, error] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?} failed:\n{out}\n{error}");
    out
}

impl Installation {
    pub fn new() -> Self {
        assert!(Path::new(PACKAGED).exists(), "WordPress is missing: scripts/test installs it");
        let folder = open_folder();
        let installation = Self { database: start_database(&folder), folder };
        let folder = &installation.folder;
        // The variable names another release to try.
        let source = std::env::var("WORDPRESS_DIR").unwrap_or(PACKAGED.into());
        output_of(Command::new("cp").args(["-rL", &source]).arg(folder.path("public")));
        folder.write("public/wp-config.php", include_str!("wp-config.php"));
        wait_until("MariaDB listens", || UnixStream::connect(folder.path("db.sock")).is_ok());
        installation.php(include_str!("install.php").trim_start_matches("<?php"));
        if geteuid().is_root() {
            output_of(Command::new("chown").args(["-R", "www-data"]).arg(folder.path("public/wp-content")));
        }
        installation
    }

    /// Runs code beside the server, which learns of it only from the plug-in for the command line.
    #[track_caller]
    pub fn wordpress(&self, code: &str) -> String {
        self.php(&format!("define('DISABLE_WP_CRON', true); require 'wp-load.php'; {code}"))
    }

    /// Installs a must-use plug-in.
    pub fn add_plugin(&self, name: &str, code: &str) {
        self.folder.write(&format!("public/wp-content/mu-plugins/{name}.php"), code);
    }

    pub fn stop_database(&mut self) {
        let _ = self.database.kill();
        let _ = self.database.wait();
    }

    #[track_caller]
    pub fn php(&self, code: &str) -> String {
        output_of(Command::new("php").args(["-r", code]).current_dir(self.folder.path("public")))
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        self.stop_database();
    }
}

/// Without accounts it needs no system tables, which take seconds to make.
fn start_database(folder: &Folder) -> Child {
    fs::create_dir(folder.path("db")).unwrap();
    let mut command = Command::new("/usr/sbin/mariadbd");
    command.args(["--no-defaults", "--skip-networking", "--skip-grant-tables", "--innodb-log-file-size=4M"]);
    command.args(["--innodb-buffer-pool-size=16M", "--innodb-flush-log-at-trx-commit=0"]);
    command.args(geteuid().is_root().then_some("--user=root"));
    for (option, name) in [("datadir", "db"), ("socket", "db.sock"), ("tmpdir", "tmp")] {
        command.arg(format!("--{option}={}", folder.path(name).display()));
    }
    command
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .expect("MariaDB is missing: scripts/test installs it")
}

impl Site {
    pub fn start() -> Self {
        Self::serve(Installation::new(), |file| file)
    }

    /// A site whose pages are rendered only when a test asks for them.
    pub fn serve_on_demand(installation: Installation) -> Self {
        Self::serve(installation, |file| {
            let settings =
                "cron.every = '1h'\ncache = { refill = false, audit = false, ask_as_stranger = 'never' }";
            file.replace("[[site]]", &format!("[[site]]\n{settings}"))
        })
    }

    /// With the file that `init` writes, as `edit` changes it.
    pub fn serve(installation: Installation, edit: impl FnOnce(String) -> String) -> Self {
        let folder = &installation.folder;
        folder.run("init wordpress . --listen 127.0.0.1:0").assert_exit(0);
        folder.write("forecourt.toml", edit(fs::read_to_string(folder.path("forecourt.toml")).unwrap()));
        Self { server: Server::start(folder), installation }
    }

    pub fn visitor(&self) -> Visitor {
        Visitor::new(self.server.address())
    }
}

impl Server {
    /// Returns once PHP-FPM is ready.
    pub fn start(folder: &Folder) -> Self {
        let server = Self(Some(folder.serve("run")));
        wait_until("PHP-FPM is ready", || server.log().contains("is ready"));
        server
    }

    /// With SIGKILL.
    pub fn kill(mut self) {
        self.0 = None;
    }
}

impl std::ops::Deref for Server {
    type Target = Process;

    fn deref(&self) -> &Process {
        self.0.as_ref().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(process) = self.0.take().filter(|_| !std::thread::panicking()) {
            process.signal(Signal::TERM);
            process.wait().assert_exit(0);
        }
    }
}
