//! Several customers on one server, each in an included file.

use std::fs;

use serde_json::Value;

use super::{edit, kill, server_of};
use crate::alerts::Webhook;
use crate::harness::{Folder, Process, Reply, get, wait_until};

/// A worker that needs no other program: a second Forecourt that serves the folder `app`.
const WORKER: &str =
    "workers = 1\ncommand = ['{forecourt}', 'run', '--root', 'app', '--listen', '127.0.0.1:{port}']";

/// The baker has files, the florist a worker, and the tailor both.
fn three_customers(top: &str) -> Folder {
    let folder = Folder::empty();
    folder.configure(format!("listen = '127.0.0.1:0'\nthreads = 2\ninclude = ['*/site.toml']\n{top}"));
    for (name, lines) in [
        ("baker", "root = 'public'".to_owned()),
        ("florist", format!("pool = 'florist'\n[pool.florist]\n{WORKER}")),
        ("tailor", format!("root = 'public'\npool = 'tailor'\n[pool.tailor]\n{WORKER}\nenv_file = 'env'")),
    ] {
        let site = format!("[[site]]\nhosts = '{name}.test'\naccess_log = 'access.log'\n{lines}\n");
        folder.write(&format!("{name}/site.toml"), site);
        folder.write(&format!("{name}/env"), "");
        ["public", "app"].iter().for_each(|dir| folder.write(&format!("{name}/{dir}/index.html"), name));
    }
    folder
}

#[track_caller]
fn visit(keeper: &Process, name: &str) -> Reply {
    keeper.get(get(&format!("/?{name}")).host(&format!("{name}.test")))
}

#[track_caller]
fn assert_served(keeper: &Process, names: &[&str]) {
    names.iter().for_each(|name| _ = visit(keeper, name).assert_status(200).assert_body(name));
}

fn rename(folder: &Folder, old: &str, new: &str) {
    fs::rename(folder.path(old), folder.path(new)).unwrap();
}

/// The kind and the subject of each trouble, apart from the machine's own disk.
fn troubles(report: &Value) -> Vec<String> {
    let ours = report["troubles"].as_array().unwrap().iter().filter(|it| it["kind"] != "disk-full");
    ours.map(|it| format!("{} {}", it["kind"].as_str().unwrap(), it["subject"].as_str().unwrap())).collect()
}

#[test]
fn of_three_customers_one_is_broken_the_other_two_are_unharmed_and_the_alert_arrives() {
    let hook = Webhook::start();
    let folder = three_customers(&hook.table("0s"));
    rename(&folder, "baker/public", "baker/moved");
    folder.run("check").assert_exit(2).assert_complains("baker/site.toml:4");

    let keeper = folder.serve("run");
    assert_served(&keeper, &["florist", "tailor"]);
    visit(&keeper, "baker").assert_status(503).assert_reason("broken-site");
    keeper.wait_for_log("the site baker.test is DOWN");
    let alert = hook.expect("begin broken-site baker.test");
    assert!(
        alert["detail"].as_str().unwrap().starts_with("baker/site.toml:4: cannot use the folder"),
        "{alert}"
    );

    folder.run("reload").assert_exit(2).assert_complains("baker/site.toml:4");
    folder.run("status").assert_prints("The site baker.test is broken");
    folder.run("explain http://baker.test/").assert_prints("The site is broken: baker/site.toml:4");
    folder.run("explain http://tailor.test/").assert_prints("tailor/site.toml:2: hosts");
    folder.run("doctor --skip=disk,swap,names").assert_exit(0).assert_prints("The site baker.test is broken");
    folder.run("upgrade").assert_exit(0);
    assert_eq!(troubles(&folder.run("alerts --json").json()), ["broken-site baker.test"]);
    assert_served(&keeper, &["florist", "tailor"]);

    // The next message is the end, so neither the reload nor the upgrade has repeated the first.
    rename(&folder, "baker/moved", "baker/public");
    hook.expect("end broken-site baker.test");
    assert_served(&keeper, &["baker", "florist", "tailor"]);
    folder.run("reload").assert_exit(0);
    let test = folder.spawn("alerts --test");
    hook.expect("test test test");
    test.wait().assert_exit(0);

    folder.run("stop").assert_exit(0);
    for (name, count) in [("baker", 2), ("florist", 3), ("tailor", 3)] {
        let log = folder.read(&format!("{name}/access.log"));
        assert_eq!([log.lines().count(), log.matches(&format!("/?{name} ")).count()], [count; 2], "{log}");
    }
}

#[test]
fn a_worker_that_cannot_start_costs_only_its_site_and_is_reported_until_it_does() {
    let hook = Webhook::start();
    let folder = three_customers(&hook.table("0s"));
    rename(&folder, "florist/app", "florist/moved");
    let keeper = folder.serve("run");
    let alert = hook.expect("begin worker-cannot-start florist");
    assert!(alert["detail"].as_str().unwrap().contains("cannot use the folder"), "{alert}");
    visit(&keeper, "florist").assert_status(503);
    for command in ["reload", "upgrade"] {
        folder.run(command).assert_exit(0);
    }
    assert_served(&keeper, &["baker", "tailor"]);
    rename(&folder, "florist/moved", "florist/app");
    hook.expect("end worker-cannot-start florist");
    assert_served(&keeper, &["florist"]);
    folder.run("stop").assert_exit(0);
}

#[test]
fn start_warns_of_the_customers_that_are_broken_and_each_comes_back_by_itself() {
    let folder = three_customers("listen_tls = '127.0.0.1:0'");
    rename(&folder, "tailor/env", "tailor/moved");
    let baker = folder.read("baker/site.toml") + "tls = { cert = 'both.pem', key = 'both.pem' }";
    folder.write("baker/site.toml", baker.replace("'access.log'", "'env/access.log'"));
    for name in ["florist", "tailor"] {
        let text = folder.read(&format!("{name}/site.toml"));
        folder.write(&format!("{name}/site.toml"), text.replace("[[site]]", "[[site]]\ntls = 'local'"));
    }
    let started = folder.run("start --json");
    let steps = std::panic::catch_unwind(|| {
        started.assert_exit(0).assert_complains("warning: A worker of the pool tailor cannot start");
        assert_eq!(troubles(&started.json()), ["broken-site baker.test", "worker-cannot-start tailor"]);
        assert!(folder.read("var/logs/forecourt.log").contains("cannot write the access log"));
        folder.run("upgrade").assert_exit(0);

        rename(&folder, "tailor/moved", "tailor/env");
        let pair = rcgen::generate_simple_self_signed(["baker.test".to_owned()]).unwrap();
        folder.write("baker/both.pem", pair.cert.pem() + &pair.signing_key.serialize_pem());
        wait_until("both are back", || troubles(&folder.status()).is_empty());
    });
    folder.run("stop").assert_exit(0);
    steps.unwrap();
}

#[test]
fn an_upgrade_breaks_no_site_and_a_crash_only_the_one_whose_folder_has_gone() {
    let folder = three_customers("");
    let keeper = folder.serve("run");
    assert_served(&keeper, &["baker", "florist", "tailor"]);
    folder.write("cook/site.toml", "[[site]]\nhosts = 'cook.test'\nrespond = 'cook'");
    folder.run("reload").assert_exit(0);
    assert_served(&keeper, &["cook"]);

    // Only a reload reads the included files.
    folder.write("cook/site.toml", "nonsense");
    rename(&folder, "baker/public", "baker/moved");
    folder.run("upgrade").assert_exit(2).assert_complains("baker/site.toml:4");
    kill(server_of(&folder));
    keeper.wait_for_log("the site baker.test is DOWN");
    visit(&keeper, "baker").assert_status(503);
    assert_served(&keeper, &["cook", "florist", "tailor"]);

    edit(&folder, "'*/site.toml'", "'florist/site.toml'");
    folder.run("reload").assert_exit(0);
    visit(&keeper, "baker").assert_status(421);
    folder.run("stop").assert_exit(0);
}

#[test]
fn a_full_disk_is_reported_once_although_the_ledger_lies_on_it() {
    let (hook, folder) = (Webhook::start(), Folder::empty());
    let site = "[[site]]\nhosts = '*'\nrespond = 'hello'";
    folder.configure(format!("listen = '127.0.0.1:0'\nthreads = 1\ndisk = 0\n{}{site}", hook.table("0s")));
    folder.write("var/placeholder", "");
    // The small disk exists only for this Forecourt and its commands, in namespaces of their own.
    let script = "mount -t tmpfs -o size=4m tmpfs var
        \"$0\" run &
        until [ -e var/alerts/ledger.json ]; do sleep 0.05; done
        cat /dev/zero >var/filler
        until [ -e announced ]; do sleep 0.05; done
        \"$0\" upgrade && until [ -e upgraded ]; do \"$0\" alerts --json | grep -q '\"since\": *[0-9]' && touch upgraded; done
        rm var/filler
        wait";
    let mut command = std::process::Command::new("unshare");
    command.args(["--map-root-user", "--mount", "--pid", "--mount-proc", "--kill-child", "sh", "-c", script]);
    let _keeper = folder.spawn_command(command.arg(crate::harness::PROGRAM));
    for event in ["begin", "end"] {
        let mut exchange = hook.0.next();
        let message: Value = serde_json::from_slice(exchange.read_body(usize::MAX).unwrap()).unwrap();
        exchange.reply(crate::harness::ok(""));
        assert_eq!([&message["event"], &message["kind"]], [event, "disk-full"]);
        assert_eq!(message["subject"], folder.path("var").to_str().unwrap());
        folder.write("announced", "");
    }
}

#[cfg(feature = "outside")]
#[test]
fn php_on_demand_has_children_only_while_it_is_asked_and_its_errors_name_their_site() {
    let folder = Folder::empty();
    let user = rustix::process::geteuid().as_raw();
    let site = |name| format!("[[site]]\nhosts = '{name}.test'\nroot = 'public'\npool = 'php'\n");
    folder.configure(format!(
        "listen = '127.0.0.1:0'\nuser = '{user}'\n[pool.php]\n\
         php = {{ children = 4, on_demand = true, idle_timeout = '1s', ini.log_errors = true }}\n{}{}",
        site("baker"),
        site("florist")
    ));
    folder.write(
        "public/index.php",
        "<?php error_log(\"trouble of {$_SERVER['QUERY_STRING']}\"); echo $_SERVER['QUERY_STRING'];",
    );
    let keeper = folder.serve("run");
    for name in ["baker", "florist"] {
        assert_served(&keeper, &[name]);
        keeper.wait_for_log(&format!("trouble of {name}"));
        let log = keeper.log();
        let line = log.lines().find(|line| line.contains(&format!("trouble of {name}"))).unwrap();
        assert!(line.contains(&format!("warning: site {name}.test: ")), "{line}");
        let master = folder.status()["crews"][0]["workers"][0]["pid"].to_string();
        let is_child = |entry: fs::DirEntry| {
            fs::read_to_string(entry.path().join("status"))
                .is_ok_and(|it| it.contains(&format!("PPid:\t{master}\n")))
        };
        wait_until("the children have ended", || !fs::read_dir("/proc").unwrap().flatten().any(is_child));
    }
    folder.run("stop").assert_exit(0);
}
