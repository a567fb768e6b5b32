//! Any file of any of the four programs gives an error, or TOML.
#![no_main]

use std::sync::LazyLock;

use forecourt_import::{Options, Program, import};

static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // It would read whatever it names on this machine.
    if input.to_ascii_lowercase().windows(7).any(|word| word == b"include") {
        return;
    }
    let paths = [FOLDER.path().join("input")];
    std::fs::write(&paths[0], input).unwrap();
    for program in [Program::Nginx, Program::Apache, Program::Haproxy, Program::Varnish] {
        if let Ok(imported) = import(&paths, &Options { from: Some(program), ..Options::default() }) {
            imported.toml.parse::<toml::Table>().unwrap();
        }
    }
});
