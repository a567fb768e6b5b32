use std::net::Ipv4Addr;

use tempfile::TempDir;

use super::*;
use crate::{Database, DatabaseFormat};

const HOUR: Duration = Duration::from_secs(3600);
const START: Timestamp = Timestamp(1_800_000_000_000);

fn open(folder: &TempDir, clock: &Clock) -> Arc<Bans> {
    Bans::open(folder.path().join("bans"), clock.clone(), Log::new(std::io::sink()).unwrap())
}

fn start() -> (TempDir, Clock, Arc<Bans>) {
    let (folder, clock) = (TempDir::new().unwrap(), Clock::fake(START));
    let bans = open(&folder, &clock);
    (folder, clock, bans)
}

fn networks(text: &str) -> Vec<IpNet> {
    text.split(' ').map(|network| network.parse().unwrap()).collect()
}

fn refuses(bans: &Bans, client: &str) -> bool {
    bans.refuses(client.parse().unwrap())
}

#[test]
fn a_network_is_the_same_however_it_is_spelled() {
    let (_folder, _, bans) = start();
    bans.ban(&networks("192.0.2.77/24 ::ffff:192.0.2.0/120 2001:db8::1/64 ::ffff:198.51.100.7/128"), None)
        .unwrap();
    let listed: Vec<_> = bans.list().into_iter().map(|(network, _)| network).collect();
    assert_eq!(listed, networks("192.0.2.0/24 198.51.100.7/32 2001:db8::/64"));
    for client in ["192.0.2.0", "192.0.2.255", "::ffff:192.0.2.9", "198.51.100.7", "2001:db8::ffff:1"] {
        assert!(refuses(&bans, client), "{client}");
    }
    for client in ["192.0.3.0", "198.51.100.8", "2001:db8:0:1::1", "::192.0.2.9"] {
        assert!(!refuses(&bans, client), "{client}");
    }
}

#[test]
fn without_a_ban_there_is_no_file_and_no_lookup() {
    let (folder, clock, bans) = start();
    bans.tidy();
    assert!(!folder.path().join("bans").exists());
    bans.ban(&networks("192.0.2.1/32"), Some(HOUR)).unwrap();
    clock.advance(HOUR);
    bans.tidy();
    let _locked = bans.table.write();
    assert!(!refuses(&bans, "192.0.2.1"));
}

#[test]
fn bans_that_have_ended_are_forgotten_after_a_week() {
    let (folder, clock, bans) = start();
    bans.ban(&networks("192.0.2.1/32"), Some(HOUR)).unwrap();
    bans.ban(&networks("192.0.2.2/32"), None).unwrap();
    clock.advance(HOUR * 24 * 7);
    bans.tidy();
    assert_eq!((bans.remembered(), open(&folder, &clock).remembered()), (1, 1));
}

#[test]
fn the_newest_change_counts_whatever_the_order_and_the_clocks() {
    let (_folder, _, bans) = start();
    let network = networks("192.0.2.1/32")[0];
    let from_a_clock_ahead = (network, BanTerm { changed: START + HOUR, until: BanTerm::FOR_EVER });
    bans.merge(vec![from_a_clock_ahead, (network, BanTerm { changed: START, until: Timestamp(0) })]);
    assert!(refuses(&bans, "192.0.2.1") && bans.unshared(9).is_empty());

    assert_eq!(bans.unban(&[network]).unwrap(), 1);
    bans.merge(vec![from_a_clock_ahead]);
    assert!(!refuses(&bans, "192.0.2.1"));
    let unshared = bans.unshared(9);
    assert_eq!(unshared.len(), 1);
    bans.merge(unshared);
    assert!(bans.unshared(9).is_empty() && !bans.may_have_unshared());
}

#[test]
fn a_full_table_refuses_new_bans_until_some_have_ended() {
    let (_folder, clock, bans) = start();
    let term = BanTerm { changed: START, until: START + HOUR };
    let address = |number: usize| IpNet::from(IpAddr::from(Ipv4Addr::from_bits(0x0a00_0000 + number as u32)));
    bans.apply(&Vec::from_iter((1..MAX_BANS).map(|number| (address(number), term))), Source::ThisFront);

    let two = networks("192.0.2.1/32 192.0.2.2/32");
    assert!(matches!(bans.ban(&two, None), Err(BanError::TooMany)));
    assert!(!refuses(&bans, "192.0.2.1"));
    bans.ban(&[address(0), address(1)], None).unwrap();
    clock.advance(HOUR);
    bans.ban(&two, None).unwrap();
    assert_eq!(bans.remembered(), 4);
}

#[test]
fn a_file_of_a_later_format_is_left_alone_and_bans_work_in_memory() {
    const LATER: DatabaseFormat = DatabaseFormat { version: 2, ..file::FORMAT };
    let (folder, clock, _) = start();
    Database::new(&LATER, folder.path().join("bans"), Log::new(std::io::sink()).unwrap())
        .change(|_| Ok(()))
        .unwrap();
    let bans = open(&folder, &clock);
    let error = bans.ban(&networks("192.0.2.1/32"), None).unwrap_err().to_string();
    assert!(error.contains("a restart will lose it") && error.contains("format 2"), "{error}");
    assert!(refuses(&bans, "192.0.2.1"));
}

#[test]
fn a_retired_server_takes_no_change_that_its_successor_would_miss() {
    let (_folder, _, bans) = start();
    bans.close();
    assert!(matches!(bans.ban(&networks("192.0.2.1/32"), None), Err(BanError::Closed)));
}
