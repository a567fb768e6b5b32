//! Parses the syntax of VCL, as Varnish 1 to 7 write it.

use std::path::Path;

use crate::logic::regex;
use crate::report::SourceLine;
use crate::source::{Error, Loader, MAX_DEPTH, SourceFile, expand};

/// A word or a string of VCL.
#[derive(Clone, Debug, PartialEq)]
pub enum VclToken {
    /// A name, a number, or an operator such as `==`.
    Word(String),
    Text(String),
}

/// Any statement or declaration, such as `set a = b;`, `.host = "a";`, `if (a) { … }` or `backend a { … }`.
#[derive(Clone, Debug)]
pub struct Statement {
    pub tokens: Vec<VclToken>,
    pub block: Option<Vec<Statement>>,
    pub source: SourceLine,
}

struct VclParser<'a> {
    file: &'a SourceFile,
    /// The remaining tokens in reverse order, each with its line and its byte range.
    tokens: Vec<(VclToken, usize, std::ops::Range<usize>)>,
}

impl VclToken {
    /// The word, or an empty string if the token is a string.
    pub fn word(&self) -> &str {
        if let Self::Word(word) = self { word } else { "" }
    }

    /// The content, if the token is a string.
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

impl Statement {
    /// The word at this index. It is empty if there is none, or if that token is a string.
    pub fn word(&self, index: usize) -> &str {
        self.tokens.get(index).map_or("", VclToken::word)
    }

    /// The statements in its block.
    pub fn children(&self) -> &[Statement] {
        self.block.as_deref().unwrap_or_default()
    }

    /// The last field of this name in the block, as in `.host = "a";` or the older `set backend.host = "a";`.
    pub fn field(&self, name: &str) -> Option<&Statement> {
        self.children().iter().rfind(|child| child.field_name() == name)
    }

    /// The name of the field that the statement sets.
    pub fn field_name(&self) -> &str {
        self.word(usize::from(self.word(0) == "set")).rsplit('.').next().unwrap_or_default()
    }

    /// The tokens after the statement's `=`.
    pub fn value(&self) -> &[VclToken] {
        self.tokens.iter().position(|token| token.word() == "=").map_or(&[], |at| &self.tokens[at + 1..])
    }

    /// The first string or word after the statement's `=`.
    pub fn first_value(&self) -> &str {
        self.value().first().map_or("", |token| token.text().unwrap_or(token.word()))
    }

    /// Whether `is_wanted` accepts this statement or any statement within it.
    pub fn has(&self, is_wanted: &dyn Fn(&Statement) -> bool) -> bool {
        is_wanted(self) || self.children().iter().any(|child| child.has(is_wanted))
    }
}

/// The statements of a file and of its includes, which are looked for beside the file and then in `home`.
pub fn load(
    file: &SourceFile,
    home: &Path,
    loader: &mut Loader,
    depth: usize,
) -> Result<Vec<Statement>, Error> {
    let statements = VclParser { file, tokens: tokens(file)? }.block(None, depth)?;
    resolve(statements, [file.folder(), home], loader, depth)
}

fn resolve(
    statements: Vec<Statement>,
    folders: [&Path; 2],
    loader: &mut Loader,
    depth: usize,
) -> Result<Vec<Statement>, Error> {
    let mut resolved = Vec::new();
    for mut statement in statements {
        let Some(name) =
            statement.tokens.last().and_then(VclToken::text).filter(|_| statement.word(0) == "include")
        else {
            statement.block =
                statement.block.map(|block| resolve(block, folders, loader, depth + 1)).transpose()?;
            resolved.push(statement);
            continue;
        };
        let paths = folders.iter().map(|folder| expand(folder, name)).find(|paths| !paths.is_empty());
        let source = &statement.source;
        let missing = || source.error(format!("there is no file {name}, and it may hold access rules"));
        for path in paths.ok_or_else(missing)? {
            resolved
                .extend(loader.include(&path, source, |loader, file| load(file, folders[1], loader, depth))?);
        }
    }
    Ok(resolved)
}

fn tokens(file: &SourceFile) -> Result<Vec<(VclToken, usize, std::ops::Range<usize>)>, Error> {
    let any = regex!(
        r#"(?s)\s+|(?:#|//)[^\n]*|/\*.*?\*/|C\{.*?\}C|"""(.*?)"""|\{"(.*?)"\}|"([^"\n]*)"|/\*|\{"|[\w.][\w.-]*|[=!<>+*/-]=|!~|&&|\|\||."#
    );
    let (mut tokens, mut line) = (Vec::new(), 1);
    for found in any.captures_iter(&file.text) {
        let (whole, text) = (found.get_match(), found.iter().skip(1).flatten().next());
        let token = match (whole.as_str(), text) {
            (_, Some(text)) => Some(VclToken::Text(text.as_str().into())),
            ("\"" | "{\"", _) => return Err(file.error(line, "this string does not end")),
            ("/*", _) => return Err(file.error(line, "this comment does not end")),
            (other, _) if other.trim().is_empty() || regex!(r"^(#|//|/\*)").is_match(other) => None,
            (other, _) => Some(VclToken::Word(other.into())),
        };
        tokens.extend(token.map(|token| (token, line, whole.range())));
        line += whole.as_str().matches('\n').count();
    }
    tokens.reverse();
    Ok(tokens)
}

impl VclParser<'_> {
    fn block(&mut self, opened_on: Option<usize>, depth: usize) -> Result<Vec<Statement>, Error> {
        let mut statements = Vec::new();
        loop {
            let Some((_, line, first)) = self.tokens.last().cloned() else {
                return opened_on
                    .map_or(Ok(statements), |line| Err(self.file.error(line, "this block has no `}`")));
            };
            let (mut tokens, mut end, mut brackets) = (Vec::new(), first.end, 0usize);
            let block = loop {
                let missing = || self.file.error(line, "this statement has no `;` at its end");
                let (token, _, span) = self.tokens.pop().ok_or_else(missing)?;
                match token.word() {
                    "}" if tokens.is_empty() && opened_on.is_some() => return Ok(statements),
                    "}" if tokens.is_empty() => return Err(self.file.error(line, "a `}` cannot stand here")),
                    "}" => return Err(missing()),
                    ";" | "{" if brackets > 0 => return Err(self.file.error(line, "a `(` has no `)`")),
                    "{" if depth >= MAX_DEPTH => {
                        return Err(self
                            .file
                            .error(line, format!("the blocks are more than {MAX_DEPTH} deep")));
                    }
                    "{" => break Some(self.block(Some(line), depth + 1)?),
                    ";" => break None,
                    "(" => brackets += 1,
                    ")" if brackets == 0 => return Err(self.file.error(line, "a `)` has no `(`")),
                    ")" => brackets -= 1,
                    _ => {}
                }
                let is_program = token.word().starts_with("C{");
                end = span.end;
                tokens.push(token);
                if is_program {
                    break None;
                }
            };
            if !tokens.is_empty() || block.is_some() {
                let source = self.file.line(line, &self.file.text[first.start..end]);
                statements.push(Statement { tokens, block, source });
            }
        }
    }
}
