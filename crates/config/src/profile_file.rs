//! The user's own profiles, which a site names by their file: `profile = "./name.toml"`.
//!
//! Their text is read together with the configuration file and kept in its [`Source`]. So a server that restarts after a
//! crash, or that may not read the files, gets the profiles as they were at the last reload.

use std::collections::BTreeMap;
use std::path::PathBuf;

use toml::de::DeTable;

use crate::problem::Problem;
use crate::value::Spanned;
use crate::{ConfigError, Profile, Runner, Source};

const MAX_PROFILE_SIZE: u64 = 1 << 20;
const MAX_PROFILE_FILES: usize = 50;
/// The keys of a site that say which site it is and how it is reached. They belong in the configuration file.
const SITE_ONLY_KEYS: &str =
    "hosts pool profile tls redirect_https hsts access_log access_log_format views_api observe_writes";
/// The keys that a profile's `[site]` can have, but its `[with_esi]` cannot.
const NOT_WITH_ESI_KEYS: &str = "route write cron purge_path purge_queries secret_query";

impl Profile {
    /// Whether a profile's name is the path of a file, and not the name of a built-in profile.
    pub fn is_file(name: &str) -> bool {
        name.ends_with(".toml")
    }

    /// The `runner` of a built-in profile, or of the profile in the file at this path.
    pub fn runner_of(name: &str) -> Result<Option<Runner>, Box<ConfigError>> {
        match Self::named(name) {
            Some(profile) => Ok(profile.runner),
            None => Ok(Source::read_text(name.as_ref(), MAX_PROFILE_SIZE)?.parse_as_profile(0)?.runner),
        }
    }
}

impl Source {
    /// Reads the profile files that the sites name, unless they have been read already.
    pub(crate) fn read_profiles(&mut self) -> Result<(), Box<ConfigError>> {
        let mut profiles = self.profiles.clone();
        for (file, offset) in self.placed_files() {
            for name in file.named_profiles() {
                let path = file.profile_path(name.get_ref());
                let key = if offset == 0 { name.get_ref().clone() } else { path.to_string_lossy().into() };
                if profiles.contains_key(&key) {
                    continue;
                }
                if profiles.len() == MAX_PROFILE_FILES {
                    let message = format!("a configuration can use up to {MAX_PROFILE_FILES} profile files");
                    return Err(file.report(Problem::at(name.span(), message)));
                }
                let profile = Self::read_text(&path, MAX_PROFILE_SIZE).map_err(|error| match error.line {
                    Some(_) => error,
                    None => file.report(Problem::at(name.span(), error.message)),
                })?;
                profiles.insert(key, profile);
            }
        }
        self.profiles = profiles;
        Ok(())
    }

    /// The profile files that this file's own sites name.
    fn named_profiles(&self) -> Vec<Spanned<String>> {
        // A syntax error is reported when the whole file is parsed.
        let Some(Ok(file)) = self.text.contains(".toml").then(|| DeTable::parse(&self.text)) else {
            return Vec::new();
        };
        let sites = file.get_ref().get("site").and_then(|sites| sites.get_ref().as_array());
        let values = sites.into_iter().flatten().filter_map(|site| site.get_ref().get("profile"));
        let names = values.filter_map(|value| Some((value.span(), value.get_ref().as_str()?)));
        names
            .filter(|(_, name)| Profile::is_file(name))
            .map(|(at, name)| Spanned::new(at, name.into()))
            .collect()
    }

    /// The paths of those files.
    pub(crate) fn named_profile_paths(&self) -> Vec<PathBuf> {
        self.named_profiles().iter().map(|name| self.profile_path(name.get_ref())).collect()
    }

    /// The path of the profile file that this file calls `name`.
    pub(crate) fn profile_path(&self, name: &str) -> PathBuf {
        self.folder.join(name).components().collect()
    }

    /// The profile files, parsed, by the name that the sites give them.
    pub(crate) fn parse_profiles(&self) -> Result<BTreeMap<&str, Profile>, Box<ConfigError>> {
        let placed = self.profiles.keys().zip(self.placed_profiles());
        placed.map(|(name, (file, offset))| Ok((name.as_str(), file.parse_as_profile(offset)?))).collect()
    }

    fn parse_as_profile(&self, offset: usize) -> Result<Profile, Box<ConfigError>> {
        self.parse_at(offset, check_keys)
    }
}

/// Refuses the keys that would be valid in a site, but have no effect in a profile.
fn check_keys(profile: &DeTable) -> Result<(), Problem> {
    for (name, also_refused) in [("site", ""), ("with_esi", NOT_WITH_ESI_KEYS)] {
        let Some(value) = profile.get(name) else { continue };
        let Some(table) = value.get_ref().as_table() else {
            return Err(Problem::at(value.span(), format!("a profile has one table `{name}`"))
                .help(format!("write `[{name}]`, with single brackets")));
        };
        let refused: Vec<_> = SITE_ONLY_KEYS.split(' ').chain(also_refused.split_whitespace()).collect();
        if let Some(key) = table.keys().find(|key| refused.contains(&key.get_ref().as_ref())) {
            let help = match key.get_ref().as_ref() {
                "profile" => "a site has one profile, so copy the other's settings into this file",
                _ => "set it in the site that names the profile",
            };
            return Err(
                Problem::at(key.span(), format!("a profile's `[{name}]` cannot have `{key}`")).help(help)
            );
        }
        // The site's own pool would override it without a word.
        let routes = table.get("route").and_then(|routes| routes.get_ref().as_array());
        if let Some(pool) = routes.into_iter().flatten().find_map(|route| route.get_ref().get("pool")) {
            return Err(Problem::at(pool.span(), "a profile's route cannot have `pool`")
                .help("put this route into the site that names the profile"));
        }
    }
    Ok(())
}
