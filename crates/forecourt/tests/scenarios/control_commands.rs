//! `status` and `purge`, with the real binary.

use crate::harness::{Ask, Folder, Setup, get, ok, serve_site};

const PAGES: [&str; 4] = ["a.test/news/1", "a.test/news/2", "a.test/about", "b.test/news/1"];

const TWO_SITES: &str = "hosts = 'a.test'\ncache.grace = '1h'\n[[site]]\nhosts = 'b.test'\npool = 'app'";

fn page(url: &str) -> Ask {
    let (host, path) = url.split_at(url.find('/').unwrap());
    get(path).host(host)
}

#[test]
fn status_reports_the_requests_and_the_pool_even_while_the_file_is_being_edited() {
    let (origin, folder) = Folder::with_origin(Setup::top("threads = 1"));
    assert_eq!(folder.run("status --json").assert_exit(1).json()["ok"], false);
    let server = folder.serve("run");
    server.fetch("/", &origin, ok("page"));
    server.get("/").assert_hit();
    folder.configure("unfinished = true");

    let text = folder.run("status");
    text.assert_exit(0).assert_prints("2, 50.0% from the cache").assert_prints("1 not-cached");
    text.assert_prints(&format!("{}: up, 0 active, 1 request", origin.url()));
    let report = folder.run("status --json").json();
    assert_eq!(report["requests"]["hits"], 1);
    assert_eq!(report["listen"][0], server.address().to_string());
}

#[test]
fn each_form_of_purge_removes_what_it_names_and_no_more() {
    let (origin, folder, server) = serve_site(Setup::site(TWO_SITES));
    let mut missing = PAGES.to_vec();
    for (arguments, gone) in [
        ("http://a.test/news/1", &[0][..]),
        ("https://A.test/about b.test/news/1", &[2, 3]),
        ("/news/1", &[0, 3]),
        ("/news/1 --site b.test", &[3]),
        ("--prefix http://a.test/news/", &[0, 1]),
        ("--prefix /news/", &[0, 1, 3]),
        ("--pattern /2$", &[1]),
        ("--tag /news/1", &[0, 3]),
        ("--tag /news/1 --site a.test", &[0]),
        ("--site a.test", &[0, 1, 2]),
        ("--all", &[0, 1, 2, 3]),
    ] {
        for url in missing {
            server.fetch(page(url), &origin, ok("").header("Surrogate-Key", &page(url).request.target));
        }
        folder.run(&format!("purge {arguments}")).assert_exit(0).assert_prints("Purged: ");
        let is_gone = |url: &&str| server.get(page(url).only_if_cached()).head.status.0 == 504;
        missing = PAGES.into_iter().filter(is_gone).collect();
        assert_eq!(missing, gone.iter().map(|at| PAGES[*at]).collect::<Vec<_>>(), "{arguments}");
    }
}

#[test]
fn a_soft_purge_leaves_the_page_to_be_served_while_it_is_refreshed() {
    let (origin, folder, server) = serve_site(Setup::site(TWO_SITES));
    server.fetch(page("a.test/"), &origin, ok("old"));
    assert_eq!(
        folder.run("purge --soft --json http://a.test/").assert_exit(0).json()["purged"]["soft"],
        true
    );
    server.get(page("a.test/")).assert_body("old");
    origin.expect("GET /");
}

#[test]
fn a_purge_that_cannot_be_done_never_exits_0() {
    let folder = Folder::without_origin(Setup::site(TWO_SITES));
    folder.run("purge --all").assert_exit(1).assert_complains("not running");
    let _server = folder.serve("run");
    folder.run("purge http://c.test/").assert_exit(2).assert_complains("no site has the host `c.test`");
    for arguments in ["--pattern (", "--tag=", "--site=", "--prefix=", "--all /a"] {
        folder.run(&format!("purge {arguments}")).assert_exit(2);
    }
}

#[test]
fn a_path_without_its_slash_is_not_taken_for_a_host() {
    let folder = Folder::without_origin(Setup::site("hosts = ['intranet', '*']"));
    let _server = folder.serve("run");
    for arguments in ["news", "news/1", "--prefix news/"] {
        folder.run(&format!("purge {arguments}")).assert_exit(2).assert_complains("write /news");
    }
    folder.run("purge intranet/a localhost/a http://news/1").assert_exit(0);
}
