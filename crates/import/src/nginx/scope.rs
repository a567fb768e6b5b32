//! Tracks the directives in effect in a block, which are its own and those that it inherits.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;

use super::variables::NginxVars;
use super::{Translator, known};
use crate::differences::{CLIENT_ADDRESS, MEDIA_TYPES};
use crate::logic::{networks, regex};
use crate::source::{Directive, absolute, is_among};

/// The inherited directives. A block that has one of these inherits none of the same name.
const INHERITED: &str = "allow deny satisfy auth_basic auth_basic_user_file limit_req valid_referers index expires add_header \
    more_set_headers more_clear_headers error_page client_max_body_size default_type disable_symlinks fastcgi_param \
    proxy_set_header proxy_ssl_trusted_certificate proxy_ssl_verify proxy_ssl_name internal autoindex charset gzip types \
    auth_request auth_request_set proxy_redirect proxy_cookie_path proxy_cookie_domain proxy_pass_request_body fastcgi_index";
/// More inherited directives, each of which starts with `proxy_` or `fastcgi_`.
const OF_UPSTREAM: &str = "cache cache_valid cache_bypass no_cache cache_key cache_use_stale ignore_headers hide_header \
    pass_header read_timeout send_timeout connect_timeout next_upstream next_upstream_tries";

/// The directives in effect in one block.
#[derive(Clone, Default)]
pub struct Scope {
    /// The directives by name, except that `deny` is listed under `allow` to keep their order.
    lists: BTreeMap<String, Vec<Directive>>,
    pub root: Option<PathBuf>,
    /// The `alias` directive, with its location's prefix if that is a plain one.
    pub alias: Option<(Option<String>, Directive)>,
    pub certificate: Option<String>,
    pub key: Option<String>,
    pub trusts: Vec<IpNet>,
    pub variables: NginxVars,
}

impl Scope {
    /// All directives of this name that are in effect.
    pub fn all(&self, name: &str) -> &[Directive] {
        self.lists.get(name).map_or(&[], Vec::as_slice)
    }

    /// The last directive of this name that is in effect.
    pub fn last(&self, name: &str) -> Option<&Directive> {
        self.all(name).last()
    }

    /// Like `last`, but `None` if the directive says `off`.
    pub fn on(&self, name: &str) -> Option<&Directive> {
        self.last(name).filter(|directive| !directive.arg(0).eq_ignore_ascii_case("off"))
    }

    /// The access checks in effect that Forecourt does not have.
    pub fn foreign_guards(&self) -> impl Iterator<Item = &Directive> {
        self.lists.keys().filter(|name| known::is_foreign_guard(name)).filter_map(|name| self.on(name))
    }

    /// The `root` in effect, or else the default of Debian's build.
    pub fn root(&self) -> PathBuf {
        self.root.clone().unwrap_or_else(|| "/usr/share/nginx/html".into())
    }
}

impl Translator<'_> {
    /// The scope of a block within `outer`. This also reports the block's directives that have no translation.
    pub fn enter(&self, outer: &Scope, block: &[Directive]) -> Scope {
        let (mut scope, mut own) = (outer.clone(), BTreeMap::<String, Vec<Directive>>::new());
        scope.variables.enter();
        for directive in block {
            let (name, source) = (&*directive.name, &directive.source);
            let file = || self.home.join(directive.arg(0)).display().to_string();
            let of_upstream = name.strip_prefix("proxy_").or(name.strip_prefix("fastcgi_"));
            self.remark_on(directive);
            match name {
                "set" => scope.variables.set(directive, &crate::logic::Condition::always(), self),
                "root" | "alias" if name == "alias" || directive.arg(0).contains('$') => {
                    match scope.variables.constant(directive.arg(0)).filter(|_| name == "root") {
                        Some(folder) => (scope.root, scope.alias) = (Some(self.folder(&folder)), None),
                        None => scope.alias = Some((None, directive.clone())),
                    }
                }
                "root" => (scope.root, scope.alias) = (Some(self.folder(directive.arg(0))), None),
                "ssl_certificate" | "ssl_certificate_key" if directive.arg(0).contains('$') => {
                    self.report.lost(source, "a certificate's name cannot hold variables");
                }
                "ssl_certificate" => scope.certificate = Some(file()),
                "ssl_certificate_key" => scope.key = Some(file()),
                "set_real_ip_from" => match networks::parse(directive.arg(0)) {
                    Some(networks) => scope.trusts.extend(networks),
                    None => self.report.lost(source, "`trusted_proxies` takes only addresses"),
                },
                "real_ip_header"
                    if is_among("x-forwarded-for proxy_protocol", &directive.arg(0).to_lowercase()) => {}
                "real_ip_header" => self.report.note(source, CLIENT_ADDRESS),
                "proxy_pass" | "fastcgi_pass" | "try_files" | "limit_except" => {}
                _ if known::is_foreign_handler(name) => {}
                _ if is_among(INHERITED, name)
                    || known::is_foreign_guard(name)
                    || of_upstream.is_some_and(|rest| is_among(OF_UPSTREAM, rest)) =>
                {
                    own.entry(if name == "deny" { "allow" } else { name }.into())
                        .or_default()
                        .push(directive.clone());
                }
                _ => known::report(directive, self.report),
            }
        }
        scope.lists.extend(own);
        scope
    }

    /// Reports the directives that are read, but have no effect or not all of it.
    fn remark_on(&self, directive: &Directive) {
        let source = &directive.source;
        match (&*directive.name, directive.arg(0)) {
            ("gzip", "on") => self.report.needless(source),
            ("types", _) if is_usual_table(directive) => self.report.remark(source, MEDIA_TYPES),
            ("set", "$args" | "$limit_rate") => self.report.unknown(source),
            _ => {}
        }
    }

    /// Resolves a directory's name. A relative one starts at the configuration's directory, or else at the prefix that
    /// nginx was built with.
    pub fn folder(&self, name: &str) -> PathBuf {
        let paths = [self.home.join(name), PathBuf::from("/usr/share/nginx").join(name)];
        absolute(paths.iter().find(|path| path.exists()).unwrap_or(&paths[0]))
    }
}

/// Whether a `types` directive is the table that nginx comes with.
pub fn is_usual_table(types: &Directive) -> bool {
    types.block.is_none() || types.source.file.ends_with("mime.types")
}

/// Parses a time in nginx's syntax.
pub fn duration(text: &str) -> Result<Duration, String> {
    let wrong = || format!("`{text}` is not a length of time");
    if !regex!(r"^(\d{1,10}(ms|[smhdwMy])? ?)+$").is_match(text) {
        return Err(wrong());
    }
    let term = |found: regex::Captures| {
        let seconds =
            [("m", 60), ("h", 3600), ("d", 86_400), ("w", 604_800), ("M", 2_592_000), ("y", 31_536_000)];
        let unit = found.get(2).map_or("s", |unit| unit.as_str());
        let millis = match unit {
            "ms" => 1,
            _ => 1000 * seconds.iter().find(|(name, _)| *name == unit).map_or(1, |(_, worth)| *worth),
        };
        found[1].parse::<u64>().unwrap_or(u64::MAX).saturating_mul(millis)
    };
    Ok(Duration::from_millis(
        regex!(r"(\d+)(ms|[smhdwMy])?").captures_iter(text).map(term).fold(0, u64::saturating_add),
    ))
}
