//! Which variables a pool's workers get, and what PHP can read of the server's.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::edit;
use super::site::{GUNICORN, Site, folder};
use crate::harness::{Folder, PROGRAM, get, wait_until};

/// The keeper has a secret in its own environment.
fn start(folder: Folder) -> Site {
    let mut command = Command::new(PROGRAM);
    let keeper =
        folder.spawn_command(command.arg("run").env("KEEPER_SECRET", "hush").env("TZ", "Asia/Tokyo"));
    keeper.address();
    Site { keeper, folder }.ready()
}

#[test]
fn a_pool_sees_neither_another_pools_secrets_nor_the_keepers() {
    let other =
        format!("[pool.other]\n{GUNICORN}\nworkers = 1\n[[site]]\nhosts = 'other.test'\npool = 'other'");
    let folder = folder(&format!("{GUNICORN}\nworkers = 1\n{other}"));
    let site = start(folder);
    let both = |name: &str| {
        let target = format!("/env?{name}");
        [site.get(&target).text(), site.keeper.get(get(&target).host("other.test")).text()]
    };
    assert_eq!([both("KEEPER_SECRET"), both("TZ")], [["unset"; 2], ["Asia/Tokyo"; 2]]);
    assert!(site.keeper.log().contains("KEEPER_SECRET"), "{}", site.keeper.log());

    site.folder.write("app.env", "# The shop's.\r\nPASSWORD='a$b {port}'\r\n");
    edit(&site.folder, "[pool.app]", "[pool.app]\nenv_file = 'app.env'");
    edit(&site.folder, "[pool.other]", "[pool.other]\ninherit_env = ['KEEPER_*']");
    site.folder.run("reload").assert_exit(0);
    assert_eq!([both("PASSWORD"), both("KEEPER_SECRET")], [["a$b {port}", "unset"], ["unset", "hush"]]);
}

#[test]
fn a_single_application_inherits_the_whole_environment() {
    start(folder(&format!("{GUNICORN}\nworkers = 1"))).get("/env?KEEPER_SECRET").assert_body("hush");
}

#[test]
fn a_reload_follows_the_env_file_and_a_faulty_one_changes_nothing() {
    let folder = folder(&format!("{GUNICORN}\nworkers = 1\nenv_file = 'app.env'"));
    edit(&folder, "pool = 'app'", "pool = 'app'\nroot = '.'");
    folder.run("check").assert_exit(2).assert_complains("there is no file");
    folder.write("app.env", "PASSWORD=first");
    let site = start(folder);
    site.get("/env?KEEPER_SECRET").assert_body("unset");
    assert!(!site.get("/app.env").text().contains("first"));
    let workers = site.workers();
    site.folder.run("reload").assert_exit(0);
    site.folder.write("app.env", "PASSWORD=second\nhush");
    for verb in ["check", "reload"] {
        site.folder.run(verb).assert_exit(2).assert_complains("line 2 is not of the form NAME=value");
    }
    assert_eq!(site.workers(), workers);
    site.folder.write("app.env", "PASSWORD=second");
    site.folder.run("reload").assert_exit(0);
    site.get("/env?PASSWORD").assert_body("second");
}

#[test]
fn php_as_init_wordpress_sets_it_up_can_read_neither_keys_nor_the_cache() {
    const SCRIPT: &str = "<?php echo getenv('PASSWORD'), ': ';
        foreach (['php.env', 'var/cache/index.sqlite', 'var/certificates', 'forecourt.toml'] as $name)
            if (is_readable(\"../$name\")) echo $name;";
    let folder = Folder::empty();
    fs::set_permissions(folder.path(""), Permissions::from_mode(0o755)).unwrap();
    folder.write("public/wp-load.php", "");
    folder.write("public/index.php", SCRIPT);
    folder.write("php.env", "PASSWORD=hush");
    fs::set_permissions(folder.path("php.env"), Permissions::from_mode(0o600)).unwrap();
    folder.run("init wordpress . --listen 127.0.0.1:0").assert_exit(0);
    edit(&folder, "listen =", "listen_tls = '127.0.0.1:0'\nlisten =");
    edit(&folder, "[[site]]", "[[site]]\ntls = 'local'\nredirect_https = false");
    let site = Site::run(folder).ready();
    let page = site.get("/").text();
    let doctor = site.folder.run("doctor --skip=disk,swap,names,databases");
    if rustix::process::geteuid().is_root() {
        assert!(site.folder.path("var/certificates").exists());
        assert_eq!(page, ": forecourt.toml");
        assert!(!doctor.assert_prints("the pool php runs as").stdout.contains("can read"), "{doctor:#?}");
    } else {
        doctor.assert_prints("An application can read the certificates' keys and the cache");
    }
    edit(&site.folder, "[pool.php]", "[pool.php]\nenv_file = 'php.env'");
    site.folder.run("reload").assert_exit(0);
    site.get("/?again").assert_body(format!("hush{page}"));
    site.folder.run("stop").assert_exit(0);
}

#[test]
fn a_pools_variables_act_on_the_worker_and_not_on_its_launcher() {
    let folder = Folder::empty();
    // The loader complains of a missing library once for each program that starts with the variable.
    folder.write("app.env", "LD_PRELOAD=/missing/from-file.so");
    folder.configure(
        "listen = '127.0.0.1:0'\n[pool.app]\nprotocol = 'other'\nenv_file = 'app.env'\n\
         command = ['/bin/sh', '-c', 'echo started with $LD_PRELOAD >&2; unset LD_PRELOAD; exec sleep 600']\n\
         [[site]]\nhosts = '*'\nrespond = { status = 404 }",
    );
    let _keeper = folder.serve("run");
    let log = || fs::read_to_string(folder.path("var/logs/pool-app.log")).unwrap_or_default();
    wait_until("the worker has started", || log().contains("started with /missing/from-file.so"));
    assert_eq!(log().matches("from LD_PRELOAD").count(), 1, "{}", log());
}

#[test]
fn root_reads_no_env_file_of_another_user_or_behind_their_link() {
    let folder = folder(&format!("{GUNICORN}\nuser = 'nobody'\nenv_file = 'app.env'"));
    folder.write("blog.env", "PASSWORD=hush");
    std::os::unix::fs::symlink("blog.env", folder.path("app.env")).unwrap();
    folder.run("check").assert_exit(0);
    if rustix::process::geteuid().is_root() {
        let give = |name, user| std::os::unix::fs::lchown(folder.path(name), Some(user), None).unwrap();
        give("blog.env", 1);
        folder.run("check").assert_exit(2).assert_complains("neither to root nor to the pool's user");
        give("blog.env", 65534);
        folder.run("check").assert_exit(0);
        give("app.env", 65534);
        folder.run("check").assert_exit(2).assert_complains("does not belong to root");
    }
}
