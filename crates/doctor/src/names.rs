//! Checks that the DNS records of the sites' host names lead to Forecourt's listeners.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use dns_lookup::LookupErrorKind;
use forecourt_admin::Finding;

use super::result::{self, CheckResult};
use super::{Installation, in_parallel};

const MAX_NAMES: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(4);
/// Domains that have no public records (RFC 2606, 6762 and 8375, and ICANN's `.internal`).
const RESERVED: [&str; 10] = [
    "localhost",
    "test",
    "local",
    "internal",
    "example",
    "invalid",
    "home.arpa",
    "example.com",
    "example.net",
    "example.org",
];

/// The addresses at which visitors can reach this machine.
struct HostNetwork {
    /// The addresses of the machine's network interfaces.
    addresses: Vec<IpAddr>,
    listen: Vec<SocketAddr>,
    listen_tls: Vec<SocketAddr>,
    /// Behind a proxy, the names are expected to lead to another machine.
    is_behind_proxy: bool,
}

/// Looks up each public host name, and compares its records with the machine's addresses and the listeners.
pub fn check(install: &Installation) -> CheckResult {
    let Some(plan) = &install.plan else { return CheckResult::default() };
    let names = plan.sites.iter().flat_map(|site| &site.hosts).map(ToString::to_string);
    let mut names: Vec<_> = names.filter(|name| is_public_name(name)).collect();
    if names.is_empty() {
        return CheckResult::reading("no site has a public name");
    }
    if plan.listen.iter().chain(&plan.listen_tls).all(|listener| listener.ip().is_loopback()) {
        return CheckResult::reading("not looked up, since only this machine can connect to the listeners");
    }
    let host = HostNetwork {
        addresses: if_addrs::get_if_addrs().iter().flatten().map(|interface| interface.ip()).collect(),
        listen: plan.listen.clone(),
        listen_tls: plan.listen_tls.clone(),
        is_behind_proxy: !plan.trusted_proxies.is_empty(),
    };
    let more = names.drain(names.len().min(MAX_NAMES)..).count();
    let records = in_parallel(names.clone(), TIMEOUT, look_up);
    let results = names.iter().zip(records).map(|(name, records)| match records.flatten() {
        Some(records) => host.judge(name, &records),
        None => CheckResult::reading(format!("{name}: not checked, since the resolver did not answer")),
    });
    results.chain((more > 0).then(|| CheckResult::reading(format!("{more} more were not checked")))).collect()
}

fn is_public_name(host: &str) -> bool {
    let is_under =
        |domain: &&str| host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    host.contains('.')
        && !host.starts_with(['*', '['])
        && host.parse::<IpAddr>().is_err()
        && !RESERVED.iter().any(is_under)
}

/// The addresses of a name. The list is empty if the name has none, and `None` means that the resolver failed.
fn look_up(name: String) -> Option<Vec<IpAddr>> {
    match dns_lookup::lookup_host(&name) {
        Ok(addresses) => Some(addresses.collect()),
        Err(error) => {
            matches!(error.kind(), LookupErrorKind::NoName | LookupErrorKind::NoData).then(Vec::new)
        }
    }
}

/// Whether the internet can reach an address without NAT.
fn is_public(address: &IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            let is_carriers = matches!(address.octets(), [100, 64..=127, ..]);
            !(address.is_private() || address.is_loopback() || address.is_link_local() || is_carriers)
        }
        IpAddr::V6(address) => address.segments()[0] >> 13 == 1,
    }
}

impl HostNetwork {
    fn judge(&self, name: &str, records: &[IpAddr]) -> CheckResult {
        let figures =
            format!("{name}: {}", if records.is_empty() { "no address".into() } else { listed(records) });
        let findings = match records {
            [] => {
                let advice = "Add A and AAAA records for it, or take it out of `hosts`.";
                vec![result::finding("name-missing", "A name has no address", "", advice)]
            }
            _ if records.iter().all(IpAddr::is_loopback) => {
                return CheckResult::reading(format!(
                    "{figures}; not checked, since /etc/hosts hides its records"
                ));
            }
            _ if self.is_behind_proxy => Vec::new(),
            _ => {
                [false, true].into_iter().filter_map(|is_ipv6| self.judge_family(records, is_ipv6)).collect()
            }
        };
        let listeners: Vec<_> = self.listeners().collect();
        let evidence = vec![figures.clone(), format!("Forecourt listens on {}", listed(&listeners))];
        let findings = findings.into_iter().map(|finding| Finding {
            site: Some(name.into()),
            evidence: evidence.clone(),
            ..finding
        });
        CheckResult::reading(&figures).with(findings)
    }

    fn judge_family(&self, all: &[IpAddr], is_ipv6: bool) -> Option<Finding> {
        let (kind, family) = if is_ipv6 { ("AAAA", "IPv6") } else { ("A", "IPv4") };
        let records: Vec<_> = all.iter().filter(|record| record.is_ipv6() == is_ipv6).collect();
        let own = || self.addresses.iter().filter(|own| own.is_ipv6() == is_ipv6 && !own.is_loopback());
        let ours: Vec<_> = own().filter(|own| records.contains(own)).collect();
        let public: Vec<_> = own().filter(|own| is_public(own)).collect();
        let leads_here = all.iter().any(|record| self.addresses.contains(record));
        if records.is_empty() {
            let address = public.into_iter().find(|own| leads_here && self.listens_on(own))?;
            let advice = format!(
                "Visitors who have only {family} cannot reach it. Add an {kind} record for {address}."
            );
            return Some(result::finding("name-missing", format!("A name has no {kind} record"), "", advice));
        }
        // A machine without a public IPv4 address may be behind NAT. That is very rare with IPv6.
        if ours.is_empty() && (!public.is_empty() || (is_ipv6 && leads_here)) {
            let fix = public.first().map_or("Remove it".into(), |own| format!("Point it to {own}"));
            let advice =
                format!("{fix}. If it is that of a proxy or a CDN in front, list that in `trusted_proxies`.");
            let title = format!("An {kind} record leads to another machine");
            return Some(result::finding("name-elsewhere", title, "", advice));
        }
        let is_served = match ours[..] {
            [] => !is_ipv6 && own().any(|own| self.listens_on(own)) || is_ipv6 && !leads_here,
            _ => ours.iter().all(|own| self.listens_on(own)),
        };
        (!is_served).then(|| {
            let title = format!("Nothing listens where an {kind} record leads");
            let advice = format!("Visitors who come by {family} are refused.");
            let finding = result::finding("name-unheard", title, "", advice);
            result::with_lines(finding, self.listening_everywhere(), result::AT_THE_TOP)
        })
    }

    fn listeners(&self) -> impl Iterator<Item = &SocketAddr> {
        self.listen.iter().chain(&self.listen_tls)
    }

    /// Whether both HTTP and HTTPS accept connections at an address. A protocol whose listeners are all on loopback is
    /// not considered. `[::]` accepts IPv4 too.
    fn listens_on(&self, address: &IpAddr) -> bool {
        let takes =
            |own: IpAddr| own == *address || (own.is_unspecified() && (own.is_ipv6() || address.is_ipv4()));
        [&self.listen, &self.listen_tls].into_iter().all(|listeners| {
            listeners.iter().all(|listener| listener.ip().is_loopback())
                || listeners.iter().any(|listener| takes(listener.ip()))
        })
    }

    /// The `listen` and `listen_tls` settings that open the public ports on all addresses. A port that listens only on
    /// loopback stays that way.
    fn listening_everywhere(&self) -> String {
        let is_open =
            |port| self.listeners().any(|listener| listener.port() == port && !listener.ip().is_loopback());
        let keys = [("listen", &self.listen), ("listen_tls", &self.listen_tls)].into_iter();
        let lines = keys.filter(|(_, listeners)| !listeners.is_empty()).map(|(key, listeners)| {
            let widened = |own: &SocketAddr| {
                if is_open(own.port()) { format!("[::]:{}", own.port()) } else { own.to_string() }
            };
            let mut addresses: Vec<_> = listeners.iter().map(widened).collect();
            addresses.sort();
            addresses.dedup();
            format!("{key} = {addresses:?}")
        });
        lines.collect::<Vec<_>>().join("\n")
    }
}

fn listed(items: &[impl ToString]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(own: &str, listen: &str, records: &str) -> CheckResult {
        let addresses =
            |text: &str| text.split_whitespace().map(|word| word.parse().unwrap()).collect::<Vec<_>>();
        let listen = listen.split(' ').map(|word| word.parse().unwrap()).collect();
        HostNetwork { addresses: addresses(own), listen, listen_tls: vec![], is_behind_proxy: false }
            .judge("a", &addresses(records))
    }

    #[test]
    fn records_are_judged_by_what_the_machine_can_know() {
        let both = "192.0.2.1 2001:db8::1";
        for (own, listen, records, kinds) in [
            (both, "[::]:80", both, ""),
            (both, "0.0.0.0:80", "192.0.2.1", ""),
            (both, "[::]:80", "192.0.2.1 192.0.2.2 2001:db8::1", ""),
            (both, "[::]:80", "127.0.1.1", ""),
            ("10.0.0.1 2001:db8::1", "[::]:80", both, ""),
            ("10.0.0.1", "0.0.0.0:80", both, ""),
            (both, "[::]:80", "192.0.2.1", "name-missing"),
            (both, "0.0.0.0:80", both, "name-unheard"),
            ("192.0.2.1 192.0.2.2", "192.0.2.2:80", "192.0.2.1", "name-unheard"),
            ("10.0.0.1 2001:db8::1", "[2001:db8::1]:80", both, "name-unheard"),
            (both, "[::]:80", "192.0.2.9", "name-elsewhere"),
            ("192.0.2.1 fe80::1", "[::]:80", both, "name-elsewhere"),
        ] {
            assert_eq!(judge(own, listen, records).kinds(), kinds, "{own} on {listen} for {records}");
        }
    }

    #[test]
    fn the_advice_opens_no_private_port() {
        let result =
            judge("192.0.2.1 2001:db8::1", "192.0.2.1:80 127.0.0.1:80 127.0.0.1:81", "192.0.2.1 2001:db8::1");
        assert_eq!(result.findings[0].toml.as_deref(), Some(r#"listen = ["127.0.0.1:81", "[::]:80"]"#));
    }
}
