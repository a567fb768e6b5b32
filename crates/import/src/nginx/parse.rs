//! Parses nginx's syntax, and puts included files in their places.

use std::path::Path;

use crate::source::{Directive, Error, Loader, MAX_DEPTH, SourceFile, expand, has_wildcard};

/// Debian's standard include files, which hold no access rules. A site's file is often copied without them.
const STOCK: [&str; 7] = [
    "mime.types",
    "fastcgi_params",
    "fastcgi.conf",
    "fastcgi-php.conf",
    "proxy_params",
    "options-ssl-nginx.conf",
    "uwsgi_params",
];

#[derive(PartialEq)]
enum Token {
    Word(String),
    Mark(char),
    End,
}

struct Parser<'a> {
    file: &'a SourceFile,
    rest: &'a str,
    line: usize,
}

/// The directives of a file and of its includes, whose relative names start at `home`.
pub fn load(
    file: &SourceFile,
    home: &Path,
    loader: &mut Loader,
    depth: usize,
) -> Result<Vec<Directive>, Error> {
    let directives = Parser { file, rest: &file.text, line: 1 }.block(None, depth)?;
    resolve(directives, home, loader, depth)
}

fn resolve(
    directives: Vec<Directive>,
    home: &Path,
    loader: &mut Loader,
    depth: usize,
) -> Result<Vec<Directive>, Error> {
    let mut resolved = Vec::new();
    for mut directive in directives {
        if directive.name != "include" {
            directive.block =
                directive.block.map(|block| resolve(block, home, loader, depth + 1)).transpose()?;
            resolved.push(directive);
            continue;
        }
        let (name, source) = (directive.arg(0), &directive.source);
        let paths = expand(home, name);
        if paths.is_empty() && STOCK.iter().any(|stock| name.ends_with(stock)) {
            loader.report.needless(source);
            // An empty table stands for the usual one, so that a `types` beside it is known to add to that.
            if name.ends_with("mime.types") {
                resolved.push(Directive::new("types", Vec::new(), source));
            }
        } else if paths.is_empty() && !has_wildcard(name) {
            return Err(source.error(format!(
                "there is no file {}, and it may hold access rules",
                home.join(name).display()
            )));
        }
        for path in paths {
            resolved.extend(loader.include(&path, source, |loader, file| load(file, home, loader, depth))?);
        }
    }
    Ok(resolved)
}

impl Parser<'_> {
    fn block(&mut self, opened_on: Option<usize>, depth: usize) -> Result<Vec<Directive>, Error> {
        if depth > MAX_DEPTH {
            return Err(self.file.error(self.line, format!("the blocks are more than {MAX_DEPTH} deep")));
        }
        let mut directives = Vec::new();
        loop {
            self.skip_blanks();
            let (start, line) = (self.rest, self.line);
            let name = match (self.token()?, opened_on) {
                (Token::Word(name), _) => name,
                (Token::Mark('}'), Some(_)) | (Token::End, None) => return Ok(directives),
                (Token::End, Some(line)) => return Err(self.file.error(line, "this block has no `}`")),
                (Token::Mark(mark), _) => {
                    return Err(self.file.error(line, format!("a `{mark}` cannot stand here")));
                }
            };
            let mut args = Vec::new();
            let opens = loop {
                match self.token()? {
                    Token::Word(word) => args.push(word),
                    Token::Mark(mark @ (';' | '{')) => break mark == '{',
                    _ => return Err(self.file.error(line, format!("`{name}` has no `;` at its end"))),
                }
            };
            let source =
                self.file.line(line, start[..start.len() - self.rest.len()].trim_end_matches(['{', ' ']));
            let block = match opens {
                true if name.ends_with("_by_lua_block") => Some(self.skip_program(line)?),
                true => Some(self.block(Some(line), depth + 1)?),
                false => None,
            };
            directives.push(Directive { name, args, block, source });
        }
    }

    fn token(&mut self) -> Result<Token, Error> {
        self.skip_blanks();
        let (line, Some(first)) = (self.line, self.rest.chars().next()) else { return Ok(Token::End) };
        if matches!(first, ';' | '{' | '}') {
            self.next();
            return Ok(Token::Mark(first));
        }
        let quote = matches!(first, '"' | '\'').then(|| self.next()).flatten();
        let mut word = String::new();
        loop {
            let ends_bare = |letter: char| {
                letter.is_ascii_whitespace() || letter == ';' || (letter == '{' && !word.ends_with('$'))
            };
            if quote.is_none() && self.rest.chars().next().is_none_or(ends_bare) {
                return Ok(Token::Word(word));
            }
            match self.next().ok_or_else(|| self.file.error(line, "this quotation does not end"))? {
                letter if Some(letter) == quote => return Ok(Token::Word(word)),
                '\\' => match self.next() {
                    Some(letter @ ('"' | '\'' | '\\')) => word.push(letter),
                    Some('n') => word.push('\n'),
                    Some('r') => word.push('\r'),
                    Some('t') => word.push('\t'),
                    other => word.extend(['\\'].into_iter().chain(other)),
                },
                letter => word.push(letter),
            }
        }
    }

    fn skip_program(&mut self, line: usize) -> Result<Vec<Directive>, Error> {
        let mut depth = 1usize;
        while depth > 0 {
            let piece = crate::logic::regex!(r#"(?s)^(--[^\n]*|"(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])*'|.)"#)
                .find(self.rest);
            let piece = piece.ok_or_else(|| self.file.error(line, "this block has no `}`"))?.as_str();
            depth = depth + usize::from(piece == "{") - usize::from(piece == "}");
            piece.chars().for_each(|_| _ = self.next());
        }
        Ok(Vec::new())
    }

    fn skip_blanks(&mut self) {
        let mut is_comment = false;
        while let Some(letter) = self.rest.chars().next()
            && (is_comment || letter.is_ascii_whitespace() || letter == '#')
        {
            is_comment = (is_comment || letter == '#') && letter != '\n';
            self.next();
        }
    }

    fn next(&mut self) -> Option<char> {
        let letter = self.rest.chars().next()?;
        self.rest = &self.rest[letter.len_utf8()..];
        self.line += usize::from(letter == '\n');
        Some(letter)
    }
}
