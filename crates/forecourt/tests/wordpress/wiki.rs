//! What the tests of MediaWiki and DokuWiki share: a copy of Debian's package, served as the manual shows it.

use std::process::Command;

use rustix::process::geteuid;

use crate::harness::{Folder, example_in, installed};
use crate::site::{Server, open_folder, output_of};

/// A folder that stands for `/`, with the files and the links of this package.
pub fn unpack(package: &str) -> Folder {
    let folder = open_folder();
    let parts = ["etc", "usr/share", "var/lib"].map(|parent| format!("{parent}/{package}"));
    output_of(
        Command::new("cp")
            .args(["-a", "--parents"])
            .args(parts)
            .arg(folder.path(""))
            .current_dir(installed("debian")),
    );
    folder
}

/// Serves the wiki with the manual's example for this profile, moved into the folder. `ini` is for PHP.
pub fn serve(folder: &Folder, profile: &str, ini: &str) -> Server {
    let mut file = example_in("profiles.md", "toml", &format!("profile = \"{profile}\""))
        .replace("listen = [\"127.0.0.1:8000\"]", "listen = '127.0.0.1:0'\nstate_dir = 'state'")
        .replace("wiki.example.org", "*")
        .replace("root = \"/", "root = \"")
        .replace("php = {}", &format!("php.ini = {{ session.save_path = {:?}, {ini} }}", folder.path("tmp")));
    if geteuid().is_root() {
        output_of(
            Command::new("chown").args(["-R", "www-data"]).args(["etc", "var"].map(|name| folder.path(name))),
        );
    } else {
        file = file.replace("user = \"www-data\"", "");
    }
    folder.configure(file);
    Server::start(folder)
}
