//! Any file is a plan or an error, and a plan's `check --print` is a plan too.
#![no_main]

use forecourt_config::Source;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let folder = env!("CARGO_MANIFEST_DIR").as_ref();
    let source = Source::new("fuzz", folder, text);
    match source.plan() {
        Ok(_) => {
            drop(Source::new("printed", folder, &source.spelled_out().unwrap().to_string()).plan().unwrap())
        }
        Err(error) => drop(error.to_string()),
    }
});
