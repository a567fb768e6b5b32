//! A FastCGI server that misbehaves.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::harness::{PATIENCE, Scenario, Setup, ask, wait_until};

const END: u8 = 3;
const STDIN: u8 = 5;
const STDOUT: u8 = 6;
const STDERR: u8 = 7;
const FRESH: &str = "Cache-Control: max-age=60\r\n";

struct Gateway {
    listener: TcpListener,
    site: Scenario,
}

fn record(kind: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let [high, low] = (content.as_ref().len() as u16).to_be_bytes();
    [&[1, kind, 0, 1, high, low, 3, 0], content.as_ref(), b"pad"].concat()
}

fn whole(body: &str) -> Vec<u8> {
    [record(STDOUT, format!("{FRESH}\r\n{body}")), record(STDOUT, ""), record(END, [0; 8])].concat()
}

impl Gateway {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let pool = &format!("servers = 'fastcgi://{}'", listener.local_addr().unwrap());
        let files = &[("public/index.php", "source")];
        Self {
            listener,
            site: Scenario::with(
                Setup::pool(pool).with_site("root = 'public'\njob = true").with_files(files),
            ),
        }
    }

    /// The next connection, once its whole request has arrived.
    fn next(&self) -> TcpStream {
        let mut accepted = None;
        wait_until("a request reaches the FastCGI server", || {
            accepted = self.listener.accept().ok();
            accepted.is_some()
        });
        let (mut stream, mut header) = (accepted.unwrap().0, [0; 8]);
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        while !matches!(header, [_, STDIN, _, _, 0, 0, ..]) {
            stream.read_exact(&mut header).unwrap();
            let length = usize::from(u16::from_be_bytes([header[4], header[5]])) + usize::from(header[6]);
            stream.read_exact(&mut vec![0; length]).unwrap();
        }
        stream
    }

    fn fetch(&self, target: &str, output: &[u8]) -> crate::harness::Reply {
        let pending = self.site.send(target);
        self.next().write_all(output).unwrap();
        pending.reply()
    }
}

#[test]
fn output_in_many_records_is_one_cached_page_and_errors_go_to_the_log() {
    let gateway = Gateway::start();
    let text = format!("{FRESH}\r\npage");
    let pieces = text.bytes().flat_map(|byte| record(STDOUT, [byte])).collect();
    let output = [record(STDERR, "PHP Warning: old\n"), pieces, record(END, [0; 8])].concat();
    gateway.fetch("/", &output).assert_body("page");
    gateway.site.wait_for_fetches();
    gateway.site.get("/").assert_hit().assert_body("page");
    gateway.site.wait_for_log("PHP Warning: old");
}

#[test]
fn output_without_its_end_record_is_never_stored_or_passed_as_whole() {
    let gateway = Gateway::start();
    for length in ["", "Content-Length: 4\r\n"] {
        let target = format!("/{}", length.len());
        let (mut pending, mut stream) = (gateway.site.send(&*target), gateway.next());
        stream.write_all(&record(STDOUT, format!("{FRESH}{length}\r\npa"))).unwrap();
        pending.read(2).assert_status(200);
        stream.write_all(&[record(STDOUT, "ge"), record(STDOUT, "")].concat()).unwrap();
        drop(stream);
        pending.assert_broken();
        gateway.site.wait_for_fetches();
        gateway.fetch(&target, &whole("again")).assert_body("again");
    }
}

#[test]
fn an_empty_page_needs_its_end_record_too() {
    let gateway = Gateway::start();
    gateway.fetch("/", &record(STDOUT, format!("{FRESH}Content-Length: 0\r\n\r\n"))).assert_status(502);
    gateway.fetch("/", &whole("again")).assert_body("again");
}

#[test]
fn what_is_not_a_fastcgi_response_gives_502_with_a_reason() {
    let gateway = Gateway::start();
    for (output, reason) in [
        (Vec::new(), "origin-hung-up"),
        (record(END, [0; 8]), "origin-hung-up"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec(), "origin-garbled"),
        (record(99, "what"), "origin-garbled"),
        (record(END, [0, 0, 0, 0, 2, 0, 0, 0]), "origin-garbled"),
        ([record(STDOUT, "A: no end"), record(END, [0; 8])].concat(), "origin-garbled"),
        (record(STDOUT, "Status: soon\r\n\r\n"), "origin-garbled"),
    ] {
        gateway.fetch("/", &output).assert_status(502).assert_reason(reason);
    }
}

#[test]
fn a_silent_server_times_out_and_the_last_good_page_covers_a_broken_one() {
    let gateway = Gateway::start();
    gateway.fetch("/", &whole("good"));
    gateway.site.wait_for_fetches();
    let (pending, _silent) = (gateway.site.send("/slow"), gateway.next());
    gateway.site.while_time_passes(|| pending.reply()).assert_status(504);
    gateway.site.advance(61);
    gateway.fetch("/", b"").assert_status(200).assert_body("good");
}

#[test]
fn an_upload_takes_no_worker_until_it_has_all_arrived() {
    let gateway = Gateway::start();
    let mut slow = gateway.site.connect();
    slow.write("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\nExpect: 100-continue\r\n\r\n");
    slow.reply().assert_status(100);
    slow.write("ha");
    let quick = gateway.site.send(ask("POST", "/").body("x"));
    gateway.next().write_all(&whole("quick")).unwrap();
    quick.reply().assert_body("quick");
    slow.write("lf");
    gateway.next().write_all(&whole("slow")).unwrap();
    slow.reply().assert_body("slow");
}

#[test]
fn an_upload_that_cannot_be_kept_is_refused_and_the_log_says_why() {
    let Gateway { site, listener: _listener } = Gateway::start();
    std::fs::create_dir(site.folder().join(format!("var/spool-{}-0", std::process::id()))).unwrap();
    let mut connection = site.send_raw("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000\r\n\r\n");
    connection.write([0; 66_000]);
    connection.reply().assert_status(503);
    site.wait_for_log("cannot keep an upload in");
}

#[test]
fn a_script_can_be_run_as_a_job() {
    let gateway = Gateway::start();
    let job = gateway.site.get(ask("POST", "/report").later().body("a=1")).job();
    gateway.next().write_all(&whole("report")).unwrap();
    gateway.site.get(job).assert_body("report");
}
