//! Minifies CSS with Servo's tokeniser. Every token is copied as it is written, so hacks and unknown
//! properties survive.

use cssparser::{ParseError, Parser, ParserInput, Token};

const MAX_DEPTH: usize = 64;

/// A token or a whole block, and the gap that came before it.
struct CssItem<'a> {
    gap: Gap,
    source: &'a str,
    /// For a block, its minified form.
    block: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Gap {
    None,
    Comment,
    Space,
}

type CssError<'a> = ParseError<'a, &'static str>;

/// Minifies a style sheet. The error says why it could not be parsed.
pub fn css(source: &str) -> Result<String, String> {
    let text = source.trim_start_matches('\u{feff}');
    let (mut input, mut licences) = (ParserInput::new(text), Vec::new());
    let items = read(&mut Parser::new(&mut input), 0, &mut licences)
        .map_err(|error| format!("line {}: {}", error.location.line + 1, error.kind))?;
    // Licences go at the end, where they cannot come before a `@charset`.
    let licences: String = licences.iter().map(|text| format!("\n/*{text}*/")).collect();
    Ok([&source[..source.len() - text.len()], &statements(&items), &licences].concat())
}

fn read<'a>(
    parser: &mut Parser<'a, '_>,
    depth: usize,
    licences: &mut Vec<&'a str>,
) -> Result<Vec<CssItem<'a>>, CssError<'a>> {
    if depth > MAX_DEPTH {
        return Err(parser.new_custom_error("it is nested too deeply"));
    }
    let (mut items, mut gap) = (Vec::new(), Gap::None);
    loop {
        let start = parser.position();
        let Ok(token) = parser.next_including_whitespace_and_comments().cloned() else { return Ok(items) };
        let opening = parser.slice_from(start);
        let closing = match token {
            Token::WhiteSpace(_) => {
                gap = Gap::Space;
                continue;
            }
            Token::Comment(text) => {
                licences.extend(crate::is_licence(text).then_some(text));
                gap = if gap == Gap::None { Gap::Comment } else { gap };
                continue;
            }
            Token::CurlyBracketBlock => Some("}"),
            Token::SquareBracketBlock => Some("]"),
            Token::ParenthesisBlock | Token::Function(_) => Some(")"),
            // How browsers recover from these depends on the line breaks.
            _ if token.is_parse_error() || token == Token::Delim('\\') => {
                return Err(parser.new_custom_error("a bracket, string or URL is faulty"));
            }
            _ => None,
        };
        let mut block = None;
        if let Some(closing) = closing {
            let inner = parser.parse_nested_block(|parser| read(parser, depth + 1, licences))?;
            let inner = if closing == "}" { statements(&inner) } else { join(&inner, &[","]) };
            block = Some([opening, &inner, closing].concat());
        }
        items.push(CssItem {
            gap: std::mem::replace(&mut gap, Gap::None),
            source: parser.slice_from(start),
            block,
        });
    }
}

fn statements(items: &[CssItem]) -> String {
    let mut out = String::new();
    let mut rest = items;
    while let [first, ..] = rest {
        let is_custom = first.source.starts_with("--") && rest.get(1).is_some_and(|next| next.source == ":");
        let is_end = |item: &CssItem| item.source == ";" || (item.source.starts_with('{') && !is_custom);
        let (statement, after) = rest.split_at(rest.iter().position(is_end).map_or(rest.len(), |at| at + 1));
        let is_rule = statement.last().is_some_and(|last| last.source.starts_with('{'));
        out += &match statement {
            [name, _, value @ ..] if is_custom => format!("{}:{}", name.source, verbatim(value)),
            _ if first.source.starts_with('@') => join(statement, &[",", ";"]),
            _ if is_rule => join(statement, &[",", ">", "+", "~"]),
            _ => join(statement, &[",", ";", ":", "!"]),
        };
        rest = after;
    }
    out
}

/// Copies the value of a custom property. Scripts read it as text, and an empty one needs its space.
fn verbatim(value: &[CssItem]) -> String {
    let mut out = String::new();
    for item in value {
        out.extend([item.gap.as_str(), item.source]);
    }
    if out.is_empty() { " ".into() } else { out }
}

/// Joins items, leaving out the gaps beside a rule's block and beside any token in `tight`.
fn join(items: &[CssItem], tight: &[&str]) -> String {
    let is_tight = |item: &CssItem| tight.contains(&item.source) || item.source.starts_with('{');
    let mut out = String::new();
    for (at, item) in items.iter().enumerate() {
        // `+ 2` is not `+2`, and `-- >` is not `-->`.
        let would_fuse = |before: &CssItem| {
            (before.source == "+" && item.source.starts_with(|next: char| next.is_ascii_digit()))
                || (before.source.ends_with('-') && item.source == ">")
        };
        if at > 0 && (would_fuse(&items[at - 1]) || !(is_tight(item) || is_tight(&items[at - 1]))) {
            out += item.gap.as_str();
        }
        out += item.block.as_deref().unwrap_or(item.source);
    }
    out
}

impl Gap {
    fn as_str(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Comment => "/**/",
            Self::Space => " ",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn space_goes_only_where_it_means_nothing() {
        for (source, expected) in [
            ("a > b ,\n c :hover { color : red ! important ; }\n", "a>b,c :hover{color:red!important;}"),
            ("a { width: calc( 1px + ( 2px * 3 ) ); *zoom: 1 }", "a{width:calc(1px + (2px * 3));*zoom:1}"),
            (
                "@media screen and (max-width: 5px) { a { b: c } }",
                "@media screen and (max-width: 5px){a{b:c}}",
            ),
            ("a { & :is(b , c) { d: e } f: 1px/* */2px }", "a{& :is(b,c){d:e}f:1px/**/2px}"),
            ("a { content: ' /* ; */ '; b: url( x.png ) }", "a{content:' /* ; */ ';b:url( x.png )}"),
            (
                "a { --on: ; --list: f( 1 , 2 ) { x } ; --off: }",
                "a{--on: ;--list: f( 1 , 2 ) { x } ;--off: }",
            ),
            (".\\31  a { b: c }", ".\\31  a{b:c}"),
            (
                "\u{feff}@charset \"utf-8\";\n/* a */ b { /*! c */ }",
                "\u{feff}@charset \"utf-8\";b{}\n/*! c */",
            ),
        ] {
            assert_eq!(css(source).unwrap(), expected);
        }
    }

    #[test]
    fn faults_and_deep_nesting_are_errors() {
        assert!(css("a {\n content: 'open\n }").unwrap_err().contains("faulty"));
        assert!(css(&"(".repeat(1_000_000)).unwrap_err().contains("too deeply"));
    }
}
