//! Minifies JavaScript with oxc's parser, renamer and printer, but without its optimiser.

use oxc_allocator::Allocator;
use oxc_codegen::{Codegen, CodegenOptions};
use oxc_mangler::{MangleOptions, MangleOptionsKeepNames, Mangler};
use oxc_parser::Parser;
use oxc_span::SourceType;

/// Prototype and RequireJS look for these in the text of a function.
const RESERVED: [&str; 4] = ["$super", "exports", "module", "require"];

/// Minifies a script or a module. The error says why it could not be parsed.
pub fn javascript(source: &str) -> Result<String, String> {
    let allocator = Allocator::default();
    let parsed = Parser::new(&allocator, source, SourceType::unambiguous()).parse();
    if let Some(error) = parsed.diagnostics.first() {
        return Err(error.to_string());
    }
    let options = MangleOptions {
        // Top-level names are a classic script's globals, so they must stay.
        top_level: Some(false),
        keep_names: MangleOptionsKeepNames::all_true(),
        reserved: RESERVED.into_iter().map(Into::into).collect(),
        ..MangleOptions::default()
    };
    let scoping = (!needs_its_names(source))
        .then(|| Mangler::new().with_options(options).build(&parsed.program).scoping);
    let mut code = Codegen::new()
        .with_options(CodegenOptions::minify())
        .with_scoping(scoping)
        .build(&parsed.program)
        .code;
    for comment in &parsed.program.comments {
        if crate::is_licence(comment.content_span().source_text(source)) {
            code.extend(["\n", comment.span.source_text(source)]);
        }
    }
    // The printer writes escaped characters literally. Without a byte order mark, a browser would decode them
    // in the page's charset.
    if source.starts_with('\u{feff}') || (source.is_ascii() && !code.is_ascii()) {
        code.insert(0, '\u{feff}');
    }
    Ok(code)
}

/// Whether local names must be kept. Inside `with` a name may be a property, and AngularJS injects by the
/// names of parameters. A false positive only costs bytes.
fn needs_its_names(source: &str) -> bool {
    let is_statement = |(at, word): (usize, &str)| {
        !source[..at].ends_with(|letter: char| letter.is_alphanumeric() || matches!(letter, '.' | '_' | '$'))
            && source[at + word.len()..].trim_start().starts_with(['(', '/'])
    };
    source.match_indices("with").any(is_statement)
        || ["angular", "$scope"].iter().any(|word| source.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globals_and_the_names_of_functions_stay_and_locals_get_short() {
        let source = "var total = 0;\nconst unused = 1;\nfunction add(amount) {\n  // Sums.\n  function helper() {}\n  total += amount;\n}\n";
        assert_eq!(
            javascript(source).unwrap(),
            "var total=0;const unused=1;function add(e){function helper(){}total+=e}"
        );
    }

    #[test]
    fn names_stay_where_code_may_look_them_up() {
        for body in ["with (thing) { return amount }", "return eval('amount')", "return $scope + amount"] {
            let code = javascript(&format!("function f(amount) {{ {body} }}")).unwrap();
            assert!(code.starts_with("function f(amount)"), "{code}");
        }
    }

    #[test]
    fn licences_stay_wherever_they_stand() {
        let code = javascript("'use strict'; f(/*! one */ 1, /* other */ 2); // Copyright Ann\n").unwrap();
        assert_eq!(code, "\"use strict\";f(1,2);\n/*! one */\n// Copyright Ann");
    }

    #[test]
    fn escaped_letters_do_not_come_to_depend_on_the_pages_charset() {
        assert_eq!(javascript(r"f('\u00e9')").unwrap(), "\u{feff}f(`é`);");
    }

    #[test]
    fn modules_are_understood_and_nonsense_is_not() {
        assert_eq!(javascript("export const a = 1 ;").unwrap(), "export const a=1;");
        assert!(javascript("function (").is_err());
    }
}
