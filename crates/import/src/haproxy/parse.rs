//! Parses HAProxy's syntax, which has one directive on each line, in sections.

use std::collections::HashMap;

use crate::logic::regex;
use crate::source::{Directive, Error, SourceFile, is_among};

const SECTIONS: &str = "global defaults frontend backend listen userlist peers resolvers mailers cache program http-errors ring \
    fcgi-app log-forward crt-store traces acme";

/// The sections of a file. Lines before the first section are taken to be in a `listen` section.
pub fn sections(file: &SourceFile, variables: &mut HashMap<String, String>) -> Result<Vec<Directive>, Error> {
    let mut sections: Vec<Directive> = Vec::new();
    let mut lines = (1..).zip(file.text.lines());
    while let Some((number, line)) = lines.next() {
        let mut line = line.to_owned();
        // HAProxy itself has no continuation lines, but its templates and manuals do.
        while line.ends_with(" \\") && !line.trim_start().starts_with('#') {
            line.pop();
            line += lines.next().map_or("", |(_, next)| next);
        }
        let (mut args, length) =
            words(&line, variables).ok_or_else(|| file.error(number, "this quotation does not end"))?;
        if args.is_empty() {
            continue;
        }
        let name = args.remove(0);
        let shown = regex!(r"(password|stats auth)\s.*").replace(line[..length].trim(), "$1 …");
        let directive = Directive { name, args, block: None, source: file.line(number, &shown) };
        if is_among("setenv presetenv", &directive.name) {
            variables.insert(directive.arg(0).into(), directive.arg(1).into());
        } else if directive.name.starts_with('.') {
            return Err(
                file.error(number, "conditional blocks cannot be imported; keep only the lines that apply")
            );
        } else if is_among(SECTIONS, &directive.name) {
            sections.push(Directive { block: Some(Vec::new()), ..directive });
        } else if let Some(block) = sections.last_mut().and_then(|section| section.block.as_mut()) {
            block.push(directive);
        } else {
            let listen = Directive::new("listen", vec!["app".into()], &directive.source);
            sections.push(Directive { block: Some(vec![directive]), ..listen });
        }
    }
    Ok(sections)
}

/// The words of a line, and its length up to any comment. `None` if a quotation does not end.
fn words(line: &str, variables: &HashMap<String, String>) -> Option<(Vec<String>, usize)> {
    let (mut words, mut word, mut length) = (Vec::new(), None::<String>, line.len());
    let unescaped = |text: &str| regex!(r#"\\([ #\\'"$])"#).replace_all(text, "$1").into_owned();
    for found in regex!(r#"\s+|"(\\.|[^"\\])*"|'[^']*'|(\\.|[^\s"'#])+|."#).find_iter(line) {
        let piece = found.as_str();
        let text = match piece.as_bytes() {
            [b'#', ..] => {
                length = found.start();
                break;
            }
            [b'"' | b'\''] => return None,
            [b'\'', ..] => piece[1..piece.len() - 1].into(),
            [b'"', ..] => {
                let fill = |found: &regex::Captures| {
                    let default = found.get(2).map_or(&found[0], |default| default.as_str());
                    variables.get(&found[1]).map_or(default, String::as_str).to_owned()
                };
                unescaped(
                    &regex!(r"\$\{?(\w+)(?:-([^}]*))?\}?").replace_all(&piece[1..piece.len() - 1], fill),
                )
            }
            _ if piece.trim().is_empty() => {
                words.extend(word.take());
                continue;
            }
            _ => unescaped(piece),
        };
        *word.get_or_insert_default() += &text;
    }
    words.extend(word);
    Some((words, length))
}
