use std::net::SocketAddr;

use super::Priority::Anonymous;
use super::{CREW, Rig, plan, short};
use forecourt_control::Load;

fn resolve(rig: &mut Rig, addresses: &[&str]) -> bool {
    let addresses: Vec<SocketAddr> = addresses.iter().map(|address| address.parse().unwrap()).collect();
    rig.dispatcher.set_resolved("app.test:80", &addresses, rig.now)
}

#[test]
fn a_worker_that_is_left_out_counts_until_its_last_request_ends() {
    let mut rig = Rig::new(CREW);
    rig.set_workers(&[("app-1", "old")], false);
    let (page, stream) = (rig.take(), rig.take());
    rig.dispatcher.note_stream(stream.id, 1);
    rig.set_workers(&[("app-1", "new")], false);
    assert_eq!(rig.sequence(2), "newnew");
    assert_eq!(rig.states(), ["up", "leaving"]);
    assert_eq!(
        rig.dispatcher.load()["unix:/old"],
        Load { active: 2, streams: 1, requests: 2, ..Load::default() }
    );
    [page, stream].iter().for_each(|server| rig.release(server));
    assert_eq!(Vec::from_iter(rig.dispatcher.load().into_keys()), ["unix:/new"]);
}

#[test]
fn draining_goes_by_slot_or_address_and_outlasts_a_replacement() {
    let mut rig = Rig::new(CREW);
    rig.set_workers(&[("app-1", "a"), ("app-2", "b"), ("app-3", "c")], false);
    let _busy = rig.take();
    rig.dispatcher.set_drained(&["app-1".into(), "unix:/b".into()], rig.now);
    assert_eq!(rig.states(), ["draining", "drained", "up"]);
    rig.set_workers(&[("app-1", "d"), ("app-2", "e")], false);
    assert_eq!(rig.sequence(2), "ee");
}

#[test]
fn a_reload_keeps_slots_and_waiters_and_applies_the_new_cap() {
    let mut rig = Rig::of("ab", "max_active = 1");
    let (_first, _second, waiters) = (rig.take(), rig.take(), [(); 2].map(|()| rig.enter(Anonymous)));
    rig.dispatcher.follow(&plan("servers = 'unix:b'\nmax_active = 2"), rig.now);
    assert_eq!(waiters.map(|waiter| rig.look(waiter)), [Some(Ok("b".into())), None]);
}

#[test]
fn each_address_of_a_name_is_a_server_for_as_long_as_the_name_has_it() {
    let mut rig = Rig::new("servers = 'http://app.test'\nmax_active = 1");
    let early = rig.take();
    assert!(resolve(&mut rig, &["127.0.0.2:80", "127.0.0.1:80"]));
    assert_eq!(short(&rig.take()), "127.0.0.2:80");
    // The request that began before the lookup still holds the other slot.
    assert!(rig.try_take(&rig.ask()).is_none());
    rig.release(&early);

    assert!(!resolve(&mut rig, &["127.0.0.1:80", "127.0.0.2:80"]) && !resolve(&mut rig, &[]));
    assert!(resolve(&mut rig, &["127.0.0.2:80", "127.0.0.3:80"]));
    assert_eq!(rig.sequence(2), "127.0.0.3:80".repeat(2));
    rig.dispatcher.set_drained(&["http://app.test:80".into()], rig.now);
    assert_eq!(rig.states(), ["draining", "drained"]);
}

#[test]
fn a_machine_with_both_kinds_of_address_is_one_server() {
    let mut rig = Rig::new("servers = 'http://app.test'");
    resolve(&mut rig, &["[::1]:80", "127.0.0.1:80"]);
    assert_eq!(rig.states().len(), 1);
    assert_eq!(format!("{:?}", rig.take().routes), "[127.0.0.1:80, [::1]:80]");
}
