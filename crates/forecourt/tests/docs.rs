//! The manual against the program.

use std::path::Path;

use forecourt_cache::Reason;
use forecourt_config::Source;

fn pages() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let paths = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let page = |path: std::path::PathBuf| {
        (path.file_name().unwrap().to_str().unwrap().to_owned(), std::fs::read_to_string(&path).unwrap())
    };
    paths.chain([root.join("README.md")]).map(page).collect()
}

#[test]
fn every_example_is_a_valid_file() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["public", "cgi-bin"] {
        std::fs::create_dir(folder.path().join(name)).unwrap();
    }
    std::fs::write(folder.path().join("users"), "").unwrap();
    std::fs::write(folder.path().join("links.key"), "a secret that is long enough").unwrap();
    for name in ["valkey.password", "cluster.secret"] {
        std::fs::write(folder.path().join(name), "a secret that is long enough for a cluster").unwrap();
    }
    let mut count = 0;
    for (name, text) in pages() {
        for example in text.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            Source::new(&name, folder.path(), example).plan().unwrap_or_else(|error| panic!("{error}"));
            count += 1;
        }
    }
    assert!(count >= 10, "only {count} examples were found");
}

#[test]
fn every_reason_is_explained() {
    let (_, page) = pages().into_iter().find(|(name, _)| name == "caching.md").unwrap();
    for reason in Reason::ALL {
        let row = format!("| `{}` | {} |", reason.token(), reason.meaning());
        assert!(page.contains(&row), "docs/caching.md lacks {row}");
    }
}
