//! Parses Apache's syntax, and resolves what Apache does while reading: includes, variables, macros and `IfModule`.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::logic::regex;
use crate::source::{
    Directive, Error, Loader, MAX_DEPTH, SourceFile, absolute, expand, has_wildcard, is_among,
};

/// The modules that Debian's build has without loading them.
const BUILT_IN: &str = "core so watchdog http http_core log_config logio version unixd";
const MAX_DIRECTIVES: usize = 1_000_000;

/// The variables, macros and modules that the files have defined so far.
pub struct Preprocessor {
    pub server_root: PathBuf,
    variables: HashMap<String, String>,
    macros: HashMap<String, Directive>,
    /// The loaded modules. `None` if the files load none, as with a site's own file, and every module is then assumed
    /// to be there.
    modules: Option<Vec<String>>,
    count: usize,
}

impl Preprocessor {
    /// A preprocessor for the configuration that this file belongs to.
    pub fn new(first: &SourceFile) -> Self {
        let server_root = first.home(&["apache2.conf", "httpd.conf"]);
        let mut own =
            Self { server_root, variables: HashMap::new(), macros: HashMap::new(), modules: None, count: 0 };
        // Debian's service reads this file first.
        let envvars = std::fs::read(own.server_root.join("envvars")).unwrap_or_default();
        let exports = forecourt_config::decode_text(&envvars);
        for found in regex!(r"(?m)^\s*export (\w+)=(\S*)").captures_iter(&exports) {
            own.variables
                .insert(found[1].into(), found[2].replace("$SUFFIX", "").trim_matches(['"', '\'']).into());
        }
        own
    }

    /// Whether the files include the main configuration, which shows by its `LoadModule` lines.
    pub fn is_whole_configuration(&self) -> bool {
        self.modules.is_some()
    }

    /// The directives of a file, with everything resolved.
    pub fn load(
        &mut self,
        file: &SourceFile,
        loader: &mut Loader,
        depth: usize,
    ) -> Result<Vec<Directive>, Error> {
        self.resolve(parse(file)?, loader, depth)
    }

    fn resolve(
        &mut self,
        directives: Vec<Directive>,
        loader: &mut Loader,
        depth: usize,
    ) -> Result<Vec<Directive>, Error> {
        let mut resolved = Vec::new();
        for mut directive in directives {
            self.count += 1;
            if depth > MAX_DEPTH || self.count > MAX_DIRECTIVES {
                return Err(directive.source.error("the sections and macros are too deep, or too many"));
            }
            let fill =
                |found: &regex::Captures| self.variables.get(&found[1]).cloned().unwrap_or(found[0].into());
            let filled =
                |arg: &String| regex!(r"\$\{(\w+)\}").replace_all(arg, fill).chars().take(1 << 16).collect();
            directive.args = directive.args.iter().map(filled).collect();
            let (first, is_negated) =
                (directive.arg(0).trim_start_matches('!').to_owned(), directive.arg(0).starts_with('!'));
            let holds = match &*directive.name {
                "ifmodule" => self.has_module(&first),
                "ifdefine" => self.variables.contains_key(&first),
                "iffile" => self.server_root.join(&first).exists(),
                "ifdirective" | "ifsection" => true,
                "ifversion" => is_our_version(&directive.words()),
                "include" | "includeoptional" => {
                    resolved.extend(self.include(&directive, loader, depth)?);
                    continue;
                }
                "use" => {
                    let unknown = || directive.source.error(format!("no macro is named `{first}`"));
                    let definition = self.macros.get(&first.to_lowercase()).ok_or_else(unknown)?;
                    let body = fill_macro(definition, &directive);
                    resolved.extend(self.resolve(body, loader, depth + 1)?);
                    continue;
                }
                _ if self.define(&directive) => continue,
                _ => {
                    directive.block =
                        directive.block.map(|block| self.resolve(block, loader, depth + 1)).transpose()?;
                    resolved.push(directive);
                    continue;
                }
            };
            if holds != is_negated {
                resolved.extend(self.resolve(directive.block.unwrap_or_default(), loader, depth + 1)?);
            } else {
                loader.report.needless(&directive.source);
            }
        }
        Ok(resolved)
    }

    /// Applies a directive that only defines something. Returns `false` for any other directive.
    fn define(&mut self, directive: &Directive) -> bool {
        let first = directive.arg(0);
        match &*directive.name {
            "define" => drop(self.variables.insert(first.into(), directive.arg(1).into())),
            "undefine" => drop(self.variables.remove(first)),
            "macro" => drop(self.macros.insert(first.to_lowercase(), directive.clone())),
            "undefmacro" => drop(self.macros.remove(&first.to_lowercase())),
            "loadmodule" => self.modules.get_or_insert_default().push(module_name(first)),
            "serverroot" if absolute(first.as_ref()).is_dir() => self.server_root = absolute(first.as_ref()),
            "serverroot" => {}
            _ => return false,
        }
        true
    }

    /// Whether the module is loaded, or may be.
    pub fn has_module(&self, name: &str) -> bool {
        let name = module_name(name);
        match &self.modules {
            _ if is_among(BUILT_IN, &name) => true,
            Some(loaded) => loaded.contains(&name),
            None => !is_among("litespeed lsapi", &name),
        }
    }

    fn include(
        &mut self,
        directive: &Directive,
        loader: &mut Loader,
        depth: usize,
    ) -> Result<Vec<Directive>, Error> {
        let (name, source) = (directive.arg(0), &directive.source);
        let mut paths = expand(&self.server_root, name);
        if paths.is_empty() && name.ends_with("options-ssl-apache.conf") {
            loader.report.needless(source);
        } else if paths.is_empty() && directive.name == "include" && !has_wildcard(name) {
            let path = self.server_root.join(name);
            return Err(
                source.error(format!("there is no file {}, and it may hold access rules", path.display()))
            );
        }
        for _ in 0..4 {
            let files_in = |path: PathBuf| if path.is_dir() { expand(&path, "*") } else { vec![path] };
            paths = paths.into_iter().flat_map(files_in).collect();
        }
        let mut included = Vec::new();
        for path in paths {
            included.extend(loader.include(&path, source, |loader, file| self.load(file, loader, depth))?);
        }
        Ok(included)
    }
}

/// A module's bare name, so that `mod_ssl.c` equals `ssl_module` and all versions of PHP are equal.
fn module_name(name: &str) -> String {
    let name = name.to_lowercase();
    let name = name.trim_start_matches("mod_").trim_end_matches(".c").trim_end_matches("_module");
    if regex!(r"^php\d*$").is_match(name) { "php".into() } else { name.trim_start_matches("mpm_").into() }
}

fn is_our_version(words: &[&str]) -> bool {
    let version = words.last().copied().unwrap_or("");
    let operator = if words.len() == 2 { words[0] } else { "=" };
    let theirs: Vec<u32> =
        version.split('.').map(|number| number.parse().unwrap_or(0)).chain([0, 0]).take(3).collect();
    let order = [2, 4, 62][..].cmp(&theirs);
    match operator.trim_start_matches('!') {
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        ">=" => order.is_ge(),
        _ => version.replace('\\', "").contains("2.4"),
    }
}

fn fill_macro(definition: &Directive, call: &Directive) -> Vec<Directive> {
    fn fill(directive: &Directive, values: &[(&String, &String)]) -> Directive {
        let fill_one = |arg: &String| {
            values.iter().fold(arg.clone(), |arg, (name, value)| {
                let filled = arg
                    .replace(&format!("${{{}}}", name.trim_start_matches('$')), value)
                    .replace(name.as_str(), value);
                filled.chars().take(1 << 16).collect()
            })
        };
        let block =
            directive.block.as_ref().map(|block| block.iter().map(|child| fill(child, values)).collect());
        let args = directive.args.iter().map(fill_one).collect();
        Directive { block, ..Directive::new(&directive.name, args, &directive.source) }
    }
    let mut values: Vec<_> =
        definition.args.iter().zip(&call.args).skip(1).filter(|(name, _)| !name.is_empty()).collect();
    values.sort_by_key(|(name, _)| std::cmp::Reverse(name.len()));
    definition.children().iter().map(|child| fill(child, &values)).collect()
}

/// Parses a file into directives, whose names are in lower case.
fn parse(file: &SourceFile) -> Result<Vec<Directive>, Error> {
    let mut open = vec![Directive { block: Some(Vec::new()), ..Directive::default() }];
    let mut lines = (1..).zip(file.text.lines());
    while let Some((number, line)) = lines.next() {
        let mut line = line.to_owned();
        while line.trim_end().ends_with('\\') && !line.trim_end().ends_with(r"\\") {
            line.truncate(line.trim_end().len() - 1);
            line += lines.next().map_or("", |(_, next)| next);
        }
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let unclosed = || file.error(number, "this section's start has no `>`");
        let inside = match line.strip_prefix('<') {
            Some(rest) => rest.rsplit_once('>').ok_or_else(unclosed)?.0,
            None => line,
        };
        let mut args = words(inside);
        let name = if args.is_empty() { String::new() } else { args.remove(0).to_lowercase() };
        let mut directive = Directive { name, args, block: None, source: file.line(number, line) };
        if let Some(name) = directive.name.strip_prefix('/')
            && line.starts_with('<')
        {
            let section = open.pop().filter(|section| section.name == name && !open.is_empty());
            directive = section
                .ok_or_else(|| file.error(number, format!("`{line}` ends no section that is open")))?;
        } else if line.starts_with('<') && open.len() > MAX_DEPTH {
            return Err(file.error(number, format!("the sections are more than {MAX_DEPTH} deep")));
        } else if line.starts_with('<') {
            open.push(Directive { block: Some(Vec::new()), ..directive });
            continue;
        }
        if let Some(block) = open.last_mut().and_then(|section| section.block.as_mut()) {
            block.push(directive);
        }
    }
    match open.pop().unwrap_or_default() {
        section if !open.is_empty() => {
            Err(section.source.error(format!("`{}` has no end", section.source.text)))
        }
        whole => Ok(whole.block.unwrap_or_default()),
    }
}

/// Splits a line into words. Within quotes only the quote can be escaped. Outside them a space can, as in mod_rewrite.
fn words(line: &str) -> Vec<String> {
    let word = |found: regex::Captures| match (found.get(1), found.get(2)) {
        (Some(quoted), _) => quoted.as_str().replace("\\\"", "\""),
        (_, Some(quoted)) => quoted.as_str().replace(r"\'", "'"),
        _ => found[0].to_owned(),
    };
    regex!(r#""((?:\\.|[^"\\])*)"?|'((?:\\.|[^'\\])*)'?|(?:\\.|\S)+"#).captures_iter(line).map(word).collect()
}
