//! A pool's own PHP-FPM.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::process::{Pid, Signal, geteuid, kill_process};

use crate::harness::{Folder, wait_until};
use crate::site::{Server, open_folder};

/// It shows that it has begun, and goes on when the test lets it.
const HELD: &str =
    "<?php touch('../tmp/begun'); while (!file_exists('../tmp/go')) { usleep(5000); } echo 'finished';";

fn configure(folder: &Folder, php: &str, site: &str) {
    let user = if geteuid().is_root() { "user = 'www-data'" } else { "" };
    let site = format!("[[site]]\nhosts = '*'\nroot = 'public'\npool = 'php'\n{site}");
    folder.write(
        "forecourt.toml",
        format!("listen = '127.0.0.1:0'\n[pool.php]\n{user}\nphp = {{ {php} }}\n{site}"),
    );
}

fn folder_with(php: &str, site: &str) -> Folder {
    let folder = open_folder();
    folder.write("public/ini.php", "<?php echo ini_get($_SERVER['QUERY_STRING']);");
    folder.write("public/process.php", "<?php echo getmypid(), ' ', posix_getppid();");
    folder.write("public/held.php", HELD);
    configure(&folder, php, site);
    folder
}

/// A child and its parent.
fn processes(server: &Server) -> [String; 2] {
    let text = server.get("/process.php").assert_status(200).text();
    text.split_once(' ').map(|(child, parent)| [child, parent].map(Into::into)).unwrap()
}

fn is_alive(pid: &str) -> bool {
    fs::read_to_string(Path::new("/proc").join(pid).join("stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn it_runs_under_its_user_with_its_settings_kept_as_text() {
    let odd = r#"a"; b='${HOME}' \ E_ALL"#;
    let ini = format!(
        "user_agent = '''{odd}''', opcache.memory_consumption = 64, error_reporting = 'E_ERROR | E_PARSE'"
    );
    let folder = folder_with(&format!("children = 2, ini = {{ {ini} }}"), "");
    let server = Server::start(&folder);
    server.get("/ini.php?user_agent").assert_body(odd);
    server.get("/ini.php?opcache.memory_consumption").assert_body("64");
    server.get("/ini.php?error_reporting").assert_body("5");
    for pid in processes(&server) {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        assert!(!status.contains("Uid:\t0\t"), "{status}");
    }
    assert_eq!(folder.run("check --print --json").json()["pool"]["php"]["php"]["children"], 2);
}

#[test]
fn root_does_not_run_it_without_a_user() {
    let folder = folder_with("", "");
    let file = fs::read_to_string(folder.path("forecourt.toml")).unwrap();
    folder.write("forecourt.toml", file.replace("user = 'www-data'", ""));
    if geteuid().is_root() {
        folder.run("run").assert_exit(2).assert_complains("the pool `php` would run as root");
    } else {
        let server = Server::start(&folder);
        let [child, _] = processes(&server);
        assert_eq!(fs::metadata(format!("/proc/{child}")).unwrap().uid(), geteuid().as_raw());
    }
}

#[test]
fn a_reload_lets_a_running_script_finish_and_a_faulty_one_changes_nothing() {
    let folder = folder_with("ini.memory_limit = '100M'", "");
    let server = Server::start(&folder);
    let [_, old] = processes(&server);
    let held = server.send("/held.php");
    wait_until("the script runs", || folder.path("tmp/begun").exists());
    configure(&folder, "ini.memory_limit = '200M'", "");
    let reload = folder.spawn("reload");
    wait_until("the new one answers", || {
        server.get("/ini.php?memory_limit").assert_status(200).text() == "200M"
    });
    folder.write("tmp/go", "");
    held.reply().assert_body("finished");
    reload.wait().assert_exit(0);
    wait_until("the old one ends", || !is_alive(&old));

    for (php, cause) in [
        ("ini.extension = 'no-such-extension'", "no-such-extension"),
        ("program = '/no/php-fpm'", "cannot run /no/php-fpm"),
    ] {
        configure(&folder, php, "");
        folder.run("reload").assert_exit(1).assert_complains(cause);
        server.get("/ini.php?memory_limit").assert_body("200M");
    }
}

#[test]
fn it_is_replaced_when_it_dies_and_ends_with_the_keeper() {
    let folder = folder_with("children = 1", "");
    let server = Server::start(&folder);
    let [child, parent] = processes(&server);
    kill_process(Pid::from_raw(parent.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    wait_until("its child is ended too", || !is_alive(&child));
    wait_until("another answers", || server.get("/process.php").head.status.is_success());

    let family = processes(&server);
    server.kill();
    wait_until("all of it ends", || !family.iter().any(|pid| is_alive(pid)));
}

#[test]
fn a_sites_own_prepend_file_still_runs() {
    let folder = folder_with("", "");
    let ini = format!(
        "auto_prepend_file = '{}', open_basedir = '{}'",
        folder.path("all.php").display(),
        folder.path("").display()
    );
    configure(&folder, &format!("ini = {{ {ini} }}"), "profile = 'wordpress'");
    folder.write("all.php", "<?php $first = 'php.ini';");
    folder.write("firewall.php", "<?php $first = '.user.ini';");
    folder.write(
        "public/shop/.user.ini",
        format!("auto_prepend_file = '{}'", folder.path("firewall.php").display()),
    );
    for name in ["public/a.php", "public/shop/deep/a.php"] {
        folder.write(name, "<?php echo $first, isset($wp_filter) ? ' and ours' : '';");
    }
    let server = Server::start(&folder);
    server.get("/a.php").assert_body("php.ini and ours").assert_no_header("Cache-Groups");
    server.get("/shop/deep/a.php").assert_body(".user.ini and ours");
}
