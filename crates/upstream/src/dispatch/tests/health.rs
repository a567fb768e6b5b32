use super::Priority::Anonymous;
use super::{CREW, PoolRefusal, RequestEvent, Rig, SlotRequest, short};

const NOBODY: Option<Result<String, PoolRefusal>> = Some(Err(PoolRefusal::NoServer));

/// `+` passes and `-` fails. Gives the state after each.
fn probe(rig: &mut Rig, name: &str, results: &str) -> String {
    let one = |result| {
        let outcome = if result == '+' { Ok(()) } else { Err("ill".into()) };
        rig.dispatcher.note_probe(rig.server(name).id, outcome, (2, 3), rig.now);
        if rig.states().contains(&"down".into()) { 'd' } else { 'u' }
    };
    results.chars().map(one).collect()
}

#[test]
fn it_takes_fall_failures_in_a_row_to_go_down_and_rise_passes_to_come_up() {
    assert_eq!(probe(&mut Rig::of("a", ""), "a", "+--+---+-++"), "uuuuuuddddu");
    assert_eq!(probe(&mut Rig::of("a", ""), "a", "-++-"), "dduu");
}

#[test]
fn backups_serve_only_while_every_other_server_is_down() {
    let mut rig = Rig::of("ab", "backups = 'unix:z'\nmax_active = 1");
    let (first, _second, waiting) = (rig.take(), rig.take(), rig.enter(Anonymous));
    probe(&mut rig, "a", "-");
    rig.release(&first);
    assert_eq!(rig.look(waiting), None);
    probe(&mut rig, "b", "-");
    assert_eq!(rig.look(waiting), Some(Ok("z".into())));
    rig.release(&rig.server("z"));
    probe(&mut rig, "a", "++");
    assert_eq!(rig.sequence(3), "aaa");
}

#[test]
fn waiters_are_refused_when_the_last_server_goes_down() {
    let mut rig = Rig::of("a", "max_active = 1");
    let (_busy, waiting) = (rig.take(), rig.enter(Anonymous));
    probe(&mut rig, "a", "-");
    assert_eq!(rig.dispatcher.woken.len(), 1);
    assert_eq!(rig.look(waiting), NOBODY);
}

#[test]
fn failures_in_a_row_eject_for_a_while_but_never_the_last_server() {
    let mut rig = Rig::of("ab", "eject = { after = 2, for = '10s' }");
    [RequestEvent::Failed, RequestEvent::Answered, RequestEvent::Failed]
        .into_iter()
        .for_each(|event| rig.note("a", event));
    assert_eq!(rig.states(), ["up", "up"]);
    rig.note("a", RequestEvent::Failed);
    (0..5).for_each(|_| rig.note("b", RequestEvent::Failed));
    assert_eq!(rig.states(), ["ejected", "up"]);
    assert_eq!(rig.sequence(3), "bbb");
    rig.now += 10_000;
    assert!(rig.sequence(2).contains('a'));
}

#[test]
fn an_ejected_server_is_better_than_none() {
    let mut rig = Rig::of("ab", "eject = { after = 1 }");
    rig.note("a", RequestEvent::Failed);
    probe(&mut rig, "b", "-");
    assert_eq!(rig.sequence(1), "a");
}

#[test]
fn a_server_that_refused_is_tried_by_one_request_at_a_time() {
    let mut rig = Rig::of("ab", "balance = 'round_robin'");
    rig.refuse_next();
    assert_eq!(rig.sequence(3), "bbb");
    rig.now += 2000;
    assert_eq!(rig.sequence(4), "abbb");
    rig.note("a", RequestEvent::Connected);
    assert_eq!(rig.states(), ["up", "up"]);
    assert!(rig.sequence(2).contains('a'));
}

#[test]
fn outside_servers_that_all_refuse_are_still_tried_but_each_only_once() {
    let mut rig = Rig::of("ab", "");
    let (mut retry, other) = (rig.refuse_next(), rig.refuse_next());
    assert_eq!(rig.visit(&retry), "b");
    retry.tried.extend(other.tried);
    let waiting = rig.enter_with(retry, Anonymous);
    assert_eq!(rig.look(waiting), NOBODY);
    assert_eq!(rig.sequence(2).len(), 2);
}

#[test]
fn a_backup_does_not_take_over_a_request_while_its_server_is_up() {
    let mut rig = Rig::of("a", "backups = 'unix:z'");
    let after_hang_up =
        rig.enter_with(SlotRequest { tried: vec![rig.server("a").id], ..rig.ask() }, Anonymous);
    assert_eq!(rig.look(after_hang_up), NOBODY);
    let after_refusal = rig.refuse_next();
    rig.now += 5000;
    assert_eq!(rig.visit(&after_refusal), "z");
}

#[test]
fn requests_wait_for_a_crew_only_while_workers_are_expected() {
    let mut rig = Rig::new(CREW);
    let waiting = rig.enter(Anonymous);
    let with_stale_copy = rig.enter_with(SlotRequest { has_fallback: true, ..rig.ask() }, Anonymous);
    assert_eq!((rig.look(waiting), rig.look(with_stale_copy)), (None, NOBODY));
    rig.set_workers(&[("app-1", "a")], false);
    assert_eq!(rig.look(waiting), Some(Ok("a".into())));

    rig.set_workers(&[], true);
    let waiting = rig.enter(Anonymous);
    assert_eq!(rig.look(waiting), None);
    rig.set_workers(&[], false);
    assert_eq!(rig.look(waiting), NOBODY);
}

#[test]
fn the_keeper_has_two_seconds_to_say_that_a_worker_has_died() {
    let mut rig = Rig::new(CREW);
    rig.set_workers(&[("app-1", "a")], false);
    let retry = rig.refuse_next();
    let waiting = rig.enter_with(retry.clone(), Anonymous);
    assert_eq!(rig.look(waiting), None);
    rig.now += 2000;
    assert_eq!(rig.look(waiting), Some(Ok("a".into())));
    rig.note("a", RequestEvent::Refused);
    let waiting = rig.enter_with(retry, Anonymous);
    assert_eq!(rig.look(waiting), NOBODY);
}

#[test]
fn a_retry_prefers_another_worker_but_takes_the_same_if_it_is_the_only_one() {
    let mut rig = Rig::new(CREW);
    rig.set_workers(&[("app-1", "a"), ("app-2", "b")], false);
    let retry = SlotRequest { tried: vec![rig.server("a").id], ..rig.ask() };
    assert_eq!([(); 2].map(|()| short(&rig.try_take(&retry).unwrap())), ["b", "b"]);
    rig.set_workers(&[("app-1", "a")], false);
    assert_eq!(rig.visit(&retry), "a");
}
