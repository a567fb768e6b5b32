//! Finding PHP's programs, whose names may end in a version: `php-fpm8.2` on Debian, `php-fpm83` on Alpine.

use std::path::PathBuf;

/// Finds a PHP program in the first directory that has any version of it. A name without a version wins, and then the
/// newest.
pub fn find(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders =
        std::env::split_paths(&path).chain(["/usr/local/sbin", "/usr/sbin", "/usr/bin"].map(Into::into));
    folders.filter(|folder| folder.is_absolute()).find_map(|folder| {
        let files = folder.read_dir().ok()?.flatten().map(|entry| entry.path());
        let ranked =
            files.filter_map(|file| Some((rank(file.file_name()?.to_str()?.strip_prefix(name)?)?, file)));
        ranked.filter(|(_, file)| file.is_file()).max().map(|(_, file)| file)
    })
}

/// The sort key of the version at the end of a program's name, or `None` if that is no version.
fn rank(version: &str) -> Option<Vec<u32>> {
    match version.trim_start_matches('-') {
        "" => Some(vec![u32::MAX]),
        version => version.split('.').map(|number| number.parse().ok()).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::rank;

    #[test]
    fn the_plain_name_wins_and_then_the_newest() {
        assert!(rank("") > rank("8.10") && rank("8.10") > rank("8.2") && rank("8.2") > rank("7.4"));
        assert_eq!((rank("-config"), rank("dbg8.2")), (None, None));
    }
}
