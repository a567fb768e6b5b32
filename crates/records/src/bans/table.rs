//! The bans in memory, in a form in which an address is found with one hash lookup for each prefix length in use.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use foldhash::HashMap;
use forecourt_wire::Timestamp;
use ipnet::IpNet;

/// How long the last change to a network is remembered after its ban has ended. A front that has been away for less
/// than this cannot bring an older ban back.
const REMEMBER_FOR: Duration = Duration::from_secs(7 * 86_400);

/// The last change to one network. Of two changes the greater one counts, whichever arrives first, so all fronts come
/// to agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BanTerm {
    pub changed: Timestamp,
    /// When the ban ends. It is zero for one that was lifted, and [`BanTerm::FOR_EVER`] for one without an end.
    pub until: Timestamp,
}

/// A network, whose address has no bits beyond its prefix, with its last change.
pub type BanRecord = (IpNet, BanTerm);

#[derive(Default)]
pub(super) struct BanTable {
    pub entries: HashMap<IpNet, Entry>,
    pub lengths: PrefixLengths,
}

pub(super) struct Entry {
    pub term: BanTerm,
    /// Whether this very term has been seen in Valkey.
    pub is_shared: bool,
}

/// The prefix lengths of the bans in force, for IPv4 and for IPv6.
#[derive(Default)]
pub(super) struct PrefixLengths([Vec<u8>; 2]);

impl BanTerm {
    pub const FOR_EVER: Timestamp = Timestamp::LAST_DATE;

    pub(super) fn is_in_force(self, now: Timestamp) -> bool {
        now < self.until
    }

    pub(super) fn can_be_forgotten(self, now: Timestamp) -> bool {
        !self.is_in_force(now) && now.since(self.changed) >= REMEMBER_FOR
    }
}

impl BanTable {
    /// The widest ban in force that covers all of `network`.
    pub fn covering(&self, network: IpNet, now: Timestamp) -> Option<BanRecord> {
        let lengths = self.lengths.of(network.addr()).iter();
        lengths.take_while(|length| **length <= network.prefix_len()).find_map(|length| {
            let wider = IpNet::new(network.addr(), *length).ok()?.trunc();
            let term = self.entries.get(&wider)?.term;
            term.is_in_force(now).then_some((wider, term))
        })
    }

    pub fn in_force(&self, now: Timestamp) -> impl Iterator<Item = BanRecord> {
        let records = self.entries.iter().map(|(network, entry)| (*network, entry.term));
        records.filter(move |(_, term)| term.is_in_force(now))
    }
}

impl PrefixLengths {
    pub fn of_bans(bans: impl Iterator<Item = BanRecord>) -> Self {
        let mut lengths = [BTreeSet::new(), BTreeSet::new()];
        for (network, _) in bans {
            lengths[usize::from(network.addr().is_ipv6())].insert(network.prefix_len());
        }
        Self(lengths.map(Vec::from_iter))
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Vec::is_empty)
    }

    /// The lengths for this kind of address, the shortest first.
    fn of(&self, address: IpAddr) -> &[u8] {
        &self.0[usize::from(address.is_ipv6())]
    }
}

/// The one spelling of a network: without bits beyond its prefix, and as IPv4 if it is IPv4 mapped into IPv6.
pub fn canonical(network: IpNet) -> IpNet {
    let network = network.trunc();
    match network.addr().to_canonical() {
        address @ IpAddr::V4(_) if network.addr().is_ipv6() => {
            IpNet::new_assert(address, network.prefix_len() - 96)
        }
        _ => network,
    }
}
