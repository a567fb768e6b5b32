//! The command itself, and the files that Debian and WordPress bring.

use crate::harness::Folder;
use crate::written::WORDPRESS;

/// Gives the file.
#[track_caller]
fn imports_and_passes_check(folder: &Folder, arguments: &str) -> String {
    let outcome = folder.run(&format!("import {arguments}"));
    folder.write("forecourt.toml", &outcome.assert_exit(0).stdout);
    folder.run("check").assert_exit(0);
    outcome.stdout
}

#[test]
fn debians_default_files_pass_check() {
    for (file, line) in [
        ("/etc/nginx/nginx.conf", "root = \"/var/www/html\""),
        ("/etc/apache2/apache2.conf", "root = \"/var/www/html\""),
        ("/etc/haproxy/haproxy.cfg", "respond = { status = 503 }"),
        (
            "/etc/varnish/default.vcl /lib/systemd/system/varnish.service",
            "servers = [\"http://127.0.0.1:8080\"]",
        ),
    ] {
        let folder = Folder::empty();
        let outcome = folder.run(&format!("import {file}"));
        // Other packages on this machine may have added to Apache's files.
        let mut lost = outcome.stderr.lines().filter(|line| line.contains(": left out:"));
        assert!(lost.all(|line| line.contains("/conf-enabled/")), "{}", outcome.stderr);
        folder.write("forecourt.toml", &outcome.assert_prints(line).stdout);
        folder.run("check").assert_exit(0);
    }
}

#[test]
fn wordpresss_own_htaccess_needs_no_route_and_its_profile_is_only_offered() {
    let folder = Folder::empty();
    folder.write("blog/.htaccess", WORDPRESS);
    let text = imports_and_passes_check(&folder, "blog/.htaccess");
    assert!(
        text.contains("# profile = \"wordpress\"")
            && text.contains("bypass = true")
            && !text.contains("[[site.route]]"),
        "{text}"
    );
}

#[test]
fn the_exit_status_says_whether_something_was_left_out() {
    let folder = Folder::empty();
    folder.write("site.conf", "server {\n  root .;\n  gzip on;\n  sub_filter a b;\n}\n");
    let outcome = folder.run("import site.conf");
    outcome.assert_exit(1).assert_complains("site.conf:4: left out").assert_prints("#     sub_filter a b;");
    assert!(!outcome.stderr.contains("gzip"));
    folder.run("import site.conf --verbose").assert_complains("site.conf:3: needless");
    let report = folder.run("import site.conf --json").assert_exit(1).json();
    assert_eq!((&report["ok"], &report["findings"][1]["weight"]), (&false.into(), &"lost".into()));
    folder.write("site.conf", "server {\n  root .\n}\n");
    assert_eq!(folder.run("import site.conf").assert_exit(2).assert_complains("site.conf:2:").stdout, "");
    folder.run("import nothing.conf").assert_exit(2).assert_complains("nothing.conf: cannot read it");
}
