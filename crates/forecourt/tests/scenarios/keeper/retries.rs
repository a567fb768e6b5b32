//! A script that the pool's own PHP-FPM has run is not run again.

use super::edit;
use super::site::{Site, folder};

/// Each run of `/run.php` adds a letter to the file `runs`, and then does what `rest` says.
fn start(php: &str, rest: &str) -> Site {
    let user = if rustix::process::geteuid().is_root() { "user = 'root'" } else { "" };
    let folder = folder(&format!("php = {{ {php} }}\n{user}"));
    edit(&folder, "pool = 'app'", "pool = 'app'\nroot = 'public'");
    folder.write("public/run.php", format!("<?php file_put_contents('../runs', 'x', FILE_APPEND); {rest}"));
    Site::run(folder).ready()
}

#[test]
fn a_script_that_announces_a_body_and_sends_none_is_run_once() {
    for length in [50_000, 50_000_000] {
        let site = start("", &format!("header('Content-Length: {length}');"));
        // The answer is a 502, or a 200 that breaks off if its head came before the script's end.
        let _visitor = site.keeper.send("/run.php");
        site.keeper.wait_for_log("/run.php");
        assert_eq!(site.folder.read("runs"), "x");
    }
}

#[test]
fn a_script_that_is_killed_for_its_max_time_has_timed_out_and_is_run_once() {
    let site = start("max_time = '1s'", "sleep(600);");
    site.get("/run.php").assert_status(504);
    assert_eq!(site.folder.read("runs"), "x");
}
