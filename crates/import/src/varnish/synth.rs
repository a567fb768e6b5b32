//! Translates synthetic responses, and the URLs in them.

use super::Translator;
use super::condition::for_path;
use super::parse::VclToken;
use super::walk::Step;
use crate::logic::pcre::{self, PcreToken};
use crate::logic::{Condition, Subject, regex};
use crate::model::{NewUrl, Route, Settings, UrlPart};
use crate::report::Reporter;
use crate::source::is_among;

impl Translator<'_> {
    /// The route for `return (synth(403, "No"))` or `error 403 "No"`, with what `vcl_synth` makes of it. `stored` is a
    /// location that was put into a request header.
    pub fn answer(&self, step: &Step, stored: Option<&[VclToken]>) -> Result<Route, String> {
        let tokens = &step.statement.tokens;
        let at = tokens.iter().position(|token| token.word().parse::<u16>().is_ok());
        let at = at.ok_or("its status is not a fixed one")?;
        let mut status: u16 = tokens[at].word().parse().unwrap_or_default();
        let reason = match &tokens[at + 1..] {
            [comma, reason @ .., _, _] if comma.word() == "," => reason,
            rest if step.statement.word(0) == "error" => rest,
            _ => &[],
        };
        let (own, mut location, mut body) = (status.to_string(), None, "");
        let mut headers = Settings::default();
        let names_status = |branch: &&super::Statement| branch.source.text.contains(".status");
        for later in self.steps("vcl_synth vcl_error") {
            let mut on_status = later.branches.iter().copied().filter(names_status);
            let is_meant = on_status.all(|branch| branch.tokens.iter().any(|token| token.word() == own));
            match (later.assignment(), later.statement) {
                _ if !is_meant || !later.branches.iter().any(names_status) => {}
                (("set", name), statement) if name.ends_with(".status") => {
                    status = statement.first_value().parse().unwrap_or(status)
                }
                (("set", name), statement) if name.ends_with(".http.location") => {
                    location = Some(statement.value())
                }
                // Without this header, a browser does not ask for the password.
                (("set", name), statement) if name.ends_with(".http.www-authenticate") => headers
                    .set_header("response_headers", "WWW-Authenticate", Some(statement.first_value()))?,
                (("set", name), statement) if name.ends_with(".body") => body = statement.first_value(),
                (("synthetic", _), statement) => {
                    body = statement.tokens.iter().find_map(VclToken::text).unwrap_or_default()
                }
                _ => {}
            }
        }
        let Some(location) = location else {
            headers.extend(&Settings::respond(status % 1000, body)?);
            return Ok(headers.into());
        };
        let text = match location {
            [VclToken::Word(name)] if is_among("resp.reason obj.response", name) => reason,
            [VclToken::Word(name)] if name.starts_with("req.http.") => stored.unwrap_or(location),
            _ => location,
        };
        let (new_url, when) = self.new_url(text, step)?;
        let route = new_url.redirect(status)?;
        Ok(Route { when: when.0.into_iter().next().unwrap_or_default(), ..route })
    }

    /// Translates a destination of joined strings and variables, with at most one `regsub` of the URL. This also
    /// returns the condition under which that `regsub` matches.
    pub fn new_url(&self, tokens: &[VclToken], step: &Step) -> Result<(NewUrl, Condition), String> {
        let (mut pieces, mut when, mut rest) = (Vec::new(), Condition::always(), tokens);
        while let [first, more @ ..] = rest {
            rest = more;
            match (first, &*first.word().to_lowercase(), more) {
                (VclToken::Text(text), ..) => pieces.push(UrlPart::Text(text.clone())),
                (_, "+", _) => {}
                (_, "req.url", _) => pieces.extend([UrlPart::Variable("path"), UrlPart::Query]),
                (_, "req.http.host", _) => pieces.push(UrlPart::Variable("host")),
                (
                    _,
                    "regsub",
                    [_, name, _, VclToken::Text(pattern), _, VclToken::Text(text), _, more @ ..],
                ) => {
                    rest = more;
                    if name.word().eq_ignore_ascii_case("req.http.host")
                        && regex!(r"^\^www\\?\.$").is_match(pattern)
                        && text.is_empty()
                    {
                        pieces.push(UrlPart::Variable("domain"));
                        continue;
                    }
                    let pattern = for_path(pattern)
                        .filter(|path| name.word() == "req.url" && path.starts_with('^'))
                        .ok_or("Forecourt can replace only the start of a path")?;
                    let opens_group =
                        |token: &PcreToken| token.is("(") && !pattern[token.at..].starts_with("(?");
                    let count = pcre::tokens(&pattern).into_iter().filter(opens_group).count();
                    let tail = (!pattern.ends_with('$')).then_some(count + 1);
                    let whole = format!("{pattern}{}", tail.map_or("", |_| "(.*)"));
                    let source = &step.statement.source;
                    let found = pcre::matching(Subject::Path, &whole, false, source, &Reporter::default());
                    let (subject, groups) = found.groups.ok_or("Forecourt cannot use this pattern")?;
                    let group = |number: &str| UrlPart::Group(subject.clone(), groups.clone(), number.into());
                    let parts = regex!(r"\\\d|[^\\]+").find_iter(text).map(|part| part.as_str());
                    pieces.extend(
                        parts.map(|part| part.strip_prefix('\\').map_or(UrlPart::Text(part.into()), group)),
                    );
                    pieces.extend(tail.map(|number| group(&number.to_string())));
                    pieces.push(UrlPart::Query);
                    when = found.condition;
                }
                _ => return Err(format!("a destination cannot hold `{}`", first.word())),
            }
        }
        Ok((NewUrl::new(&pieces, false)?, when))
    }
}
