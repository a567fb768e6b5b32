//! Prints the new configuration file, with its comments and in the style of the manual.

use std::fmt::Write;

use toml::Value;

use super::Site;
use crate::logic::{Case, Fact, Pattern, Subject, Test, networks, regex};
use crate::model::{Pool, Route, Settings, table};
use crate::report::printable;

const WIDTH: usize = 110;
/// The order in which keys are printed. Keys that are not listed come last.
const ORDER: &str = "listen listen_tls user hosts path pattern extensions when unless servers backups balance max_active \
    sticky health tls redirect_https access_log profile site_path redirect respond rewrite cgi root alias pool origin_path \
    origin_prefix internal index listing fallback scripts follow_symlinks allow deny auth forward_auth referrers rate \
    expires default_expires cache_control url origins \
    to status body last cert key htpasswd realm address weight limit burst every timeout rise fall \
    https method host query target file folder bypass ttl default_ttl grace";

/// The text of the whole file. `files` are the names of the imported files.
pub fn file(files: &[&str], notes: &[String], top: &Settings, pools: &[Pool], sites: &[Site]) -> String {
    let mut text = format!("# Imported from {}.\n", printable(&files.join(", ")));
    section(&mut text, None, notes, top);
    let all_settings = || {
        sites.iter().flat_map(|site| site.routes.iter().map(|route| &route.settings).chain([&site.settings]))
    };
    for pool in pools {
        if all_settings().any(|settings| settings.text("pool") == Some(&pool.name)) {
            section(&mut text, Some(&format!("[pool.{}]", pool.name)), &pool.notes, &pool_settings(pool));
        } else {
            section(&mut text, None, &pool.notes, &Settings::default());
        }
    }
    for site in sites {
        let settings = site.settings.clone().with("hosts", site.hosts.clone());
        section(&mut text, Some("[[site]]"), &site.notes, &settings);
        for route in &site.routes {
            section(&mut text, Some("[[site.route]]"), &route.notes, &route_settings(route, &site.settings));
        }
    }
    text
}

fn pool_settings(pool: &Pool) -> Settings {
    let mut settings = pool.settings.clone();
    for member in &pool.members {
        let address = Value::from(member.address.to_string());
        let value = match member.weight {
            1 => address,
            weight => table([("address", address), ("weight", (weight as i64).into())]),
        };
        settings.push(if member.is_backup { "backups" } else { "servers" }, value);
    }
    settings
}

fn route_settings(route: &Route, site: &Settings) -> Settings {
    let (mut settings, mut tests) = (route.settings.clone(), route.when.0.clone());
    let asks_rest =
        |fact: &Fact| matches!(fact, Fact::File(_, path) | Fact::Folder(_, path) if path.contains("${rest}"));
    let uses_rest = route.when.has_fact(asks_rest)
        || ["alias", "cgi"].iter().any(|key| settings.has(key))
        || ["redirect", "rewrite", "origin_path"]
            .iter()
            .any(|key| settings.destination(key).is_some_and(|to| regex!(r"\$\{?rest").is_match(to)));
    if let Some(pattern) = &route.captures {
        tests.retain(|test| !Case::path(pattern.clone()).implies(&Case(vec![test.clone()])));
        match pattern.as_path().filter(|_| uses_rest) {
            Some(path) => settings.set("path", path),
            None => settings.set("pattern", pattern.as_str()),
        }
    }
    for named in &route.named {
        let is_same = |test: &Test| Case(vec![named.clone()]).implies(&Case(vec![test.clone()]));
        tests.retain(|test| !is_same(test));
        tests.insert(0, named.clone());
    }
    let root =
        settings.text("root").or(site.text("root").filter(|_| !settings.has("alias"))).map(str::to_owned);
    for test in &tests {
        let of_path = test.pattern_for(&Subject::Path);
        if !of_path.is_some_and(|pattern| test.holds && add_matcher(&mut settings, pattern)) {
            add_test(&mut settings, test, root.as_deref());
        }
    }
    if tests.is_empty() && route.captures.is_none() {
        settings.set("path", "/");
    }
    settings
}

/// Writes a path pattern as `path`, `extensions` or `pattern`. Returns `false` if the keys that fit are all taken.
fn add_matcher(settings: &mut Settings, pattern: &Pattern) -> bool {
    let extensions = regex!(r"^\(\?i\)(?:\^?\.[*+])?\\\.(\((?:\?:)?[a-z0-9|?]+\)|[a-z0-9]+)\$$")
        .captures(pattern.as_str());
    let extensions = extensions
        .and_then(|found| Pattern::new(&found[1]).ok()?.words())
        .filter(|words| words.iter().all(|word| !word.is_empty()));
    let forms = [
        ("path", pattern.as_path().map(Value::from)),
        ("extensions", extensions.map(Value::from)),
        ("pattern", Some(pattern.as_str().into())),
    ];
    let free = forms.into_iter().find_map(|(key, value)| Some((key, value.filter(|_| !settings.has(key))?)));
    free.map(|(key, value)| settings.set(key, value)).is_some()
}

fn add_test(settings: &mut Settings, test: &Test, root: Option<&str>) {
    let side = if test.holds { "when" } else { "unless" };
    let (key, name, value) = match &test.fact {
        Fact::Text(subject, pattern) => match subject {
            Subject::Path => ("path", None, pattern.as_str()),
            Subject::Host => ("host", None, pattern.as_str()),
            Subject::Method => ("method", None, pattern.as_str()),
            Subject::Query => ("query", None, pattern.as_str()),
            Subject::Target => ("target", None, pattern.as_str()),
            Subject::Header(name) => ("request", Some(name), pattern.as_str()),
            Subject::Cookie(name) => ("cookie", Some(name), pattern.as_str()),
            Subject::Parameter(name) => ("parameter", Some(name), pattern.as_str()),
        },
        Fact::Client(list) => {
            return list.iter().for_each(|one| settings.push(&format!("{side}.client"), networks::show(one)));
        }
        Fact::Https => return settings.set("when.https", test.holds),
        Fact::Rewritten => return settings.set("when.rewritten", test.holds),
        Fact::File(folder, path) | Fact::Folder(folder, path) => {
            if folder.to_str() != root {
                settings.set(&format!("{side}.root"), folder.display().to_string());
            }
            (if matches!(test.fact, Fact::File(..)) { "file" } else { "folder" }, None, path.as_str())
        }
        Fact::Unknown(_) => unreachable!("unknown facts are resolved before"),
    };
    let key = format!("{side}.{key}");
    let joined = |known: Option<Value>| match known {
        None => Value::from(value),
        Some(Value::Array(list)) => [list, vec![value.into()]].concat().into(),
        Some(one) => vec![one, value.into()].into(),
    };
    let value = match (name, settings.remove(&key)) {
        (None, known) => joined(known),
        (Some(name), known) => {
            let mut names = known.and_then(|known| known.as_table().cloned()).unwrap_or_default();
            let value = joined(names.remove(name));
            names.insert(name.clone(), value);
            names.into()
        }
    };
    settings.set(&key, value);
}

fn section(text: &mut String, heading: Option<&str>, notes: &[String], settings: &Settings) {
    if heading.is_none() && notes.is_empty() && settings.is_empty() {
        return;
    }
    text.push('\n');
    let is_new = |(at, note): &(usize, &String)| !notes[..*at].contains(note);
    for line in notes.iter().enumerate().filter(is_new).flat_map(|(_, note)| note.lines()) {
        let _ = writeln!(text, "# {line}");
    }
    heading.into_iter().for_each(|heading| *text += &format!("{heading}\n"));
    let mut nested = toml::Table::new();
    for (key, value) in &settings.0 {
        match key.split_once('.') {
            Some((outer, inner)) => {
                let outer = nested.entry(outer).or_insert_with(|| toml::Table::new().into());
                outer.as_table_mut().map(|outer| outer.insert(inner.into(), value.clone()));
            }
            None => drop(nested.insert(key.clone(), value.clone())),
        }
    }
    in_order(&nested).into_iter().for_each(|(key, value)| assign(text, &key_text(key), value));
}

/// Prints `key = value`. A table or a list that is too long for one line is spread over several.
fn assign(text: &mut String, key: &str, value: &Value) {
    let line = format!("{key} = {}\n", inline(value, key));
    match value {
        Value::Table(table) if line.len() > WIDTH => {
            for (inner, value) in in_order(table) {
                assign(text, &format!("{key}.{}", key_text(inner)), value);
            }
        }
        Value::Array(list) if line.len() > WIDTH => {
            let mut lines = vec![String::new()];
            for member in list.iter().map(|member| format!(" {},", inline(member, key))) {
                match lines.last_mut().filter(|last| last.is_empty() || last.len() + member.len() < WIDTH - 3)
                {
                    Some(last) => *last += &member,
                    None => lines.push(member),
                }
            }
            let _ = writeln!(text, "{key} = [\n   {}\n]", lines.join("\n   "));
        }
        _ => *text += &line,
    }
}

fn in_order(table: &toml::Table) -> Vec<(&String, &Value)> {
    let mut pairs: Vec<_> = table.iter().collect();
    pairs.sort_by_key(|(key, _)| {
        ORDER.split_whitespace().position(|known| known == *key).unwrap_or(usize::MAX)
    });
    pairs
}

fn inline(value: &Value, key: &str) -> String {
    match value {
        Value::String(text) => {
            let is_pattern = key == "pattern" || key.starts_with("when") || key.starts_with("unless");
            let may_be_literal = !text.contains(|letter: char| letter == '\'' || letter.is_control());
            let is_expression =
                is_pattern && !text.starts_with(['/', '$']) && text.parse::<ipnet::IpNet>().is_err();
            if may_be_literal && (is_expression || key == "pattern" || text.contains(['\\', '"'])) {
                format!("'{text}'")
            } else {
                quoted(text)
            }
        }
        Value::Array(list) => {
            format!("[{}]", list.iter().map(|member| inline(member, key)).collect::<Vec<_>>().join(", "))
        }
        Value::Table(table) => {
            let pairs = in_order(table)
                .into_iter()
                .map(|(inner, value)| format!("{} = {}", key_text(inner), inline(value, key)));
            format!("{{ {} }}", pairs.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

fn key_text(key: &str) -> String {
    if regex!(r"^[A-Za-z0-9_-]+$").is_match(key) { key.into() } else { quoted(key) }
}

fn quoted(text: &str) -> String {
    let escaped = |letter: char| match letter {
        '"' | '\\' => format!("\\{letter}"),
        '\n' => "\\n".into(),
        _ if letter.is_control() => format!("\\u{:04X}", letter as u32),
        _ => letter.into(),
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}
