//! Finds and reads the `.htaccess` files that Apache would read.

use std::path::{Path, PathBuf};

use super::Translator;
use super::sections::Section;
use crate::report::SourceLine;
use crate::source::{Error, last_named};

const MAX_FOLDERS: usize = 500_000;

impl Translator<'_, '_> {
    /// The directories above, at and below a root whose `.htaccess` files apply, and whether each could be read.
    pub fn htaccess_folders(
        &mut self,
        root: &Path,
        sections: &[Section],
        source: &SourceLine,
    ) -> Result<Vec<(PathBuf, bool)>, Error> {
        let mut settings: Vec<(&Path, bool)> = Vec::new();
        for section in sections.iter().filter(|section| !section.when.is_never()) {
            let Some(setting) = last_named(&section.directives, "allowoverride") else { continue };
            let folder = section.folder.as_deref().unwrap_or(root);
            settings.push((folder, !setting.arg(0).eq_ignore_ascii_case("none")));
        }
        settings.sort_by_key(|(folder, _)| folder.components().count());
        // A site's own file may rely on the main configuration for `AllowOverride`.
        let default = !self.preprocessor.is_whole_configuration();
        let counts = |folder: &Path| {
            let nearest = settings.iter().rfind(|(above, _)| folder.starts_with(above));
            nearest.map_or(default && folder.starts_with(root), |(_, counts)| *counts)
        };
        let may_count_below = |folder: &Path| {
            counts(folder) || settings.iter().any(|(below, counts)| *counts && below.starts_with(folder))
        };
        if !root.is_dir() && settings.iter().any(|(_, counts)| *counts) && may_count_below(root) {
            let reason = format!("there is no {} here, so its .htaccess files were not read", root.display());
            self.report.lost(source, reason);
        }
        let name = self.last("accessfilename").map_or(".htaccess", |name| name.arg(0)).to_owned();
        let (mut waiting, mut seen) = (vec![root.to_owned()], std::collections::HashSet::new());
        let mut folders: Vec<(PathBuf, bool)> =
            root.ancestors().skip(1).map(|folder| (folder.into(), true)).collect();
        while let Some(folder) = waiting.pop() {
            // A symbolic link may lead back to a directory above itself.
            let is_loop = |real: &PathBuf| {
                folder.ancestors().skip(1).any(|above| above.canonicalize().is_ok_and(|above| above == *real))
            };
            let is_link = folder.is_symlink() && folder != root;
            if !may_count_below(&folder)
                || (is_link && folder.canonicalize().is_ok_and(|real| is_loop(&real)))
            {
                continue;
            }
            if seen.insert(folder.clone()) && seen.len() > MAX_FOLDERS {
                return Err(source.error(format!(
                    "{} has more than {MAX_FOLDERS} folders to look for .htaccess files in",
                    root.display()
                )));
            }
            let entries = std::fs::read_dir(&folder);
            let is_readable =
                !entries.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied);
            if !is_readable {
                self.report.lost(
                    source,
                    format!("{} cannot be read and may hold access rules, so it is closed", folder.display()),
                );
            }
            let inner = entries.into_iter().flatten().flatten().filter(|entry| {
                !entry.file_name().to_string_lossy().starts_with('.') || entry.file_name() == ".well-known"
            });
            for entry in inner {
                let Ok(kind) = entry.file_type() else { continue };
                if kind.is_dir() || (kind.is_symlink() && entry.path().is_dir()) {
                    waiting.push(entry.path());
                }
            }
            folders.push((folder, is_readable));
        }
        folders.retain(|(folder, is_readable)| {
            !is_readable
                || self.htaccess.contains_key(folder)
                || (counts(folder) && folder.join(&name).is_file())
        });
        folders.sort();
        for (folder, _) in folders.iter().filter(|(_, is_readable)| *is_readable) {
            if !self.htaccess.contains_key(folder) {
                let file = self.loader.read(&folder.join(&name), None)?;
                self.add_htaccess(&file)?;
            }
        }
        Ok(folders)
    }
}
