//! Sharing the origin's time, refusing early, and noticing an overload.

use super::Priority::{Anonymous, LoggedIn, Pass, SearchEngine};
use super::{CREW, PoolRefusal, Priority, Rig, SlotRequest, Ticket};
use crate::dispatch::{ChallengeEvent, ChallengeStep, Requester, SlotUse};

/// One server with one slot, which is taken.
fn full(queue: &str) -> Rig {
    let mut rig = Rig::of("a", &format!("max_active = 1\nqueue = {{ {queue} }}"));
    rig.take();
    rig
}

fn client(priority: Priority, client: u64) -> Requester {
    Requester { priority, client }
}

fn enter(rig: &mut Rig, requester: Requester) -> (Ticket, Requester) {
    (rig.dispatcher.enter(rig.ask(), requester, std::task::Waker::noop(), rig.now), requester)
}

/// Frees the slot. The waiter that gets it holds it for as long as `cost` says, and is taken off the list.
fn serve(
    rig: &mut Rig,
    waiters: &mut Vec<(Ticket, Requester)>,
    cost: impl Fn(Requester) -> u64,
) -> Requester {
    rig.release(&rig.server("a"));
    let is_served = |(ticket, _): &(Ticket, Requester)| rig.dispatcher.settled.contains_key(ticket);
    let (ticket, requester) = waiters.remove(waiters.iter().position(is_served).expect("nobody is served"));
    assert!(rig.dispatcher.look(ticket, requester, rig.now).unwrap().is_ok());
    let used =
        SlotUse { requester, since: rig.now, assumed_cost: Some(rig.dispatcher.usual_cost()), url: None };
    rig.now += cost(requester);
    rig.dispatcher.account(&used, rig.now);
    requester
}

/// The part of the time that each of these gets, when each always has requests waiting.
fn shares<const N: usize>(requesters: [Requester; N], cost: impl Fn(Requester) -> u64) -> [f64; N] {
    let mut rig = full("timeout = '100h'");
    let mut waiters: Vec<_> = requesters.repeat(2).into_iter().map(|own| enter(&mut rig, own)).collect();
    let (mut times, start) = ([0; N], rig.now);
    for _ in 0..5000 {
        let served = serve(&mut rig, &mut waiters, &cost);
        times[requesters.iter().position(|own| *own == served).unwrap()] += cost(served);
        waiters.push(enter(&mut rig, served));
    }
    times.map(|time| (time as f64 / (rig.now - start) as f64 * 100.0).round() / 100.0)
}

fn challengeable(rig: &Rig, priority: Priority) -> SlotRequest {
    SlotRequest { requester: priority.into(), can_be_challenged: true, ..rig.ask() }
}

/// A pool whose requests take 50 ms, and that this class has just overloaded.
fn overloaded_by(priority: Priority) -> Rig {
    let mut rig = full("");
    let mut waiters = (0..30).map(|_| enter(&mut rig, priority.into())).collect();
    for _ in 0..30 {
        serve(&mut rig, &mut waiters, |_| 50);
    }
    rig.release(&rig.server("a"));
    assert!(rig.dispatcher.is_overloaded(rig.now));
    rig
}

#[test]
fn clients_get_equal_time_and_not_equal_turns() {
    let cost = |own: Requester| [500, 10, 50][own.client as usize];
    assert_eq!(shares([0, 1, 2].map(|number| client(LoggedIn, number)), cost), [0.33; 3]);
}

#[test]
fn a_class_gains_no_time_by_asking_for_slow_pages() {
    let cost = |own: Requester| if own.priority == Anonymous { 400 } else { 20 };
    assert_eq!(shares([Pass.into(), Anonymous.into()], cost), [0.89, 0.11]);
}

#[test]
fn search_engines_keep_a_small_share_of_a_flooded_pool() {
    assert_eq!(shares([SearchEngine.into(), Anonymous.into()], |_| 50), [0.2, 0.8]);
}

#[test]
fn a_stream_of_new_clients_does_not_starve_one_that_has_had_a_turn() {
    let (mut rig, regular) = (full(""), client(Pass, 0));
    let (mut waiters, mut turns) = (vec![enter(&mut rig, regular)], 0);
    waiters.extend((1..5).map(|number| enter(&mut rig, client(Pass, number))));
    for number in 5..105 {
        let is_regular = serve(&mut rig, &mut waiters, |_| 50) == regular;
        turns += u32::from(is_regular);
        waiters.push(enter(&mut rig, if is_regular { regular } else { client(Pass, number) }));
    }
    assert!(turns >= 10, "{turns}");
}

#[test]
fn in_a_full_queue_the_client_with_the_most_requests_gives_way() {
    let mut rig = full("size = 3");
    let [_, _, newest] = [(); 3].map(|()| enter(&mut rig, client(Pass, 1)));
    let other = enter(&mut rig, client(Pass, 2));
    let mut look = |(ticket, own)| rig.dispatcher.look(ticket, own, rig.now).map(Result::err);
    assert_eq!([look(other), look(newest)], [None, Some(Some(PoolRefusal::QueueFull))]);
}

#[test]
fn a_request_that_would_wait_past_the_timeout_is_refused_at_once() {
    let mut rig = full("timeout = '2s'");
    let mut waiters = (0..20).map(|_| enter(&mut rig, Anonymous.into())).collect();
    for _ in 0..10 {
        serve(&mut rig, &mut waiters, |_| 100);
    }
    let outcomes = [(); 12].map(|()| {
        let waiter = rig.enter(Anonymous);
        rig.look(waiter)
    });
    assert_eq!(outcomes[10..], [None, Some(Err(PoolRefusal::QueueTooLong))]);
    for other in [LoggedIn.into(), client(Anonymous, 1)] {
        let (ticket, _) = enter(&mut rig, other);
        assert!(rig.dispatcher.look(ticket, other, rig.now).is_none());
    }
}

#[test]
fn one_long_pause_is_not_taken_for_the_pace() {
    let mut rig = full("");
    let mut waiters = (0..100).map(|_| enter(&mut rig, Anonymous.into())).collect();
    for turn in 0..10 {
        serve(&mut rig, &mut waiters, |_| if turn == 5 { 20_000 } else { 10 });
    }
    let waiter = rig.enter(Anonymous);
    assert_eq!(rig.look(waiter), None);
}

#[test]
fn a_few_requests_behind_a_slow_page_are_no_overload_and_nor_are_many_that_wait_for_a_worker() {
    let mut starting = Rig::new(CREW);
    starting.set_workers(&[], true);
    for (mut rig, count) in [(full(""), 4), (starting, 50)] {
        let waiters: Vec<_> = (0..count).map(|_| rig.enter(Anonymous)).collect();
        rig.now += 5000;
        assert_eq!(rig.look(waiters[0]), None);
        assert!(rig.dispatcher.is_slow(rig.now) && !rig.dispatcher.is_overloaded(rig.now));
    }
}

#[test]
fn a_queue_that_is_too_small_to_be_slow_is_overloaded_by_its_refusals() {
    let mut rig = full("size = 0");
    for tenth in 0..=10 {
        rig.enter(Anonymous);
        assert_eq!(rig.dispatcher.is_overloaded(rig.now), tenth == 10);
        rig.now += 100;
    }
}

#[test]
fn a_burst_from_somebody_who_is_logged_in_gets_nobody_challenged() {
    let mut rig = overloaded_by(LoggedIn);
    assert!(rig.try_take(&challengeable(&rig, Anonymous)).is_some());
}

#[test]
fn holders_of_passes_are_challenged_only_if_they_are_the_overload() {
    for (flood, is_challenged) in [(Anonymous, false), (Pass, true)] {
        let mut rig = overloaded_by(flood);
        assert!(rig.try_take(&challengeable(&rig, Anonymous)).is_none());
        assert_eq!(rig.try_take(&challengeable(&rig, Pass)).is_none(), is_challenged);
    }
}

#[test]
fn an_overload_lasts_while_challenges_keep_a_flood_away_and_ends_when_visitors_come_back() {
    let mut rig = overloaded_by(Anonymous);
    for (comes_back, lasts) in [(false, true), (true, false)] {
        for _ in 0..1000 {
            rig.now += 10;
            rig.dispatcher.catch_up(rig.now);
            rig.dispatcher.note_challenge(Anonymous, ChallengeStep::Cookie, ChallengeEvent::Sent);
            if comes_back {
                rig.dispatcher.note_challenge(Anonymous, ChallengeStep::Cookie, ChallengeEvent::Passed);
            }
        }
        assert_eq!(rig.dispatcher.is_overloaded(rig.now), lasts);
    }
    assert_eq!(rig.dispatcher.demand_status(rig.now).overloads, 1);
}
