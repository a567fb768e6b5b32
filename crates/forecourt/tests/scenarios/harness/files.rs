//! Sites that have a folder of their own.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{Scenario, Setup};

impl Scenario {
    pub fn with_files(site: &str, files: &[(&str, &str)]) -> Self {
        Self::with(Setup::site(site).with_files(files))
    }

    /// The usual site, which has one, is left a host that nobody asks for.
    pub fn without_pool(site: &str, files: &[(&str, &str)]) -> Self {
        Self::with_files(&format!("hosts = 'unused.test'\n[[site]]\nhosts = '*'\n{site}"), files)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.folder().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn link(&self, name: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.folder().join(name)).unwrap();
    }
}

/// Copies what is in a folder under `fixtures`. As with many a backup, the files' times are lost.
pub fn copy_fixture(name: &str, to: &Path) {
    let from = format!("../../fixtures/{name}/.");
    assert!(Command::new("cp").arg("-r").arg(from).arg(to).status().unwrap().success());
}

/// Something that `scripts/test` has put under `target`.
#[cfg(feature = "outside")]
#[track_caller]
pub fn installed(name: &str) -> std::path::PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target").join(name);
    path.canonicalize().unwrap_or_else(|_| panic!("target/{name} is missing: scripts/test installs it"))
}

/// The first example in a page of the manual that is in this language and holds this text.
#[cfg(feature = "outside")]
#[track_caller]
pub fn example_in(page: &str, language: &str, text: &str) -> String {
    let page =
        std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(page)).unwrap();
    let mut examples = page.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    examples.find(|example| example.contains(text)).expect("the manual has no such example").into()
}
