//! Lists the files of the Plone launcher, so that the program can embed them.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let crate_folder = env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default();
    let package = Path::new(&crate_folder).join("../../plone/forecourt_plone");
    let mut files = Vec::new();
    for folder in ["", "dependencies", "logged_in", "pieces"].map(|name| package.join(name)) {
        files.extend(fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?);
    }
    files.retain(|path| path.extension().is_some_and(|extension| extension == "py" || extension == "txt"));
    files.sort();
    let mut list = String::new();
    for path in files {
        // Watch the files and not their directory, which changes whenever Python compiles something. A new module
        // always comes with a change to one that imports it.
        println!("cargo::rerun-if-changed={}", path.display());
        list += &format!("({:?}, include_str!({path:?})),\n", path.strip_prefix(&package).unwrap_or(&path));
    }
    fs::write(
        Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("launcher.rs"),
        format!("&[{list}]"),
    )
}
