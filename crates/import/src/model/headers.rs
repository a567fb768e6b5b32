//! Translates the headers and the scripts' variables that a configuration sets or removes.

use std::time::Duration;

use toml::Value;

use super::{Settings, span};
use crate::logic::regex;
use crate::source::is_among;

/// The name with each word capitalised, unless it has a capital already.
pub fn header_name(name: &str) -> String {
    if name.contains(char::is_uppercase) {
        return name.into();
    }
    regex!(r"\b[a-z]").replace_all(name, |letter: &regex::Captures| letter[0].to_uppercase()).into()
}

impl Settings {
    /// Sets a header, or removes it for `None`. `table` is `request_headers` or `response_headers`.
    pub fn set_header(&mut self, table: &str, name: &str, value: Option<&str>) -> Result<(), String> {
        let key = self.header_key(table, name)?;
        self.set(&key, value.filter(|value| !value.is_empty()).map_or(Value::Boolean(false), Value::from));
        Ok(())
    }

    /// Adds a value to a header. Forecourt's values replace the origin's, so this fails for headers where that would do
    /// harm.
    pub fn add_header(&mut self, table: &str, name: &str, value: &str) -> Result<(), String> {
        if is_among("vary set-cookie cookie", &name.to_lowercase()) {
            return Err(format!("Forecourt can only replace `{name}`, not add to it"));
        }
        let key = self.header_key(table, name)?;
        match self.get(&key) {
            Some(Value::String(_) | Value::Array(_)) => self.push(&key, value),
            _ if value.is_empty() => {}
            _ => self.set(&key, value),
        }
        Ok(())
    }

    fn header_key(&self, table: &str, name: &str) -> Result<String, String> {
        let name = name.trim_end_matches(':');
        let is_framing = is_among(
            "connection content-length keep-alive te transfer-encoding upgrade",
            &name.to_lowercase(),
        );
        if is_framing || !regex!(r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$").is_match(name) {
            return Err(format!("`{name}` is not a header that can be set"));
        }
        let key = format!("{table}.{}", header_name(name));
        Ok(self.keys().find(|known| known.eq_ignore_ascii_case(&key)).map_or(key.clone(), str::to_owned))
    }

    /// Sets a variable for scripts, or removes it for `None`.
    pub fn set_variable(&mut self, name: &str, value: Option<&str>) -> Result<(), String> {
        if !regex!(r"^[A-Za-z0-9_.-]{1,200}$").is_match(name)
            || is_among("CONTENT_LENGTH SCRIPT_FILENAME", name)
        {
            return Err(format!("`{name}` is not a variable that can be set"));
        }
        self.set(&format!("script_variables.{name}"), value.map_or(Value::Boolean(false), Value::from));
        Ok(())
    }

    /// Marks that `Access-Control-Allow-Origin` repeats the request's `Origin`. The route's condition on that header
    /// later becomes the list of origins in `cors`.
    pub fn reflect_origin(&mut self) {
        self.set("cors", true);
    }

    /// Turns a `Cache-Control` with a lifetime into `expires` and `cache_control`, which leave error responses alone.
    /// The lifetime is that of the header's `max-age`, or else of the `expires` beside it.
    pub fn settle_lifetime(&mut self) {
        let Ok(key) = self.header_key("response_headers", "Cache-Control") else { return };
        let text = match self.get(&key) {
            Some(Value::Array(lines)) => {
                lines.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ")
            }
            Some(Value::String(line)) => line.clone(),
            _ => return,
        };
        let words = text.split(',').map(str::trim).filter(|word| !word.is_empty());
        let (ages, others): (Vec<_>, Vec<_>) = words.partition(|word| word.starts_with("max-age="));
        let seconds = ages.first().and_then(|age| age["max-age=".len()..].parse::<u64>().ok());
        // A ban on storing is good for errors too, and `expires` may turn `s-maxage` into `private`.
        let is_plain = !others.iter().any(|word| is_among("no-store no-cache s-maxage=*", word));
        match seconds {
            Some(seconds @ 1..) if is_plain => self.set("expires", span(Duration::from_secs(seconds))),
            None if self.has("expires") => {}
            _ => return,
        }
        self.remove(&key);
        if !others.is_empty() {
            self.set("cache_control", others.join(", "));
        }
    }
}
