//! Files as people keep them, faulty ones, and seeded heaps of both.

use fastrand::Rng;
use forecourt_import::{Options, Program};

use crate::{Folder, assert_has, bare, import};

const SAMPLES: [(Program, &str); 4] = [
    (Program::Nginx, include_str!("../../../forecourt/tests/import/files/site.nginx")),
    (Program::Apache, include_str!("../../../forecourt/tests/import/files/site.apache")),
    (Program::Haproxy, include_str!("../../../forecourt/tests/import/files/site.haproxy")),
    (Program::Varnish, include_str!("../../../forecourt/tests/import/files/site.vcl")),
];

fn filled(sample: &str) -> String {
    let values = [
        ("{front}", "127.0.0.1:80"),
        ("{one}", "10.0.0.1:80"),
        ("{two}", "10.0.0.2:80"),
        ("{php}", "127.0.0.1:9000"),
    ];
    let more = [
        ("{address}", "10.0.0.1"),
        ("{one.port}", "81"),
        ("{two.port}", "82"),
        ("{dir}", "/srv"),
        ("include /etc/nginx/", "include "),
    ];
    values.iter().chain(&more).fold(sample.into(), |text, (name, value)| text.replace(name, value))
}

/// Each line gets other spaces, comments and letter case, as far as its language allows.
fn respelled(program: Program, text: &str, random: &mut Rng) -> Vec<u8> {
    let end = ["\n", "\r\n"][random.usize(..2)];
    let mut bytes = Vec::from(["", "\u{feff}"][random.usize(..2)]);
    for line in text.lines().map(str::trim) {
        let gaps: &[&str] = match program {
            Program::Nginx | Program::Varnish => &[" ", "\t", "\n  ", " # } ; \"\n"],
            Program::Apache => &[" ", "\t", " \\\n  "],
            Program::Haproxy => &[" ", "\t", "   "],
        };
        let (first, rest) = line.split_once(' ').unwrap_or((line, ""));
        let first =
            if program == Program::Apache && random.bool() { first.to_uppercase() } else { first.into() };
        let line = format!(
            "{}{first}{}{rest}\n",
            ["", "\t", "  "][random.usize(..3)],
            gaps[random.usize(..if rest.is_empty() { 2 } else { gaps.len() })]
        );
        bytes.extend(line.replace('\n', end).bytes());
        if random.usize(..8) == 0 {
            bytes.extend(b"# caf\xe9 {\"".iter().chain(end.as_bytes()));
        }
    }
    bytes
}

#[test]
fn how_a_file_is_spelled_changes_nothing() {
    let (folder, mut random) = (Folder::new(), Rng::with_seed(1));
    for (program, sample) in SAMPLES.map(|(program, sample)| (program, filled(sample))) {
        let result = |bytes: &[u8]| {
            bare(&forecourt_import::import(&[folder.write("file", bytes)], &Options::default()).unwrap())
        };
        let plain = result(sample.as_bytes());
        assert!(plain.contains("[[site.route]]"), "{program}");
        for _ in 0..6 {
            assert_eq!(result(&respelled(program, &sample, &mut random)), plain, "{program}");
        }
    }
}

/// No panic, and no text of the file breaks out of a string or a comment.
#[test]
fn a_damaged_file_gives_an_error_with_its_line_or_a_valid_result() {
    let seed = std::env::var("IMPORT_SEED").map_or(2, |seed| seed.parse().unwrap());
    let (folder, mut random, mut results) = (Folder::new(), Rng::with_seed(seed), 0);
    let strays = [
        "",
        "\"",
        "'",
        "{",
        "}",
        ";",
        "(",
        ")",
        "\\",
        "$",
        "$1",
        "%{",
        "\n",
        "é",
        "#",
        "!",
        "<",
        ">",
        "99999999999999999999",
        "\0",
        "''",
        "\"\"",
        "[",
        "*",
    ];
    for (program, sample) in SAMPLES.map(|(program, sample)| (program, filled(sample))) {
        for _ in 0..50 {
            let mut words: Vec<_> = sample.split_inclusive([' ', '\n']).map(str::to_owned).collect();
            for _ in 0..random.usize(1..6) {
                let places: Vec<_> = (0..words.len()).filter(|at| words[*at].trim().len() > 1).collect();
                let [at, other] = [(); 2].map(|()| places[random.usize(..places.len())]);
                let (end, stray) = (
                    if words[at].ends_with('\n') { "\n" } else { " " },
                    strays[random.usize(..strays.len())],
                );
                let (mark, word) =
                    (if words[at].contains(';') { ";" } else { "" }, words[at].trim().trim_end_matches(';'));
                words[at] = match random.usize(..4) {
                    0 => format!("{stray}{mark}{end}"),
                    1 => format!("{word}{stray}{mark}{end}"),
                    _ => format!("{}{mark}{end}", words[other].trim().trim_end_matches(';')),
                };
            }
            let (text, options) = (words.concat(), Options { from: Some(program), ..Options::default() });
            let outcome = std::panic::catch_unwind(|| folder.import(&[("file", &text)], &options));
            match outcome.unwrap_or_else(|_| panic!("{text}")) {
                Ok(import) => {
                    let table: toml::Table =
                        import.toml.parse().unwrap_or_else(|error| panic!("{error}\n{text}"));
                    assert!(table.contains_key("site"), "{text}");
                    results += 1;
                }
                Err(error) => assert!(
                    error.line.is_some_and(|line| (1..=text.lines().count() + 1).contains(&line)),
                    "{error}"
                ),
            }
        }
    }
    assert!(results > 75, "only {results} were read to their end");
}

#[test]
fn a_syntax_error_names_its_line() {
    let deep = "a {".repeat(10_000);
    for (name, text, message) in [
        ("nginx.conf", "server {\n\n  root /a\n}", "3: `root` has no `;` at its end"),
        ("nginx.conf", "\nserver {\n  root /a;", "2: this block has no `}`"),
        ("nginx.conf", "server {\n  return 200 \"a;\n}", "2: this quotation does not end"),
        ("nginx.conf", "gzip on;\ninclude rules.conf;", "2: there is no file"),
        ("nginx.conf", &deep, "1: the blocks are more than 32 deep"),
        (
            "a.conf",
            "<Directory /a>\n<Files b>\n</Directory>",
            "3: `</Directory>` ends no section that is open",
        ),
        ("a.conf", "Listen 80\n<VirtualHost *>\n", "2: `<VirtualHost *>` has no end"),
        ("a.cfg", "global\n  log \"a\n", "2: this quotation does not end"),
        ("a.vcl", "sub vcl_recv {\n  if (a {\n}", "2: a `(` has no `)`"),
        ("a.vcl", "\n/* a", "2: this comment does not end"),
        ("a.vcl", "\n", "1: the file is empty"),
        ("notes.txt", "hello", "1: this does not look like"),
    ] {
        let error = Folder::new().import(&[(name, text)], &Options::default()).err().unwrap().to_string();
        assert!(error.contains(&format!("{name}:{message}")), "{error}");
    }
}

#[test]
fn an_include_loop_names_the_line_that_closes_it() {
    for (name, first, second) in [
        ("nginx.conf", "include other;", "\ninclude nginx.conf;"),
        ("apache2.conf", "Include other", "\nInclude apache2.conf"),
        ("a.vcl", "include \"other\";", "\ninclude \"a.vcl\";"),
    ] {
        let folder = Folder::new();
        folder.write("other", second);
        let error = folder.import(&[(name, first)], &Options::default()).err().unwrap().to_string();
        assert!(error.contains("other:2: the includes go in a circle"), "{error}");
    }
}

#[test]
fn a_fragment_needs_no_block_around_it() {
    for file in [
        ("a.conf", "rewrite ^/old$ /new? permanent;\nroot www;"),
        ("a.conf", "DocumentRoot www\nRewriteEngine on\nRewriteRule ^/old$ /new? [R=301]"),
        ("a.conf", "RewriteEngine on\nRewriteRule ^old$ /new? [R=301]"),
        ("haproxy.cfg", "redirect location /new code 301 if { path /old }\nserver a 10.0.0.1:80"),
    ] {
        assert_has(&import(&[file]), "pattern = '^/old$'\nredirect = \"/new?\"");
    }
    assert_has(
        &import(&[("a.vcl", "if (req.url ~ \"^/a/\") { return (synth(404)); }")]),
        "path = \"/a/\"\nrespond = { status = 404 }",
    );
}

#[test]
fn apaches_variables_and_macros_are_filled_in() {
    let text = "Define TO https://b.org\n<Macro Moved $name>\n<VirtualHost *:80>\nServerName $name\nRedirect 301 / ${TO}/\n</VirtualHost>\n</Macro>
        Use Moved a.org\n<IfDefine !TO>\nUse Moved c.org\n</IfDefine>\n<IfVersion >= 2.4>\nUse Moved d.org\n</IfVersion>";
    assert_has(
        &import(&[("a.conf", text)]),
        "hosts = [\"a.org\", \"d.org\", \"*\"]\nredirect = \"https://b.org\"",
    );
}
