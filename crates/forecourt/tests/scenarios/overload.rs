//! Who gives way when memory or descriptors run short, and that all which a client makes us hold is counted.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use forecourt_runtime::Charge;
use forecourt_wire::http1::Framing;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::harness::{
    Connection, Folder, Origin, PROGRAM, Process, Protocol, Scenario, Setup, TlsClient, answer, gzip, noise,
    ok, wait_until,
};
use crate::multiplexed_bodies::over_both;
use crate::streams::write_until_stuck;

const POST: &str = "POST / HTTP/1.1\r\nHost: a\r\n";
/// No timeout can pass while a test runs.
const PATIENT: Setup = Setup {
    top: "threads = 1\nmemory = '16MB'\ntimeouts = { head = '1000h', body = '1000h', send = '1000h', idle = '1000h' }",
    pool: "timeout = '1000h'",
    site: "",
    files: &[],
};

fn used(site: &Scenario) -> usize {
    site.server().shared().budget.used()
}

/// Takes seven eighths of the memory for requests, and a little more.
fn crowd(site: &Scenario) -> Charge {
    let budget = &site.server().shared().budget;
    budget.charge(budget.limit() / 100 * 88)
}

fn serve_with_few_files(origin: &Origin) -> (Process, Folder) {
    let folder = Folder::with(Setup::top("threads = 1"), origin);
    let process =
        folder.spawn_command(Command::new("sh").args(["-c", "ulimit -n 128; exec \"$0\" run", PROGRAM]));
    (process, folder)
}

#[test]
fn when_memory_is_short_whoever_keeps_us_waiting_gives_way_but_not_who_waits_for_us() {
    let site = Scenario::with(PATIENT);
    let [mut silent, mut idle, mut head, mut upload, mut reader, mut patient] =
        [(); 6].map(|()| site.connect());
    idle.write(format!("{POST}\r\n"));
    site.origin.next().reply(answer(204, ""));
    idle.reply();
    head.write(POST);
    upload.write(format!("{POST}Content-Length: 10\r\n\r\n12345"));
    let mut uploading = site.origin.next();
    reader.write(format!("{POST}\r\n"));
    let mut download = site.origin.next();
    download.begin(answer(200, ""), Framing::UntilClose);
    patient.write(format!("{POST}\r\n"));
    let slow = site.origin.next();

    let crowding = crowd(&site);
    site.while_time_passes(|| {
        silent.link.assert_closed();
        idle.link.assert_closed();
        for client in [&mut head, &mut upload] {
            client.reply().assert_status(503).assert_reason("overloaded");
        }
        wait_until("the reader is dropped too", || {
            write_until_stuck(&download.link.stream);
            site.report().connections == 1
        });
    });
    assert!(std::io::copy(&mut reader.link.stream, &mut std::io::sink()).is_err());
    assert!(uploading.read_body(usize::MAX).is_err());
    site.wait_for_log("clients are being cut off, because the share of `memory`");
    drop(crowding);
    slow.reply(answer(200, "late"));
    patient.reply().assert_body("late");
}

#[test]
fn unfinished_heads_make_room_for_a_newcomer_and_only_as_many_as_it_takes() {
    let site = Scenario::with(PATIENT);
    let hold_head = || {
        let (before, mut client) = (used(&site), site.connect());
        client.write(format!("{POST}Cookie: {}", "c".repeat(3000)));
        wait_until("its head is held", || used(&site) > before + 3000);
        client
    };
    let mut oldest = hold_head();
    site.advance(5);
    let clients: Vec<_> = (0..100).map(|_| hold_head()).collect();
    // Only the oldest has been there long enough, and it makes too little room.
    let budget = &site.server().shared().budget;
    let _crowding = budget.charge(budget.limit() - budget.used());
    oldest.reply().assert_status(503).assert_reason("overloaded");
    site.advance(5);
    wait_until("there is room", || used(&site) <= budget.limit() / 8 * 7);
    let newcomer = site.connect().send("/");
    site.origin.next().reply(ok("page"));
    newcomer.reply().assert_body("page");
    assert!(site.report().connections as usize > clients.len() / 3);
}

#[test]
fn of_a_crowd_that_waited_for_one_compressed_page_only_as_many_unpack_it_as_there_is_room_for() {
    let site = Scenario::with(PATIENT);
    let first = site.connect().send("/");
    let exchange = site.origin.next();
    let mut crowd: Vec<_> = (0..30).map(|_| site.connect().send("/")).collect();
    site.wait_for_waiters(30);
    let bomb = gzip(&vec![b' '; 1 << 20]).repeat(64);
    exchange.reply(ok(bomb).header("Content-Type", "text/html").header("Content-Encoding", "gzip"));
    let statuses = crowd.iter_mut().map(|visitor| visitor.read(0).head.status.0);
    let refused = statuses.filter(|status| *status == 503).count();
    assert!((15..30).contains(&refused), "{refused}");
    drop((first, crowd));
    wait_until("there is room", || !site.server().shared().budget.is_tight());
    site.fetch("/other", ok("other")).assert_body("other");
}

#[test]
fn a_stream_that_is_not_read_gives_way_and_then_its_connection() {
    over_both(Setup { top: "timeouts = { send = '1000h', idle = '1000h' }", ..PATIENT }, |site| {
        site.fetch("/large", ok(noise(1, 8 << 20)));
        let session = site.session();
        let mut unread = session.send("/large");
        unread.read(1);
        let _crowding = crowd(&site);
        site.while_time_passes(|| session.wait_until_closed());
        unread.assert_broken();
    });
}

#[test]
fn an_unfinished_handshake_counts_with_all_that_was_sent() {
    let site = Scenario::over(Protocol::Http2, Setup::default());
    let hello = [&[1, 0, 0xfd, 0xe8][..], &[0; 60_000]].concat();
    let (mut client, mut sent) = (Connection::open(site.tls_address()), 0);
    for part in hello.chunks(15_001) {
        client.write([&[22, 3, 1][..], &(part.len() as u16).to_be_bytes(), part].concat());
        sent += part.len();
        wait_until("it is counted", || used(&site) > sent);
    }
    drop(client);
    wait_until("nothing is held", || used(&site) == 0);
}

#[test]
fn an_unfinished_http2_head_counts_as_the_largest_that_it_could_be() {
    let site = Scenario::over(Protocol::Http2, Setup::default());
    let mut client =
        TlsClient::new(&site.local_root(), "h2").connect(site.tls_address(), "localhost").unwrap();
    let (settings, headers) = ([0, 0, 0, 4, 0, 0, 0, 0, 0], [0, 0, 1, 1, 0, 0, 0, 0, 1, 0x82]);
    client.write([&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &settings, &headers].concat());
    wait_until("it is counted", || used(&site) > 192 << 10);
    drop(client);
    wait_until("nothing is held", || used(&site) == 0);
}

#[test]
fn silent_clients_cannot_take_the_descriptors_that_a_visitor_needs() {
    let origin = Origin::start();
    let (server, _folder) = serve_with_few_files(&origin);
    let mut silent: Vec<_> = (0..200).map(|_| Connection::open(server.address())).collect();
    server.fetch("/", &origin, ok("page")).assert_body("page");
    server.get("/").assert_hit();
    server.wait_for_log("being cut off, because the limit of 128 open files is nearly reached");
    silent[0].link.assert_closed();
}

#[test]
fn with_no_descriptor_left_and_nobody_to_give_way_a_newcomer_is_refused_and_not_left_waiting() {
    let origin = Origin::start();
    let (server, _folder) = serve_with_few_files(&origin);
    let address = server.address();
    let ask = |_| {
        let mut client = TcpStream::connect(address).unwrap();
        // It may have been refused already.
        let _ = client.write_all(b"GET / HTTP/1.1\r\nHost: example.test\r\nConnection: close\r\n\r\n");
        client
    };
    let first = server.send("/");
    let exchange = origin.next();
    let clients: Vec<_> = (0..200).map(ask).collect();
    server.wait_for_log("a client was refused, because the limit of 128 open files");
    exchange.reply(ok("page"));
    first.reply().assert_body("page");
    let is_refused = |mut client: TcpStream| {
        let mut reply = String::new();
        let _ = client.read_to_string(&mut reply);
        reply.starts_with("HTTP/1.1 503") && reply.contains("detail=overloaded")
    };
    assert!(clients.into_iter().any(is_refused));
}

#[test]
fn a_probe_for_which_we_have_no_descriptor_is_not_held_against_the_server() {
    let (origin, pool) =
        (Origin::start(), "health = { path = '/ok', every = '100ms', timeout = '1m', fall = 1 }");
    let folder = Folder::with(Setup::pool(pool), &origin);
    let server = folder.serve("run");
    let (probe, status) = (origin.next(), folder.run("status --json").json());
    let pid = Pid::from_raw(status["server_pid"].as_i64().unwrap() as i32);
    let none = Rlimit { current: Some(0), ..getrlimit(Resource::Nofile) };
    let usual = prlimit(pid, Resource::Nofile, none).unwrap();
    probe.reply(ok("well"));
    std::thread::sleep(Duration::from_millis(500));
    prlimit(pid, Resource::Nofile, usual).unwrap();
    let _next_probe = origin.next();
    assert_eq!(
        folder.run("status --json").json()["pools"][0]["servers"][0]["state"],
        status["pools"][0]["servers"][0]["state"]
    );
    drop(server);
}

#[test]
fn a_reload_lets_go_of_the_old_plan_without_waiting_for_a_visitor() {
    let mut site = Scenario::over(Protocol::Http3, Setup::default());
    let old = Arc::downgrade(site.server().shared());
    site.reload(Setup::default());
    wait_until("nothing holds the old plan", || old.strong_count() == 0);
    site.fetch("/", ok("page")).assert_body("page");
}
