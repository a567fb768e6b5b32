//! Which certificate a name gets, and who can issue it.

use std::net::IpAddr;

use foldhash::HashMap;

/// No public authority issues for these (RFC 2606, 6762 and 8375, and ICANN's `.internal`). A private one may.
const RESERVED: [&str; 6] = [".test", ".local", ".internal", ".example", ".invalid", ".home.arpa"];

/// Maps the hosts of the configuration to the indexes of their certificates.
#[derive(Default)]
pub(crate) struct HostIndex {
    by_name: HashMap<String, usize>,
    /// The wildcard hosts, by their suffix with its leading dot.
    by_suffix: HashMap<String, usize>,
    for_any_other: Option<usize>,
}

impl HostIndex {
    /// Adds a name, `*.domain` or `*`. If a host is added twice, the first index stays.
    pub fn add(&mut self, host: &str, index: usize) {
        match host.strip_prefix('*') {
            Some("") => self.for_any_other.get_or_insert(index),
            Some(suffix) => self.by_suffix.entry(suffix.into()).or_insert(index),
            None => self.by_name.entry(host.into()).or_insert(index),
        };
    }

    /// Looks for the name itself, then the longest wildcard, then `*`. A request finds its site in the same order.
    pub fn find(&self, name: &str) -> Option<usize> {
        let by_suffix = || name.match_indices('.').find_map(|(at, _)| self.by_suffix.get(&name[at..]));
        self.by_name.get(name).or_else(by_suffix).copied().or(self.for_any_other)
    }

    /// The index of `*`, if a site has that host.
    pub fn for_any_other(&self) -> Option<usize> {
        self.for_any_other
    }
}

/// The host as an IP address, if it is one. IPv6 may be in brackets.
pub(crate) fn address(host: &str) -> Option<IpAddr> {
    host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host).parse().ok()
}

/// Whether the authority at `directory` can issue for this name, which a wildcard is not.
pub(crate) fn is_for_acme(host: &str, directory: &str) -> bool {
    let is_name = host.contains('.') && !host.starts_with('*') && address(host).is_none();
    let is_reserved = host == "home.arpa" || RESERVED.iter().any(|suffix| host.ends_with(suffix));
    is_name && !host.ends_with(".localhost") && !(is_reserved && is_lets_encrypt(directory))
}

fn is_lets_encrypt(directory: &str) -> bool {
    host_of(directory).ends_with(".letsencrypt.org")
}

/// The URL's host in lower case. It is empty if the text is no URL.
pub(crate) fn host_of(url: &str) -> String {
    url.parse::<http::Uri>().ok().and_then(|url| url.host().map(str::to_ascii_lowercase)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";
    const PRIVATE: &str = "https://ca.internal/acme.letsencrypt.org";

    #[test]
    fn only_names_that_an_authority_can_check_are_public() {
        for host in
            ["localhost", "a.localhost", "intranet", "192.0.2.1", "[::ffff:192.0.2.1]", "*.a.org", "*"]
        {
            assert!(!is_for_acme(host, LETS_ENCRYPT) && !is_for_acme(host, PRIVATE), "{host}");
        }
        for host in ["a.test", "a.local", "a.internal", "a.example", "a.invalid", "a.home.arpa"] {
            assert!(!is_for_acme(host, LETS_ENCRYPT) && is_for_acme(host, PRIVATE), "{host}");
        }
        for host in ["plone.org", "test.org", "a.contest"] {
            assert!(is_for_acme(host, LETS_ENCRYPT), "{host}");
        }
    }
}
