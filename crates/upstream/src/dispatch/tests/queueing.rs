use std::collections::VecDeque;

use super::Priority::{Anonymous, Background, LoggedIn};
use super::{PoolRefusal, Priority, Rig, Ticket};

/// One server with one slot, which is taken.
fn full(queue: &str) -> Rig {
    let mut rig = Rig::of("a", &format!("max_active = 1\nqueue = {{ {queue} }}"));
    rig.take();
    rig
}

/// Frees the slot, and gives the place of the waiter that gets it.
fn next(rig: &mut Rig, waiters: &[(Ticket, Priority)]) -> usize {
    rig.release(&rig.server("a"));
    waiters.iter().position(|waiter| rig.look(*waiter).is_some()).expect("nobody is served")
}

#[test]
fn a_waiter_gets_the_first_slot_that_is_free_and_no_newcomer_overtakes_it() {
    let mut rig = Rig::of("ab", "max_active = 1");
    let (_slow, quick, waiting) = (rig.take(), rig.take(), rig.enter(Anonymous));
    assert_eq!(rig.look(waiting), None);
    rig.release(&quick);
    assert_eq!(rig.dispatcher.woken.len(), 1);
    assert!(rig.try_take(&rig.ask()).is_none());
    assert_eq!(rig.look(waiting), Some(Ok("b".into())));
}

#[test]
fn classes_go_in_order_and_each_by_arrival() {
    let mut rig = full("");
    let waiters = [Background, Anonymous, LoggedIn, Anonymous, LoggedIn].map(|class| rig.enter(class));
    assert_eq!([(); 5].map(|()| next(&mut rig, &waiters)), [2, 4, 1, 3, 0]);
}

#[test]
fn a_retry_keeps_its_place() {
    let mut rig = full("");
    let early = rig.ask();
    rig.now += 10;
    let waiters = [rig.enter(Anonymous), rig.enter_with(early, Anonymous)];
    assert_eq!(next(&mut rig, &waiters), 1);
}

#[test]
fn background_work_moves_up_once_a_visitor_waits_for_it() {
    let mut rig = full("");
    let waiters = [(rig.enter(Background).0, Anonymous), rig.enter(Anonymous)];
    assert_eq!(rig.look(waiters[0]), None);
    assert_eq!(next(&mut rig, &waiters), 0);
}

#[test]
fn every_class_has_turns_while_all_are_flooded() {
    let mut rig = full("");
    let mut waiters = [LoggedIn, Anonymous, Background].map(|class| rig.enter(class));
    let mut rotation = [0; 3];
    for _ in 0..5210 {
        let served = next(&mut rig, &waiters);
        rotation[served] += 1;
        waiters[served] = rig.enter(waiters[served].1);
    }
    assert!(
        rotation[0] > 5000 && (70..=80).contains(&rotation[1]) && (8..=10).contains(&rotation[2]),
        "{rotation:?}"
    );
}

#[test]
fn an_old_backlog_never_gets_ahead_of_a_lone_logged_in_visitor() {
    let mut rig = full("timeout = '1h'");
    let mut flood: VecDeque<_> = (0..1000).map(|_| rig.enter(Anonymous)).collect();
    rig.now += 600_000;
    for _ in 0..100 {
        let editor = rig.enter(LoggedIn);
        assert_eq!(next(&mut rig, &[editor]), 0);
        assert_eq!(next(&mut rig, &[flood.pop_front().unwrap()]), 0);
    }
}

#[test]
fn in_a_full_queue_the_newest_of_the_lowest_class_gives_way() {
    let mut rig = full("size = 3");
    let [old, new, background] = [Anonymous, Anonymous, Background].map(|class| rig.enter(class));
    for displaced in [background, new] {
        let editor = rig.enter(LoggedIn);
        assert_eq!((rig.look(editor), rig.look(displaced)), (None, Some(Err(PoolRefusal::QueueFull))));
    }
    let late = rig.enter(Anonymous);
    assert_eq!((rig.look(old), rig.look(late)), (None, Some(Err(PoolRefusal::QueueFull))));
    assert_eq!(rig.dispatcher.refusals.queue_full, 3);
}

#[test]
fn no_class_can_take_the_whole_queue_from_the_others() {
    let mut rig = full("size = 32");
    (0..40).for_each(|_| _ = rig.enter(LoggedIn));
    let others = [Anonymous, Anonymous, Anonymous, Background].map(|class| rig.enter(class));
    (0..40).for_each(|_| _ = rig.enter(LoggedIn));
    assert_eq!(others.map(|waiter| rig.look(waiter)), [None, None, Some(Err(PoolRefusal::QueueFull)), None]);
}

#[test]
fn a_wait_ends_at_the_timeout() {
    let mut rig = full("timeout = '2s'");
    let waiting = rig.enter(Anonymous);
    rig.now += 1999;
    assert_eq!(rig.look(waiting), None);
    rig.now += 1;
    assert_eq!(rig.look(waiting), Some(Err(PoolRefusal::QueueTimeout)));
}

#[test]
fn a_slot_given_to_one_who_has_left_passes_on() {
    let mut rig = full("");
    let [gone, waiting] = [Anonymous; 2].map(|class| rig.enter(class));
    rig.release(&rig.server("a"));
    rig.dispatcher.leave(gone.0, rig.now);
    assert_eq!(rig.look(waiting), Some(Ok("a".into())));
    assert_eq!(rig.dispatcher.load()["unix:/a"].requests, 2);
}

#[test]
fn slots_held_by_another_process_count() {
    let mut rig = Rig::of("a", "max_active = 2");
    rig.dispatcher.set_held(&[("unix:/a".into(), 1)].into(), rig.now);
    let (_ours, waiting) = (rig.take(), rig.enter(Anonymous));
    assert_eq!(rig.look(waiting), None);
    rig.dispatcher.set_held(&[].into(), rig.now);
    assert_eq!(rig.look(waiting), Some(Ok("a".into())));
}
