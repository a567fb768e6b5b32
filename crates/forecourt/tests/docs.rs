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
    for name in ["public", "downloads", "cgi-bin"] {
        std::fs::create_dir(folder.path().join(name)).unwrap();
    }
    std::fs::write(folder.path().join("users"), "").unwrap();
    std::fs::write(folder.path().join("links.key"), "a secret that is long enough").unwrap();
    for name in ["valkey.password", "cluster.secret"] {
        std::fs::write(folder.path().join(name), "a secret that is long enough for a cluster").unwrap();
    }
    let debian_roots = regex::Regex::new(r#""/(var/lib|usr/share)/\w+wiki""#).unwrap();
    let mut count = 0;
    for (name, text) in pages() {
        for example in text.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            // Debian's packages of the wikis need not be installed.
            let example = &debian_roots.replace(example, "\"public\"");
            Source::new(&name, folder.path(), example).plan().unwrap_or_else(|error| panic!("{error}"));
            count += 1;
        }
        for example in text.split("```toml included\n").skip(1).map(|rest| rest.split("```").next().unwrap())
        {
            std::fs::write(folder.path().join("shop.env"), "").unwrap();
            std::fs::write(folder.path().join("included.toml"), example).unwrap();
            let file = "listen = 80\ninclude = 'included.toml'";
            Source::new(&name, folder.path(), file).plan().unwrap_or_else(|error| panic!("{error}"));
        }
        for example in text.split("```toml profile\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            std::fs::write(folder.path().join("own.toml"), example).unwrap();
            let file = "listen = 80\npool.a.servers = 'http://a'\nsite = [{ hosts = '*', pool = 'a', profile = 'own.toml' }]";
            Source::new(&name, folder.path(), file).plan().unwrap_or_else(|error| panic!("{error}"));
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

/// As GitHub makes them from headings.
fn anchors(page: &str) -> Vec<String> {
    let headings = prose(page).flat_map(str::lines).filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    headings.map(anchor).collect()
}

fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2)
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let (root, pages) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), pages());
    let (links, mut dead) = (regex::Regex::new(r"\]\(([\w./-]*)(?:#([^)]+))?\)").unwrap(), Vec::new());
    for (name, text) in &pages {
        let folder = root.join(if name == "README.md" { "" } else { "docs" });
        for link in prose(text).flat_map(|part| links.captures_iter(part)) {
            let target = folder.join(if link[1].is_empty() { name } else { &link[1] });
            let has = |anchor: regex::Match| {
                anchors(&std::fs::read_to_string(&target).unwrap()).iter().any(|own| own == anchor.as_str())
            };
            if !target.exists() || !link.get(2).is_none_or(has) {
                dead.push(format!("{name}: {}", &link[0]));
            }
        }
    }
    assert_eq!(dead, [""; 0]);
    let ((_, readme), others) = pages.split_last().unwrap();
    for (name, _) in others {
        assert!(readme.contains(&format!("(docs/{name})")), "the README does not list {name}");
    }
}
