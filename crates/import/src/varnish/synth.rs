//! Translates synthetic responses, and the URLs in them.

use super::Translator;
use super::condition::for_path;
use super::headers::writes_of;
use super::parse::VclToken;
use super::walk::Step;
use crate::logic::pcre::{self, PcreToken};
use crate::logic::{Condition, Subject, regex};
use crate::model::{NewUrl, Route, Settings, UrlPart};
use crate::report::Reporter;
use crate::source::is_among;

/// A synthetic response, as `vcl_synth` leaves it.
#[derive(Default)]
struct Synthetic<'a> {
    status: u16,
    location: Option<&'a [VclToken]>,
    body: &'a str,
    headers: Settings,
}

/// The request header that a token names, unless that is `Host`.
fn header_in(token: &VclToken) -> Option<String> {
    token.word().to_lowercase().strip_prefix("req.http.").filter(|name| *name != "host").map(str::to_owned)
}

impl<'a> Translator<'a> {
    /// The routes for `return (synth(403, "No"))` or `error 403 "No"`, which `when` leads to. `earlier` are the steps
    /// before it, one of which may have put a redirect's destination into a request header.
    pub fn answers(&self, step: &Step<'a>, when: &Condition, earlier: &[Step]) -> Vec<Route> {
        let source = &step.statement.source;
        let Synthetic { status, location, body, mut headers } = match self.synthetic(step) {
            Ok(synthetic) => synthetic,
            Err(cause) => return Route::each(when, self.report.unanswered(source, &cause)),
        };
        let Some(location) = location else {
            let response = Settings::respond(status % 1000, body);
            headers.extend(&response.unwrap_or_else(|cause| self.report.unanswered(source, &cause)));
            return Route::each(when, headers);
        };
        let redirect = |tokens: &[VclToken], by: &Step, when: &Condition| {
            let route = self.new_url(tokens, by).and_then(|(new_url, own)| {
                Ok(Route { when: own.0.into_iter().next().unwrap_or_default(), ..new_url.redirect(status)? })
            });
            match route {
                Ok(mut route) => {
                    route.settings.extend(&headers);
                    route.within(when)
                }
                Err(cause) => {
                    Route::each(&when.certain(), self.report.unanswered(&by.statement.source, &cause))
                }
            }
        };
        let Some((at, name)) =
            location.iter().enumerate().find_map(|(at, token)| Some((at, header_in(token)?)))
        else {
            return redirect(location, step, when);
        };
        let (mut routes, mut left) = (Vec::new(), when.clone());
        for write in writes_of(&name, earlier) {
            let own = left.and(&write.when);
            if write.assignment().0 == "set" && !own.is_never() {
                let tokens = [&location[..at], write.statement.value(), &location[at + 1..]].concat();
                routes.extend(redirect(&tokens, write, &own));
            }
            left = left.without(&write.when);
        }
        let asks_header = Condition::present(Subject::header(&name));
        if !left.without(&asks_header).is_never() {
            routes.extend(redirect(location, step, &left));
        } else if !left.is_never() {
            self.report.note(source, format!("a visitor's own `{name}` header no longer causes a redirect"));
        }
        routes
    }

    /// Whether a request header holds the destination of a redirect, and so is not meant for the origin.
    pub fn is_destination(&self, name: &str) -> bool {
        let names_it = |statement: &super::Statement| {
            let takes = statement.word(1).to_lowercase().ends_with(".http.location")
                && statement.word(0) == "set"
                || statement.word(0) == "error"
                || statement.word(2) == "synth";
            takes && statement.tokens.iter().skip(2).any(|token| header_in(token).as_deref() == Some(name))
        };
        self.top.iter().any(|statement| statement.has(&names_it))
    }

    fn synthetic(&self, step: &Step<'a>) -> Result<Synthetic<'a>, String> {
        let tokens = &step.statement.tokens;
        let at = tokens.iter().position(|token| token.word().parse::<u16>().is_ok());
        let at = at.ok_or("its status is not a fixed one")?;
        let mut made =
            Synthetic { status: tokens[at].word().parse().unwrap_or_default(), ..Synthetic::default() };
        let reason = match &tokens[at + 1..] {
            [comma, reason @ .., _, _] if comma.word() == "," => reason,
            rest if step.statement.word(0) == "error" => rest,
            _ => &[],
        };
        let own = made.status.to_string();
        let names_status = |branch: &&super::Statement| branch.source.text.contains(".status");
        for later in self.steps("vcl_synth vcl_error") {
            let mut on_status = later.branches.iter().copied().filter(names_status);
            let is_meant = on_status.all(|branch| branch.tokens.iter().any(|token| token.word() == own));
            let ((verb, name), statement) = (later.assignment(), later.statement);
            match (verb, name.split_once('.').map_or("", |(_, part)| part)) {
                _ if !is_meant || !later.branches.iter().any(names_status) => {}
                ("set", "status") => made.status = statement.first_value().parse().unwrap_or(made.status),
                ("set", "http.location") => made.location = Some(statement.value()),
                ("set", "http.content-type") => made.headers.set("content_type", statement.first_value()),
                ("set", part) if part.starts_with("http.") => {
                    let header = self.report.or_lost(&statement.source, self.header(&later));
                    made.headers.extend(&header.flatten().unwrap_or_default());
                }
                ("set", "body") => made.body = statement.first_value(),
                ("synthetic", _) => {
                    made.body = statement.tokens.iter().find_map(VclToken::text).unwrap_or_default()
                }
                _ => {}
            }
        }
        if matches!(made.location, Some([VclToken::Word(name)]) if is_among("resp.reason obj.response", name))
        {
            made.location = Some(reason);
        }
        Ok(made)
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
