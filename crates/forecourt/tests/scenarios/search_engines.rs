//! Verifying search engines, with the system's resolver and a name server of the test's own.

use std::net::{Ipv4Addr, UdpSocket};
use std::process::Command;
use std::sync::{Arc, Mutex};

use crate::challenge::open;
use crate::harness::{Scenario, Setup, wait_until};
use crate::queueing::{occupy, queue, while_waiters_look};

const IS_ISOLATED: &str = "FORECOURT_TEST_HAS_OWN_NETWORK";
const GOOGLEBOT: &str = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)";
const TYPE_A: u8 = 1;
const TYPE_PTR: u8 = 12;
/// For 192.0.2.1 and up: its name, and the last part of the address that this name leads to.
const NAMES: [(&str, u8); 4] = [
    ("crawl-1.googlebot.com", 1),
    ("crawl-2.googlebot.com", 99),
    ("crawl.notgooglebot.com", 3),
    ("4.bc.googleusercontent.com", 4),
];

/// Runs this test again with a network of its own, in which 127.0.0.1 is the name server.
fn run_isolated(test: &str) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("resolv.conf"), "nameserver 127.0.0.1\n").unwrap();
    std::fs::write(folder.path().join("nsswitch.conf"), "hosts: dns\n").unwrap();
    let script = r#"ip link set lo up && mount --bind resolv.conf /etc/resolv.conf &&
        mount --bind nsswitch.conf /etc/nsswitch.conf && exec "$0" --exact "$1""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "--mount", "sh", "-c", script]);
    command.arg(std::env::current_exe().unwrap()).arg(test).env(IS_ISOLATED, "1").current_dir(&folder);
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}

/// Starts the name server, and gives the list of the names that it is asked for.
fn serve_names() -> Arc<Mutex<Vec<String>>> {
    let (socket, asked) = (UdpSocket::bind("127.0.0.1:53").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let list = asked.clone();
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((_, peer)) = socket.recv_from(&mut query) {
            let (mut at, mut labels) = (12, Vec::new());
            while query[at] > 0 {
                labels.push(str::from_utf8(&query[at + 1..][..query[at].into()]).unwrap());
                at += 1 + usize::from(query[at]);
            }
            let (name, kind) = (labels.join("."), query[at + 2]);
            let mut reply = query[..at + 5].to_vec();
            let data = record(&name, kind);
            reply[2..12].copy_from_slice(&[0x81, 0x80, 0, 1, 0, data.is_some().into(), 0, 0, 0, 0]);
            if let Some(data) = data {
                reply.extend([0xC0, 12, 0, kind, 0, 1, 0, 0, 0, 60, 0, data.len() as u8]);
                reply.extend(data);
            }
            list.lock().unwrap().push(name);
            socket.send_to(&reply, peer).unwrap();
        }
    });
    asked
}

fn record(name: &str, kind: u8) -> Option<Vec<u8>> {
    match kind {
        TYPE_A => NAMES.iter().find(|(own, _)| *own == name).map(|(_, last)| vec![192, 0, 2, *last]),
        TYPE_PTR => {
            let (host, _) = NAMES.get(name.split('.').next()?.parse::<usize>().ok()? - 1)?;
            let labels = host.split('.').chain([""]);
            Some(labels.flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes())).collect())
        }
        _ => None,
    }
}

#[test]
fn only_an_address_whose_name_is_the_engines_and_leads_back_gets_its_class() {
    if std::env::var_os(IS_ISOLATED).is_none() {
        return run_isolated(std::thread::current().name().unwrap());
    }
    let asked = serve_names();
    let reverse_lookups = || asked.lock().unwrap().iter().filter(|name| name.ends_with(".arpa")).count();
    let setup = Setup::top("trusted_proxies = '127.0.0.1'\nproxy_protocol = false");
    let site = Scenario::with(
        setup.with_pool("max_active = 1\ntimeout = '1h'\nqueue.timeout = '1h'").with_site("challenge = true"),
    );
    let crawl = |page: &str, last: u8| {
        let address = Ipv4Addr::new(192, 0, 2, last).to_string();
        open(&format!("/{page}/{last}")).header("User-Agent", GOOGLEBOT).header("X-Forwarded-For", &address)
    };
    site.fetch(crawl("quiet", 1), crate::harness::ok(""));
    assert_eq!(reverse_lookups(), 0, "nothing is looked up while nobody waits");

    let _held = occupy(&site);
    let engines = || site.report().pools[0].demand.classes[4].queued;
    let _first = [5, 4, 3, 2, 1].map(|last| queue(&site, crawl("first", last)));
    while_waiters_look(&site, "the engine is verified", || engines() > 0 && reverse_lookups() >= 5);
    let is_looking_up = |task: std::fs::DirEntry| {
        std::fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name.trim() == "reverse-dns")
    };
    wait_until("the lookups end", || {
        !std::fs::read_dir("/proc/self/task").unwrap().flatten().any(is_looking_up)
    });
    let _second = [5, 4, 3, 2, 1].map(|last| queue(&site, crawl("second", last)));
    assert_eq!((engines(), reverse_lookups()), (2, 5));
}
