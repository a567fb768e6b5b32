//! The key `script_variables`, which gives PHP and CGI scripts fixed variables, as nginx's `fastcgi_param` does.

use std::collections::BTreeMap;

use forecourt_wire::cgi::CgiVariables;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::table::Setting;
use crate::value::written_as;

/// The most bytes in a value. All variables of a request must fit into a few FastCGI records.
const MAX_VALUE: usize = 8192;

/// The values to set, by the variable's name. `false` removes the variable.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct ScriptVariables(BTreeMap<VariableName, VariableValue>);

/// The name of a variable that the configuration may set.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
struct VariableName(String);

/// A variable's text, or `None` if the variable is removed.
#[derive(Clone, Debug)]
struct VariableValue(Option<String>);

impl ScriptVariables {
    /// Whether the table names no variable.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sets and removes the variables. A value here replaces the one that Forecourt or a request's header gave.
    pub fn apply(&self, variables: &mut CgiVariables) {
        for (VariableName(name), VariableValue(value)) in &self.0 {
            variables.0.retain(|(known, _)| known != name.as_bytes());
            if let Some(value) = value {
                variables.add(name, value);
            }
        }
    }

    /// The table as TOML for the policy stamp, or `None` if it is empty.
    pub(crate) fn describe(&self) -> Option<String> {
        (!self.is_empty()).then(|| toml::to_string(self).expect("variables are only text"))
    }
}

impl Setting for ScriptVariables {
    fn fill_from(&mut self, lesser: &Self) {
        for (name, value) in &lesser.0 {
            self.0.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }

    fn yield_to(&mut self, greater: &Self) {
        self.0.retain(|name, _| !greater.0.contains_key(name));
    }
}

impl TryFrom<String> for VariableName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
        if !(1..=200).contains(&text.len()) || !text.bytes().all(is_plain) {
            Err(format!(
                "`{text}` is not a variable's name\nwrite up to 200 letters, digits and underscores, as in {{ APP_ENV = \"production\" }}"
            ))
        } else if matches!(&*text, "CONTENT_LENGTH" | "SCRIPT_FILENAME") {
            Err(format!("`{text}` cannot be set\nForecourt works it out for each request"))
        } else {
            Ok(Self(text))
        }
    }
}

impl Serialize for VariableValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Some(text) => serializer.serialize_str(text),
            None => serializer.serialize_bool(false),
        }
    }
}

written_as!(for VariableValue, "text, or false to remove the variable",
    string(text: String) => {
        if text.len() > MAX_VALUE || text.contains('\0') {
            Err(serde::de::Error::custom(format!("a variable's value has at most {MAX_VALUE} bytes, and no NUL")))
        } else {
            Ok(VariableValue(Some(text)))
        }
    },
    integer(number: i64) => Ok(VariableValue(Some(number.to_string()))),
    boolean(is_set: bool) => Ok(VariableValue(is_set.then(|| "true".into()))),
);
