//! Sets of IP addresses, as lists of networks.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Condition, Fact};

/// The addresses of this machine.
pub fn loopback() -> Vec<IpNet> {
    list("127.0.0.0/8 ::1")
}

/// The networks that cannot be reached from the internet.
pub fn private() -> Vec<IpNet> {
    list(
        "127.0.0.0/8 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 169.254.0.0/16 ::1 fc00::/7 fe80::/10",
    )
}

fn list(text: &str) -> Vec<IpNet> {
    text.split(' ').filter_map(parse).flatten().collect()
}

/// Parses an address, a network with a length or a mask, the first bytes of an address, or `localhost`.
pub fn parse(text: &str) -> Option<Vec<IpNet>> {
    if text.eq_ignore_ascii_case("localhost") {
        return Some(list("127.0.0.1 ::1"));
    }
    let (address, mask) = text.split_once('/').map_or((text, None), |(address, mask)| (address, Some(mask)));
    let bytes = address.trim_end_matches('.').split('.').count();
    let whole = address.trim_matches(['[', ']']).parse::<IpAddr>().map(|address| (address, None));
    let padded = || format!("{}{}", address.trim_end_matches('.'), ".0".repeat(4usize.saturating_sub(bytes)));
    let (address, length) =
        whole.or_else(|_| padded().parse().map(|address| (address, Some(8 * bytes as u8)))).ok()?;
    let length = match mask {
        Some(mask) => Some(mask.parse().ok().or_else(|| ipnet::ip_mask_to_prefix(mask.parse().ok()?).ok())?),
        None => length,
    };
    Some(vec![length.map_or(Some(address.into()), |length| IpNet::new(address, length).ok())?.trunc()])
}

/// The networks that a regular expression for an address matches, if it only lists addresses and their first bytes.
pub fn in_pattern(text: &str) -> Option<Vec<IpNet>> {
    let plain = text.trim_start_matches("(?i)").replace(r"\.", ".").replace('.', r"\.");
    let open = super::regex!(r"\\\.(\\\.[*+]|\*|\[0-9\][*+]|\\d[*+]|\[0-9\]\{1,3\}|\\d\{1,3\})\$?")
        .replace_all(&plain, r"\.");
    let words = super::Pattern::new(&open).ok()?.words()?;
    let is_whole = |word: &String| word.ends_with('.') || word.parse::<IpAddr>().is_ok();
    let each = words.iter().map(|word| parse(word).filter(|_| is_whole(word)));
    Some(each.collect::<Option<Vec<_>>>()?.concat())
}

/// The condition that the client is in one of these networks.
pub fn clients(networks: Vec<IpNet>) -> Condition {
    Fact::Client(networks).into()
}

/// Whether the networks cover every address.
pub fn is_everyone(networks: &[IpNet]) -> bool {
    networks.iter().any(|network| network.prefix_len() == 0)
        && without(&list("0.0.0.0/0 ::/0"), networks).is_empty()
}

/// Whether any of the networks holds the address.
pub fn contains(networks: &[IpNet], address: IpAddr) -> bool {
    networks.iter().any(|network| network.contains(&address))
}

/// The intersection of two sets.
pub fn common(ours: &[IpNet], theirs: &[IpNet]) -> Vec<IpNet> {
    let inner = |one: &IpNet, two: &IpNet| {
        if one.contains(two) { Some(*two) } else { two.contains(one).then_some(*one) }
    };
    ours.iter().flat_map(|one| theirs.iter().filter_map(move |two| inner(one, two))).collect()
}

/// The addresses in `ours` that are not in `theirs`.
pub fn without(ours: &[IpNet], theirs: &[IpNet]) -> Vec<IpNet> {
    let rest = |network: &IpNet| {
        if theirs.iter().any(|other| other.contains(network)) {
            Vec::new()
        } else if theirs.iter().any(|other| network.contains(other)) {
            let halves: Vec<_> = network.subnets(network.prefix_len() + 1).into_iter().flatten().collect();
            without(&halves, theirs)
        } else {
            vec![*network]
        }
    };
    ours.iter().flat_map(rest).collect()
}

/// The clients that an access list refuses, where the first matching entry decides. Each entry says whether it allows,
/// and its `None` stands for everyone.
pub fn refused_by_first_match(rules: &[(bool, Option<Vec<IpNet>>)]) -> Condition {
    let (mut allowed, mut denied) = (Vec::new(), Vec::new());
    for (allows, networks) in rules {
        match (allows, networks) {
            (true, Some(networks)) => allowed.extend(networks),
            (false, Some(networks)) => denied.extend(without(networks, &allowed)),
            (true, None) => break,
            (false, None) => return clients(allowed).not().or(&clients(denied)),
        }
    }
    clients(denied)
}

/// The network as people write it, so a single address has no length.
pub fn show(network: &IpNet) -> String {
    if network.prefix_len() == network.max_prefix_len() {
        network.addr().to_string()
    } else {
        network.to_string()
    }
}
