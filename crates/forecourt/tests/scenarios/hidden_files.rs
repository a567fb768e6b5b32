//! What is never served, by any spelling or link.

use crate::harness::{Folder, Scenario, Setup, get};

#[track_caller]
fn assert_withheld(site: &Scenario, targets: &[&str]) {
    for target in targets {
        // A range takes a request past the short cut.
        for request in [get(target), get(target).header("Range", "bytes=0-")] {
            let reply = site.get(request);
            assert!(matches!(reply.head.status.0, 400 | 404), "{target}: {reply:?}");
        }
    }
}

const FILES: &[(&str, &str)] = &[("public/a.txt", "open"), ("secret.txt", "s"), ("public-old/a.txt", "s")];

#[test]
fn no_spelling_leads_out_of_the_root() {
    let site = Scenario::without_pool("root = 'public'", FILES);
    site.get("/x/../a.txt").assert_body("open");
    let whole = format!("/{}/secret.txt", site.folder().display());
    assert_withheld(&site, &["/../secret.txt", "/%2e%2e/secret.txt", "/..%2fsecret.txt", "/..%5csecret.txt"]);
    assert_withheld(&site, &["/%252e%252e/secret.txt", "/../public-old/a.txt", "/a.txt%00.png", &whole]);
    assert_withheld(&site, &[&format!("/{}", "a".repeat(5000))]);
}

#[test]
fn a_link_leads_out_of_the_root_only_where_that_is_allowed() {
    let settings = "root = 'public'\n[[site.route]]\npath = '/free'\nfollow_symlinks = true";
    let site = Scenario::without_pool(settings, FILES);
    site.link("public/inside.txt", "a.txt");
    site.link("public/free.txt", "../secret.txt");
    site.link("public/out.txt", "../secret.txt");
    site.link("public/old", "../public-old");
    site.link("public/index.html", "../secret.txt");
    site.link("public/circle", "circle");
    site.link("public/a.txt.gz", "../secret.txt");
    site.get("/inside.txt").assert_body("open");
    site.get("/free.txt").assert_body("s");
    site.get(get("/a.txt").header("Accept-Encoding", "gzip")).assert_body("open");
    assert_withheld(&site, &["/out.txt", "/old/a.txt", "/", "/circle"]);
}

#[test]
fn dotfiles_are_withheld_except_well_known() {
    let names = [".env", ".git/config", "a/.htaccess", ".well-known/.key", ".well-known/security.txt"];
    let site = Scenario::without_pool("root = 'public'", FILES);
    names.iter().for_each(|name| site.write(&format!("public/{name}"), "text"));
    site.link("public/env.txt", ".env");
    site.link("public/git", ".git");
    site.get("/.well-known/security.txt").assert_body("text");
    assert_withheld(&site, &["/.env", "/%2eenv", "/.git/config", "/a/.htaccess", "/a%2f.htaccess"]);
    assert_withheld(&site, &["/.well-known/.key", "/.well-known/../.env", "/env.txt", "/git/config"]);
}

#[test]
fn the_source_of_a_script_is_withheld_even_where_nothing_runs_it() {
    let settings = "root = 'public'\nindex = 'a.php'\n[[site.route]]\npath = '/run/'\ncgi = 'public/bin'";
    let site = Scenario::without_pool(settings, &[("public/bin/tool", "source")]);
    for name in
        ["a.php", "B.PHP", "a.php~", "a.php.bak", "#a.php#", "a.phtml", "a.pl", "a.cgi.orig", "db.inc"]
    {
        site.write(&format!("public/{name}"), "source");
        assert_withheld(&site, &[&format!("/{}", name.replace('#', "%23"))]);
    }
    site.link("public/source.txt", "a.php");
    let targets = ["/", "/a.ph%70", "/a.php/", "/a.php/.", "/a.php%00", "/source.txt", "/bin/tool"];
    assert_withheld(&site, &targets);
}

#[test]
fn a_pipe_is_not_waited_for() {
    let site = Scenario::without_pool("root = 'public'", FILES);
    let path = site.folder().join("public/pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, path, rustix::fs::Mode::RWXU).unwrap();
    assert_withheld(&site, &["/pipe"]);
}

#[test]
fn the_servers_own_files_are_withheld_from_a_root_that_holds_them() {
    let folder = Folder::empty();
    folder.configure(
        "listen = '127.0.0.1:0'\naccess_log = 'access.log'\n[[site]]\nhosts = '*'\nroot = '.'\n\
         [[site.route]]\npath = '/x/'\nauth = 'users'\nsigned = { secret_file = 'links.key' }",
    );
    for name in ["users", "links.key", "var/note.txt", "open.txt", "users.html", "users~", "access.log.2.gz"]
    {
        folder.write(name, "# sixteen letters or more");
    }
    let server = folder.serve("run");
    server.get("/open.txt").assert_status(200);
    server.get("/users.html").assert_status(200);
    for target in [
        "/forecourt.toml",
        "/users~",
        "/access.log.2.gz",
        "/users",
        "/links.key",
        "/access.log",
        "/var/note.txt",
    ] {
        server.get(target).assert_status(404);
    }
}

#[test]
fn the_state_folder_is_withheld_even_as_a_root() {
    let files = &[("var/note.txt", "state"), ("var/www/a.txt", "open")];
    let site = "hosts = 'unused.test'\n[[site]]\nhosts = '*'\nroot = 'var'\n\
                [[site.route]]\npath = '/open/'\nalias = 'var/www'";
    let site = Scenario::with(Setup::site(site).with_files(files));
    site.get("/open/a.txt").assert_body("open");
    assert_withheld(&site, &["/note.txt"]);
}

#[test]
fn no_root_leads_into_the_state_folder_by_a_link_or_among_our_own_files() {
    let files = &[("var/certificates/own/a.txt", "key"), ("var/www/a.txt", "open"), ("var/other/a.txt", "s")];
    let settings = "root = 'var/www'\nfollow_symlinks = true\n\
                    [[site.route]]\npath = '/named/'\nalias = 'var/certificates/own'\n\
                    [[site.route]]\npath = '/linked/'\nalias = 'current'";
    let site = Scenario::without_pool(settings, &[files.as_slice(), &[("current/a.txt", "")]].concat());
    std::fs::remove_dir_all(site.folder().join("current")).unwrap();
    site.link("current", "var/other");
    site.link("var/www/key.txt", "../certificates/own/a.txt");
    site.get("/a.txt").assert_body("open");
    assert_withheld(&site, &["/named/a.txt", "/linked/a.txt", "/key.txt"]);
}

#[test]
fn an_error_page_cannot_be_a_link_to_a_secret() {
    let folder = Folder::empty();
    folder.configure(
        "listen = '127.0.0.1:0'\n[[site]]\nhosts = '*'\nroot = '.'\nerror_page = { 404 = 'e.html' }",
    );
    let link_to = |target: &str| {
        folder.write(target, "text");
        let _ = std::fs::remove_file(folder.path("e.html"));
        std::os::unix::fs::symlink(target, folder.path("e.html")).unwrap();
    };
    link_to("var/certificates/key.pem");
    folder.run("check").assert_exit(2).assert_complains("a symbolic link into `state_dir`");
    link_to("other.html");
    folder.run("check").assert_exit(0);
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::lchown(folder.path("e.html"), Some(1), None).unwrap();
        folder.run("check").assert_exit(2).assert_complains("a file of another user");
    }
}

#[test]
fn a_link_among_a_wikis_uploads_does_not_lead_out_of_it() {
    let files = &[("public/images/a.txt", "upload"), ("shared.txt", "shared")];
    let site = Scenario::with_files("root = 'public'\nprofile = 'mediawiki'", files);
    site.link("public/shared.txt", "../shared.txt");
    site.link("public/images/out.txt", "../../shared.txt");
    site.get("/shared.txt").assert_body("shared");
    site.get("/images/a.txt").assert_body("upload");
    site.fetch("/images/out.txt", crate::harness::answer(404, "")).assert_status(404);
}

#[test]
fn a_workers_socket_that_has_become_a_link_is_not_followed() {
    let folder = Folder::empty();
    let neighbour = std::os::unix::net::UnixListener::bind(folder.path("2.sock")).unwrap();
    neighbour.set_nonblocking(true).unwrap();
    let own = folder.path("1.sock");
    std::os::unix::fs::symlink("2.sock", &own).unwrap();
    std::os::unix::fs::lchown(&own, rustix::process::geteuid().is_root().then_some(1), None).unwrap();
    folder.write("public/index.php", "");
    folder.configure(format!(
        "listen = '127.0.0.1:0'\n[pool.shop]\nservers = ['fastcgi+unix:{}']\n\
         [[site]]\nhosts = '*'\nroot = 'public'\npool = 'shop'",
        own.display()
    ));
    let server = folder.serve("run");
    assert!(matches!(server.get("/").head.status.0, 502 | 503));
    server.wait_for_log("replaced by a symbolic link");
    assert!(neighbour.accept().is_err());
}
