//! Translates VCL. VCL is a program, so this recognises its common idioms and reports the rest.

mod backends;
mod condition;
mod deliver;
mod headers;
mod parse;
mod receive;
mod stripping;
mod synth;
mod walk;

use std::collections::HashMap;
use std::time::Duration;

use crate::Program;
use crate::logic::{Condition, regex};
use crate::model::{Model, Vhost};
use crate::report::Reporter;
use crate::source::{Error, Loader, SourceFile};
use parse::Statement;
use walk::Step;

/// The state of one translation of VCL.
struct Translator<'a> {
    report: &'a Reporter,
    model: &'a mut Model,
    top: &'a [Statement],
    /// The subroutines by name. Several of one name run one after the other.
    subs: HashMap<&'a str, Vec<&'a Statement>>,
    /// The steps of `vcl_recv` that write a request's header.
    header_writes: Vec<Step<'a>>,
}

/// The port on which Varnish listens, if the text is its service file or the older `/etc/default/varnish`.
pub fn port_in_service(text: &str) -> Option<u16> {
    let lines: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
    let text = lines.join("\n");
    let found =
        regex!(r"(?s)(?:ExecStart=\S*varnishd|DAEMON_OPTS=).*?-a\s*\S*?:(\d+)|VARNISH_LISTEN_PORT=(\d+)")
            .captures(&text)?;
    found.get(1).or(found.get(2))?.as_str().parse().ok()
}

/// Adds the Varnish in these files to the model.
pub fn read(files: &[&SourceFile], loader: &mut Loader, model: &mut Model) -> Result<(), Error> {
    let mut top = Vec::new();
    for file in files {
        if !loader.has_read(file) {
            top.extend(loader.within(file, |loader, file| parse::load(file, files[0].folder(), loader, 0))?);
        }
    }
    // A fragment is taken for a part of `vcl_recv`.
    let (loose, mut top): (Vec<_>, Vec<_>) = top.into_iter().partition(|statement| {
        regex!("^(if|els.*|elif|set|unset|remove|return|call|error)$").is_match(statement.word(0))
    });
    if let Some(source) = loose.first().map(|first| first.source.clone()) {
        let tokens = ["sub", "vcl_recv"].map(|word| parse::VclToken::Word(word.into())).into();
        top.push(Statement { tokens, block: Some(loose), source });
    }
    let mut reader = Translator {
        report: loader.report,
        model,
        top: &top,
        subs: HashMap::new(),
        header_writes: Vec::new(),
    };
    for statement in &top {
        match statement.word(0) {
            "sub" => reader.subs.entry(statement.word(1)).or_default().push(statement),
            "backend" | "director" | "probe" | "acl" => {}
            "vcl" | "import" => reader.report.needless(&statement.source),
            _ => reader.report.unknown(&statement.source),
        }
    }
    reader.header_writes = reader.writes_in_recv();
    let mut server = Vhost::new(Program::Varnish, &files[0].line(1, ""));
    server.mentions_wordpress =
        top.iter().any(|statement| statement.has(&|inner| inner.source.text.contains("wordpress_logged_in")));
    let (settings, notes) = reader.report.comments_on(|| reader.responses());
    server.routes = [reader.receive(), settings].concat();
    server.notes = [notes, reader.report.take_comments()].concat();
    reader.model.servers.push(server);
    Ok(())
}

impl<'a> Translator<'a> {
    /// The steps of `vcl_recv` that write a header, each without the requests that have gone on before it.
    fn writes_in_recv(&self) -> Vec<Step<'a>> {
        let (mut writes, mut gone) = (Vec::new(), Vec::<Condition>::new());
        for step in self.steps("vcl_recv") {
            if step.written_header().is_some() {
                writes.push(Step {
                    when: gone.iter().fold(step.when.clone(), |left, gone| left.without(gone)),
                    ..step
                });
            } else if matches!(step.outcome(), Some("pass" | "hash" | "lookup")) {
                gone.push(step.when);
            }
        }
        writes
    }

    fn declared(&self, kind: &str, name: &str) -> Option<&'a Statement> {
        self.top.iter().find(|statement| statement.word(0) == kind && statement.word(1) == name)
    }
}

/// Parses a time such as `30s`, `1.5h` or `2 m`.
fn duration(tokens: &[parse::VclToken]) -> Result<Duration, String> {
    let text: String = tokens.iter().map(parse::VclToken::word).collect();
    let is_bare = tokens.iter().all(|token| token.text().is_none());
    let span = text.parse::<forecourt_config::Span>().ok().filter(|_| is_bare);
    span.map(|span| span.0).ok_or_else(|| "Forecourt takes only a fixed length of time".into())
}
