//! What `forecourt init wordpress` adds for a multisite, which WordPress calls a network.

/// WordPress's own rewrites for sites in subfolders, in the language of the configuration file.
const SUBFOLDER_ROUTES: &str = r#"
# The network's sites lie in subfolders, and share WordPress's files.
[[site.route]]
pattern = '^/([_0-9a-zA-Z-]+)/wp-admin$'
redirect = "/$1/wp-admin/"

[[site.route]]
pattern = '^/[_0-9a-zA-Z-]+(/wp-(content|admin|includes)/.*|/[^/]*\.php)$'
unless = { file = "$path", folder = "$path" }
rewrite = { to = "$1", last = true }
"#;

/// Where the sites of a network are.
#[derive(Clone, Copy)]
pub enum NetworkKind {
    Subfolders,
    Subdomains,
}

impl NetworkKind {
    /// Splits what `print_home.php` has printed into the rest, and the kind that its last line names.
    pub fn split_off(printed: &str) -> (&str, Option<Self>) {
        let split =
            |kind: Self| Some((printed.strip_suffix(&format!("\nnetwork={}", kind.name()))?, Some(kind)));
        [Self::Subfolders, Self::Subdomains].into_iter().find_map(split).unwrap_or((printed, None))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Subfolders => "subfolders",
            Self::Subdomains => "subdomains",
        }
    }

    /// The routes to put after the site.
    pub fn routes(self) -> &'static str {
        match self {
            Self::Subfolders => SUBFOLDER_ROUTES,
            Self::Subdomains => "",
        }
    }

    /// What the operator should know. `domain` is the host of the main site.
    pub fn note(self, domain: &str) -> String {
        match self {
            Self::Subfolders => {
                "this is a network of sites in subfolders, so the file has the routes that they need".into()
            }
            Self::Subdomains => format!(
                "this is a network of sites in subdomains; for HTTPS, put \"{domain}\" and \"*.{domain}\" into `hosts`, \
                 and set `dns_command` in [acme] for the wildcard's certificate"
            ),
        }
    }
}
