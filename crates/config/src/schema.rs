//! The JSON Schema of the file, for editors. `schemars` derives it from the tables and their doc comments.
//!
//! The schema knows the keys and their types. Only `forecourt check` knows which keys are required and which values
//! make sense. A key whose value may hold a secret is marked `writeOnly`.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::file::File;
use crate::nodes::NodeTable;

/// The schema of a configuration file, which also covers the file of a worker node.
pub fn schema() -> Value {
    let (mut schema, mut node) = (schema_of::<File>(), schema_of::<NodeTable>());
    node.remove("$schema");
    node.remove("title");
    schema.as_object_mut().expect("a table has an object as its schema")["properties"]["worker_node"] =
        node.into();
    schema.into()
}

/// The names of those keys of a table for which `is_wanted` accepts the key's schema.
pub(crate) fn keys_of<T: JsonSchema>(is_wanted: fn(&Value) -> bool) -> Vec<String> {
    let schema = schema_of::<T>();
    let keys = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    keys.filter(|(_, key)| is_wanted(key)).map(|(name, _)| name.clone()).collect()
}

fn schema_of<T: JsonSchema>() -> Schema {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.with_transform(RecursiveTransform(simplify)).into_generator().into_root_schema_for::<T>()
}

/// Reduces one level of a schema to keys and types, and removes `null`, which TOML does not have.
fn simplify(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    while let Some(Value::Array(all)) = schema.remove("anyOf") {
        let mut forms = Vec::new();
        for form in all {
            if form["type"] != "null" && !forms.contains(&form) {
                forms.push(form);
            }
        }
        let [Value::Object(only)] = &forms[..] else {
            schema.insert("anyOf".into(), json!(forms));
            break;
        };
        for (keyword, value) in only {
            schema.entry(keyword).or_insert(value.clone());
        }
    }
    let dropped = ["required", "format", "minimum", "maximum", "patternProperties"];
    schema.retain(|keyword, value| !dropped.contains(&keyword.as_str()) && !value.is_null());
    for (keyword, value) in schema {
        match (keyword.as_str(), &mut *value) {
            ("type", Value::Array(types)) => *value = types[0].take(),
            ("enum", Value::Array(choices)) => choices.retain(|choice| !choice.is_null()),
            ("default", Value::Object(keys)) => keys.retain(|_, default| !default.is_null()),
            ("description", Value::String(text)) => *text = text.replace('\n', " "),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use schemars::transform::Transform;

    use super::*;

    const MANUAL: &str = include_str!("../../../docs/configuration.md");

    /// Each row of the manual's tables: the heading above it, and its keys.
    fn rows() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
        let mut heading = "";
        MANUAL.lines().filter_map(move |line| {
            heading = if line.starts_with("##") { line.trim_start_matches(['#', ' ']) } else { heading };
            let mut cells = line.strip_prefix("| ")?.strip_suffix('|')?.split('|').map(str::trim);
            let keys = cells.next().filter(|cell| cell.starts_with('`'))?.split('`').skip(1).step_by(2);
            Some((heading, keys.collect()))
        })
    }

    fn is_about(heading: &str, table: &str) -> bool {
        match heading {
            "Top level" => table.is_empty(),
            "Settings" => matches!(table, "site" | "route"),
            _ => {
                heading.trim_matches(['`', '[', ']']).trim_end_matches(".NAME").rsplit('.').next()
                    == Some(table)
            }
        }
    }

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
            rows().flat_map(|(heading, keys)| keys.into_iter().map(move |key| (heading, key)))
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
    fn every_key_has_a_description() {
        let mut missing = Vec::new();
        let mut visit = RecursiveTransform(|table: &mut Schema| {
            let keys = table.get("properties").and_then(Value::as_object).into_iter().flatten();
            missing
                .extend(keys.filter(|(_, key)| key["description"].is_null()).map(|(name, _)| name.clone()));
        });
        visit.transform(&mut schema().try_into().unwrap());
        assert!(missing.is_empty(), "{missing:?}");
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
