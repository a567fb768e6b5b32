//! Translates what a configuration says about files by their extensions, such as their media types.

use std::collections::BTreeMap;

use super::{Route, Settings};
use crate::logic::{Case, Condition, Fact, Pattern, escape, regex};

/// Routes that set `key` by a file's extension. Each pair is an extension without its dot, and its value.
pub fn by_extension<'a>(key: &str, pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<Route> {
    let mut by_value = BTreeMap::<&str, Vec<String>>::new();
    for (extension, value) in pairs.collect::<BTreeMap<_, _>>() {
        by_value.entry(value).or_default().push(escape(&extension.to_lowercase()));
    }
    let route = |(value, extensions): (&str, Vec<String>)| {
        let pattern = Pattern::of(&format!(r"(?i)\.({})$", extensions.join("|")));
        Route::new(Case::path(pattern), Settings::one(key, value))
    };
    by_value.into_iter().map(route).collect()
}

/// The `content_type` routes for those of the extensions to which Forecourt's own table gives another type.
pub fn type_routes<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<Route> {
    let latest: BTreeMap<_, _> = pairs.collect();
    let differs = |(extension, media_type): &(&str, &str)| {
        let ours = mime_guess::from_ext(extension).first_raw();
        ours.is_none_or(|ours| plain_name(ours) != plain_name(media_type))
    };
    by_extension("content_type", latest.into_iter().filter(differs))
}

/// A name that the old and new spellings of one media type have in common.
fn plain_name(media_type: &str) -> String {
    let name = media_type.to_lowercase();
    let name = regex!(r"^(application|text|font)/(x-)?(font-)?").replace(&name, "");
    // A `.tgz` file is known under both names.
    if name == "compressed" { "gzip".into() } else { name.into() }
}

/// The routes narrowed to files that exist under the handler's root. Otherwise they would also apply to what a script
/// or a pool answers under such a name.
pub fn only_for_files(routes: Vec<Route>, handler: &Settings) -> Vec<Route> {
    let (Some(root), Some(_)) = (handler.text("root"), handler.text("pool")) else { return routes };
    let exists = Condition::from(Fact::File(root.into(), "$path".into()));
    crate::logic::precedence::within(&exists, &routes)
}
