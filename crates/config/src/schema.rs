//! A JSON Schema of the file, for editors.
//!
//! Many of our values can be written in several ways, which no derived schema would know. So this one is made by trying
//! each kind of value at each key on the parser itself, and cannot differ from it. The descriptions are the manual's.

use serde_json::{Map, Value, json};

use crate::file::File;
use crate::nodes::NodeFile;

const MANUAL: &str = include_str!("../../../docs/configuration.md");
/// No table has this key, and no choice is this text.
const UNKNOWN: &str = "zzz";
/// A file that has this table is of another kind.
const WORKER_NODE: &str = "worker_node";
/// The parser knows it only to say what to write instead.
const REFUSED: (&str, &str) = ("postgres", "password");
const SCALARS: [(&str, &str); 4] =
    [("string", "'zzz'"), ("boolean", "true"), ("integer", "1"), ("number", "1.5")];

/// A place in the file: the text before a value there, and after it.
#[derive(Clone, Default)]
struct Place {
    before: String,
    after: String,
    /// The last key on the way that is one of ours.
    table: String,
}

pub fn schema() -> Value {
    let top = Place::default();
    let mut schema = top.table_of(&names_in(&complaint_about(&format!("{UNKNOWN} = 1"))));
    schema["properties"][WORKER_NODE] = top.at(WORKER_NODE).schema();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "forecourt.toml".into();
    schema
}

impl Place {
    fn schema(&self) -> Value {
        let accepts = |value: &str| {
            let complaint = self.complaint_about(value);
            !complaint.starts_with("invalid type") && !complaint.starts_with("wanted")
        };
        if ["true", "{}", "[[true]]"].into_iter().all(accepts) {
            return json!({});
        }
        let mut ways = Vec::new();
        let (text, table) = (self.complaint_about("'zzz'"), self.complaint_about("{ zzz = true }"));
        let scalars: Vec<_> =
            SCALARS.iter().filter(|(_, value)| accepts(value)).map(|(kind, _)| *kind).collect();
        if text.starts_with("unknown variant") {
            ways.push(json!({ "enum": names_in(&text) }));
        } else if !scalars.is_empty() {
            ways.push(json!({ "type": scalars }));
        }
        if table.starts_with("unknown field") {
            ways.push(self.table_of(&names_in(&table)));
        } else {
            if accepts("{}") {
                // The one key that is neither ours nor free is a status.
                let key = if table.contains(UNKNOWN) { "404" } else { UNKNOWN };
                let values = Self { table: self.table.clone(), ..self.at(key) }.schema();
                ways.push(json!({ "type": "object", "additionalProperties": values }));
            }
            if accepts("[]") {
                let (before, after) = (format!("{}[", self.before), format!("]{}", self.after));
                ways.push(
                    json!({ "type": "array", "items": Self { before, after, ..self.clone() }.schema() }),
                );
            }
        }
        if ways.len() == 1 { ways.remove(0) } else { json!({ "anyOf": ways }) }
    }

    fn table_of(&self, keys: &[String]) -> Value {
        let property = |key: &String| {
            let mut schema = self.at(key).schema();
            if let Some(text) = description(&self.table, key) {
                schema["description"] = text.into();
            }
            (key.clone(), schema)
        };
        let properties: Map<_, _> =
            keys.iter().filter(|key| (&*self.table, key.as_str()) != REFUSED).map(property).collect();
        json!({ "type": "object", "properties": properties, "additionalProperties": false })
    }

    fn at(&self, key: &str) -> Self {
        let (open, close) = if self.before.is_empty() { ("", "") } else { ("{ ", " }") };
        let (before, after) = (format!("{}{open}{key} = ", self.before), format!("{close}{}", self.after));
        Self { before, after, table: key.into() }
    }

    fn complaint_about(&self, value: &str) -> String {
        complaint_about(&format!("{}{value}{}", self.before, self.after))
    }
}

fn complaint_about(text: &str) -> String {
    let error = match text.starts_with(WORKER_NODE) {
        true => toml::from_str::<NodeFile>(text).err(),
        false => toml::from_str::<File>(text).err(),
    };
    error.map(|error| error.message().into()).unwrap_or_default()
}

/// What serde says that it expected.
fn names_in(complaint: &str) -> Vec<String> {
    complaint.split('`').skip(3).step_by(2).map(Into::into).collect()
}

/// Each row of the manual's tables: the heading above it, its keys, and its other cells.
fn rows() -> impl Iterator<Item = (&'static str, Vec<&'static str>, Vec<&'static str>)> {
    let mut heading = "";
    MANUAL.lines().filter_map(move |line| {
        heading = if line.starts_with("##") { line.trim_start_matches(['#', ' ']) } else { heading };
        let mut cells = line.strip_prefix("| ")?.strip_suffix('|')?.split('|').map(str::trim);
        let keys = cells.next().filter(|cell| cell.starts_with('`'))?.split('`').skip(1).step_by(2);
        Some((heading, keys.collect(), cells.collect()))
    })
}

fn is_about(heading: &str, table: &str) -> bool {
    match heading {
        "Top level" => table.is_empty(),
        "Settings" => matches!(table, "site" | "route"),
        _ => {
            heading.trim_matches(['`', '[', ']']).trim_end_matches(".NAME").rsplit('.').next() == Some(table)
        }
    }
}

fn description(table: &str, key: &str) -> Option<String> {
    let (.., cells) = rows().find(|(heading, keys, _)| is_about(heading, table) && keys.contains(&key))?;
    let text = match cells[..] {
        [default, meaning] if !default.is_empty() => {
            format!("{}. Default: {default}.", meaning.trim_end_matches('.'))
        }
        _ => (*cells.last()?).into(),
    };
    let links = regex::Regex::new(r"\[([^\]]*)\]\([^)]*\)").expect("it is a pattern");
    Some(links.replace_all(text.trim_start_matches(". "), "$1").into_owned()).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each key of the schema, with that of its table.
    fn keys(schema: &Value, table: &str) -> Vec<(String, String)> {
        let own = schema["properties"].as_object().into_iter().flatten();
        let own = own.flat_map(|(key, inner)| [vec![(table.into(), key.clone())], keys(inner, key)].concat());
        let ways = schema["anyOf"].as_array().into_iter().flatten();
        let inner = ways.chain(schema.get("items")).chain(schema.get("additionalProperties"));
        own.chain(inner.flat_map(|inner| keys(inner, table))).collect()
    }

    #[test]
    fn the_reference_has_no_key_that_the_file_lacks() {
        let known = keys(&schema(), "");
        let mut count = 0;
        for (heading, key) in
            rows().flat_map(|(heading, keys, _)| keys.into_iter().map(move |key| (heading, key)))
        {
            assert!(
                known.iter().any(|(table, own)| own == key && is_about(heading, table)),
                "{heading}: {key}"
            );
            count += 1;
        }
        assert!(count > 100, "only {count} keys were found");
    }

    #[test]
    fn the_manual_names_every_key_of_the_file() {
        let pages = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs")).unwrap();
        let manual: String =
            pages.filter_map(|page| std::fs::read_to_string(page.unwrap().path()).ok()).collect();
        let is_named = |key: &str| {
            [
                format!("`{key}`"),
                format!("{key} = "),
                format!(".{key}`"),
                format!("{key}]"),
                format!("[{key}."),
            ]
            .iter()
            .any(|spelling| manual.contains(spelling))
        };
        let missing: Vec<_> = keys(&schema(), "").into_iter().filter(|(_, key)| !is_named(key)).collect();
        assert!(missing.is_empty(), "{missing:?}");
    }
}
