//! A profile in a file of the user's, with the real program.

use crate::harness::{Folder, Setup, answer};

#[test]
fn a_reload_applies_an_own_profile_and_retires_what_its_old_settings_stored() {
    let (origin, folder) = Folder::with_origin(Setup::site("profile = './own.toml'"));
    folder.write("own.toml", "site.cache.ttl = '1h'");
    let server = folder.serve("run");
    server.fetch("/", &origin, answer(200, "old"));
    folder.write("own.toml", "[site]\ncache.tll = '2h'");
    folder.run("reload").assert_exit(2).assert_complains("own.toml:2");
    folder.run("upgrade").assert_exit(0);
    server.get("/").assert_hit();
    folder.write("own.toml", "site.cache.ttl = '2h'");
    folder.run("reload").assert_exit(0);
    server.fetch("/", &origin, answer(200, "new")).assert_body("new");
}

#[test]
fn run_takes_an_own_profile_without_a_file_or_a_pool() {
    let folder = Folder::empty();
    folder.write("own.toml", "[[site.route]]\npath = '/hello'\nrespond = { status = 200, body = 'hi' }");
    let server = folder.serve("run --root . --profile ./own.toml --listen 127.0.0.1:0");
    server.get("/hello").assert_body("hi");
    server.get("/own.toml").assert_status(404);
    folder.run("run --root . --profile ./lost.toml").assert_exit(2).assert_complains("lost.toml");
}
