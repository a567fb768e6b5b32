//! Translates the headers that a configuration sets or removes.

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

/// Whether Forecourt writes this request header by itself.
pub fn is_forwarding(name: &str) -> bool {
    let names = "x-forwarded-for x-forwarded-proto x-forwarded-host x-forwarded-server x-forwarded-port x-forwarded-ssl \
        x-real-ip forwarded connection upgrade proxy accept-encoding surrogate-capability content-length keep-alive te";
    is_among(names, &name.to_lowercase())
}

/// Whether a response header only describes the old cache or the connection, so that a rule for it is not needed.
pub fn is_cache_header(name: &str) -> bool {
    let names = "x-cache* x-varnish* x-proxy-cache* x-fastcgi-cache* x-nginx-cache* x-hits x-micro-cache x-url x-host \
        x-ban-* x-req-* x-purge-* x-grace grace via age alt-svc connection keep-alive upgrade content-length \
        transfer-encoding surrogate-control surrogate-key xkey purge-cache-tags";
    is_among(names, &name.to_lowercase())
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
        if name.eq_ignore_ascii_case("vary") && value.eq_ignore_ascii_case("accept-encoding") {
            return Ok(());
        }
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

    /// Turns a `Cache-Control` that only gives a lifetime into `expires`, which leaves error responses alone. Any other
    /// `Cache-Control` would override `expires`, so the lifetime is moved into it.
    pub fn settle_lifetime(&mut self) {
        const KEY: &str = "response_headers.Cache-Control";
        let text = match self.get(KEY) {
            Some(Value::Array(lines)) => {
                lines.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ")
            }
            Some(Value::String(line)) => line.clone(),
            _ => return,
        };
        let words = || text.split(',').map(str::trim);
        let seconds = words().find_map(|word| word.strip_prefix("max-age=")?.parse().ok());
        let is_plain = words().all(|word| is_among("public immutable max-age=*", word));
        let own = self.text("expires").and_then(|text| text.parse::<forecourt_config::Span>().ok());
        match (seconds, own) {
            (Some(seconds), _) if is_plain => self.set("expires", span(Duration::from_secs(seconds))),
            (None, Some(_)) if is_plain => {}
            (None, Some(own)) if !text.contains("no-") => {
                return self.set(KEY, format!("max-age={}, {text}", own.0.as_secs()));
            }
            _ => return,
        }
        self.remove(KEY);
    }
}
