//! A folder with a site's files, in which the real servers and Forecourt run.

use std::fs::{File, Permissions};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU8, Ordering};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::harness::{Folder, Process, wait_until};
use crate::wire::{Origins, Seen, ask};

/// The ports of `{front}`, `{cache}` and `{balancer}`.
pub const FRONT: u16 = 18_080;
pub const CACHE: u16 = 16_081;
pub const BALANCER: u16 = 18_085;
/// Says which script runs and what it got. `?header=Name:value` makes it send that header.
const SCRIPT: &str = r#"<?php
if (isset($_GET['header'])) header($_GET['header']);
echo basename(__FILE__), " in ", basename(__DIR__), " got {$_SERVER['REQUEST_URI']} with {$_SERVER['QUERY_STRING']}";
foreach (['PATH_INFO', 'HTTPS', 'APP_ENV', 'HTTP_X_APP'] as $name) echo " $name=", $_SERVER[$name] ?? '';"#;
const MODULES: &str = "mpm_event authz_core authz_host authz_user authn_core authn_file auth_basic access_compat alias dir mime \
    autoindex env rewrite headers expires setenvif proxy proxy_http proxy_fcgi proxy_balancer slotmem_shm lbmethod_byrequests";

pub struct Bench {
    pub folder: Folder,
    /// A loopback address of its own, so that no other test takes its ports.
    address: Ipv4Addr,
    origins: Origins,
    values: Vec<(&'static str, String)>,
    children: Vec<Child>,
}

impl Bench {
    /// Each file under `www` holds its own name, unless it is a script.
    pub fn with_files(names: &str) -> Self {
        static NEXT: AtomicU8 = AtomicU8::new(1);
        let ([_, _, high, low], folder, origins) =
            (std::process::id().to_be_bytes(), Folder::empty(), Origins::default());
        let address = Ipv4Addr::new(127, high | 128, low, NEXT.fetch_add(1, Ordering::Relaxed));
        for name in names.split_whitespace() {
            folder.write(&format!("www/{name}"), if name.ends_with(".php") { SCRIPT } else { name });
        }
        // The password is `secret`.
        folder.write("users", "ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=\n");
        std::fs::set_permissions(folder.path(""), Permissions::from_mode(0o755)).unwrap();
        let [one, two] = ["one", "two"].map(|name| origins.start(name, address));
        let values = vec![
            ("{dir}", folder.path("").display().to_string().trim_end_matches('/').to_owned()),
            ("{front}", format!("{address}:{FRONT}")),
            ("{cache}", format!("{address}:{CACHE}")),
            ("{balancer}", format!("{address}:{BALANCER}")),
            ("{php}", format!("{address}:19000")),
            ("{one}", one.to_string()),
            ("{two}", two.to_string()),
            ("{address}", address.to_string()),
            ("{one.port}", one.port().to_string()),
            ("{two.port}", two.port().to_string()),
        ];
        Self { folder, address, origins, values, children: Vec::new() }
    }

    pub fn write(&self, name: &str, text: &str) {
        self.folder.write(name, self.filled(text));
    }

    fn filled(&self, text: &str) -> String {
        self.values.iter().fold(text.into(), |text, (name, value)| text.replace(name, value))
    }

    pub fn start_php(&mut self) {
        self.write(
            "fpm.conf",
            "[global]\nerror_log = {dir}/fpm.log\n[www]\nlisten = {php}\npm = static\npm.max_children = 2\n",
        );
        let names = std::fs::read_dir("/usr/sbin")
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let program = names.filter(|name| name.starts_with("php-fpm")).max().expect("PHP-FPM is installed");
        self.start(&format!("{program} -n -F -R -y {{dir}}/fpm.conf"), 19_000);
    }

    /// With what is within `http`.
    pub fn start_nginx(&mut self, http: &str) {
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|name| format!("{name}_temp_path {{dir}}/temp;\n"))
            .concat();
        let top = "daemon off; master_process off; pid {dir}/nginx.pid; error_log stderr; events {}";
        self.write(
            "nginx.conf",
            &format!("{top}\nhttp {{\naccess_log off; port_in_redirect off;\n{folders}{http}\n}}\n"),
        );
        self.start("nginx -e stderr -c {dir}/nginx.conf", FRONT);
    }

    pub fn start_apache(&mut self, rest: &str) {
        let modules: String = MODULES
            .split_whitespace()
            .map(|name| format!("LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n"))
            .collect();
        let top = "ServerRoot {dir}\nServerName localhost\nPidFile apache.pid\nDefaultRuntimeDir {dir}\nErrorLog apache.log\n\
            User #65534\nGroup #65534\nTypesConfig /dev/null\nListen {front}\n";
        self.write("apache2.conf", &format!("{modules}{top}{rest}"));
        self.start("apache2 -X -f {dir}/apache2.conf", FRONT);
    }

    pub fn start_haproxy(&mut self, text: &str, port: u16) {
        self.write("haproxy.cfg", text);
        self.start("haproxy -db -f {dir}/haproxy.cfg", port);
    }

    pub fn start_varnish(&mut self, text: &str, port: u16) {
        self.write("default.vcl", text);
        self.start(&format!("varnishd -F -j none -n {{dir}}/varnish -T none -s malloc,16m -p thread_pool_min=10 -a {{address}}:{port} -f {{dir}}/default.vcl"), port);
    }

    fn start(&mut self, command: &str, port: u16) {
        let (command, log) = (
            self.filled(command),
            File::options().create(true).append(true).open(self.folder.path("servers.log")).unwrap(),
        );
        let mut words = command.split(' ');
        let mut program = Command::new(format!("/usr/sbin/{}", words.next().unwrap()));
        let child = program.args(words).stdout(log.try_clone().unwrap()).stderr(log).process_group(0).spawn();
        self.children.push(child.unwrap_or_else(|error| panic!("cannot run {command}: {error}")));
        wait_until(&format!("{command} listens"), || {
            assert!(self.children.last_mut().unwrap().try_wait().unwrap().is_none(), "{command} has ended");
            TcpStream::connect((self.address, port)).is_ok()
        });
    }

    /// Runs Forecourt on the import, of which nothing may be left out.
    pub fn import(&self, arguments: &str) -> Process {
        self.import_with_exit(arguments, 0)
    }

    pub fn import_with_exit(&self, arguments: &str, status: i32) -> Process {
        let outcome = self.folder.run(&format!("import {arguments}"));
        let lines = outcome.assert_exit(status).stdout.lines();
        let own: Vec<_> = lines
            .map(
                |line| {
                    if line.starts_with("listen =") { "listen = '127.0.0.1:0'\nthreads = 1" } else { line }
                },
            )
            .collect();
        self.folder.write("forecourt.toml", own.join("\n"));
        self.folder.serve("run")
    }

    /// What the real server and Forecourt say to each line.
    pub fn answers<'l>(&self, forecourt: &Process, lines: &[&'l str]) -> Vec<(&'l str, Seen, Seen)> {
        let [theirs, ours] = [SocketAddr::from((self.address, FRONT)), forecourt.address()].map(|server| {
            self.origins.forget();
            lines.iter().map(|line| ask(server, line)).collect::<Vec<_>>()
        });
        lines.iter().zip(theirs).zip(ours).map(|((line, theirs), ours)| (*line, theirs, ours)).collect()
    }

    /// Each line starts with the status that it is there to show, so that the two cannot agree by both being broken.
    #[track_caller]
    pub fn compare(&self, arguments: &str, lines: &str) {
        let (statuses, lines): (Vec<_>, Vec<_>) =
            lines.lines().filter_map(|line| line.trim().split_once(' ')).unzip();
        let answers = self.answers(&self.import(arguments), &lines);
        let wrong = answers
            .iter()
            .zip(statuses)
            .filter(|((_, theirs, ours), status)| theirs != ours || theirs.status.to_string() != *status);
        let wrong: Vec<_> = wrong
            .map(|((line, theirs, ours), status)| {
                format!("{status} {line}\n  theirs: {theirs:?}\n  ours:   {ours:?}")
            })
            .collect();
        assert!(wrong.is_empty(), "{}\n{}", wrong.join("\n"), self.folder.read("forecourt.toml"));
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        for child in &mut self.children {
            let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
            let _ = child.wait();
        }
        if std::thread::panicking() {
            eprintln!(
                "the servers' logs:\n{:.4000}{:.2000}",
                self.folder.read("servers.log"),
                self.folder.read("apache.log")
            );
        }
    }
}
