//! A secret in a file is its bytes, unless the file is text.

use forecourt_config::Secret;
use forecourt_wire::Timestamp;

use crate::harness::{Folder, Scenario, Setup};

const SIGNED: Setup = Setup {
    top: "",
    pool: "",
    site: "signed = { secret_file = 'key' }\n[[site.route]]\npath = '/'\nrespond = 'ok'",
    files: &[],
};

/// The status of a link that was signed with `key`, on a site whose `secret_file` holds `file`.
fn status(site: &mut Scenario, file: &[u8], key: &[u8]) -> u16 {
    site.write("key", file);
    site.reload(SIGNED);
    let link = forecourt_server::sign(&Secret(key.into()), "/file", Timestamp::LAST_DATE);
    site.get(&*link).head.status.0
}

#[test]
fn a_binary_secret_signs_with_exactly_its_bytes() {
    let mut site = Scenario::start("");
    let random: Vec<u8> = (0x80..0xa0).collect();
    let framed = [b" ", &random[..], b"\r\n"].concat();
    let control_characters: Vec<u8> = (1..=32).collect();
    let like_utf16 = [b"a\0", &random[..]].concat();
    let like_marked_utf16 = [b"\xff\xfe", &random[..]].concat();
    for key in [&random, &framed, &control_characters, &like_utf16, &like_marked_utf16] {
        assert_eq!(status(&mut site, key, key), 200, "{key:?}");
    }
    assert_eq!(status(&mut site, &random, "\u{fffd}".repeat(32).as_bytes()), 403);
}

#[test]
fn a_text_secret_signs_the_same_however_it_was_saved() {
    let (mut site, secret) = (Scenario::start(""), "a sécret of some length");
    let utf16 = format!("\u{feff}{secret}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [secret.into(), format!("{secret}\n").into(), format!("\u{feff}{secret}\r\n").into(), utf16] {
        let file: Vec<u8> = file;
        assert_eq!(status(&mut site, &file, secret.as_bytes()), 200, "{file:?}");
    }
}

#[test]
fn a_secret_is_measured_in_bytes() {
    let cluster = Setup::top("[cluster]\nurl = 'unix:none'\nsecret_file = 'key'");
    for (setup, length, complaint) in [(SIGNED, 6, "at least 16 bytes"), (cluster, 11, "at least 32 bytes")] {
        let folder = Folder::without_origin(setup);
        folder.write("key", vec![0x80; length]);
        folder.run("check").assert_exit(2).assert_complains(complaint);
    }
}

#[test]
fn a_password_for_valkey_that_is_not_text_is_refused() {
    let top = "[cluster]\nurl = 'unix:none'\npassword_file = 'password'";
    let folder = Folder::without_origin(Setup::top(top));
    folder.write("password", b"caf\xe9\n");
    folder.run("check").assert_exit(2).assert_complains("UTF-8");
}

#[test]
fn old_bytes_in_a_comment_do_not_hide_a_corrupt_value() {
    let folder = Folder::without_origin(Setup::default());
    let (comment, rest) = ([b"# ", &[0xe9; 70][..], b"\n"].concat(), folder.read("forecourt.toml"));
    folder.configure([&comment, rest.as_bytes()].concat());
    folder.run("check").assert_exit(0);
    folder.configure([&comment, &b"state_dir = '# caf\xe9'\n"[..], rest.as_bytes()].concat());
    folder.run("check").assert_exit(2).assert_complains("not UTF-8").assert_complains("forecourt.toml:2");
}
