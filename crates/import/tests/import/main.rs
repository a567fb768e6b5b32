//! What an import prints and reports. The program's own tests compare it with the real servers.

mod carried;
mod closed;
mod files;
mod order;
mod reported;
mod sites;

use std::path::PathBuf;

use forecourt_import::{Error, Import, Options, Severity};
use tempfile::TempDir;

/// With a folder `www` and a password file `users`. In files and in results, `{dir}` stands for it.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("www/index.html", "");
        folder
            .write("users", "ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=\nbob:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=\n");
        folder
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let (path, content) = (self.0.path().join(name), content.as_ref());
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        let filled =
            str::from_utf8(content).map(|text| text.replace("{dir}", self.0.path().to_str().unwrap()));
        std::fs::write(&path, filled.as_ref().map_or(content, String::as_bytes)).unwrap();
        path
    }

    fn import(&self, files: &[(&str, &str)], options: &Options) -> Result<Import, Error> {
        let paths: Vec<_> = files.iter().map(|(name, text)| self.write(name, text)).collect();
        let import = forecourt_import::import(&paths, options)?;
        Ok(Import { toml: import.toml.replace(self.0.path().to_str().unwrap(), "{dir}"), ..import })
    }
}

/// The result must pass `check`.
#[track_caller]
fn import(files: &[(&str, &str)]) -> Import {
    let import = Folder::new().import(files, &Options::default()).unwrap();
    assert_eq!(import.refusal, None, "{}", import.toml);
    import
}

/// Without comments and empty lines.
fn bare(import: &Import) -> String {
    import
        .toml
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect::<Vec<_>>()
        .join("\n")
}

#[track_caller]
fn assert_has(import: &Import, lines: &str) {
    let lines = lines.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    assert!(bare(import).contains(&lines), "these lines:\n{lines}\nare not in:\n{}", import.toml);
}

fn lost_lines(import: &Import) -> Vec<usize> {
    import
        .findings
        .iter()
        .filter(|finding| finding.weight == Severity::Lost)
        .map(|finding| finding.line)
        .collect()
}
