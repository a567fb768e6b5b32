//! The modules of this crate form layers: none imports from `lib.rs`, and no chain of imports leads in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

fn source_of(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source_of(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

/// The first name after each `crate::`.
fn imports_in(source: &str) -> BTreeSet<String> {
    let first_name =
        |path: &str| path.trim().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let names = |rest: &str| match rest.strip_prefix('{') {
        Some(list) => list.split_once('}').unwrap().0.split(',').map(first_name).collect(),
        None => vec![first_name(rest)],
    };
    source.split("crate::").skip(1).flat_map(names).filter(|name: &String| !name.is_empty()).collect()
}

#[test]
fn modules_import_only_from_the_layers_below_them() {
    let mut modules = BTreeMap::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let mut imports = imports_in(&source_of(&path));
        imports.remove(&name);
        modules.insert(name, imports);
    }
    assert!(modules["pipeline"].contains("guards"));
    // A module goes once all that it imports has gone. A name from `lib.rs` never goes, and neither does a circle.
    while let Some(lowest) =
        modules.iter().find(|(_, imports)| imports.is_empty()).map(|(name, _)| name.clone())
    {
        modules.remove(&lowest);
        modules.values_mut().for_each(|imports| _ = imports.remove(&lowest));
    }
    assert!(modules.is_empty(), "{modules:#?}");
}
