//! Lists the dashboard's scripts and style sheets, so that the program can carry them.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let folder = Path::new(&env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default()).join("dashboard");
    println!("cargo::rerun-if-changed=dashboard");
    let mut names = Vec::new();
    for part in ["", "views/"] {
        for entry in fs::read_dir(folder.join(part))? {
            names.push(format!("{part}{}", entry?.file_name().to_string_lossy()));
        }
    }
    names.retain(|name| name.ends_with(".js") || name.ends_with(".css"));
    names.sort();
    let line = |name: &String| {
        format!(
            "({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/dashboard/\", {name:?}))),\n"
        )
    };
    let list: String = names.iter().map(line).collect();
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("files.rs"), format!("&[{list}]"))
}
