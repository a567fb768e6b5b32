use super::{CREW, Priority, Rig, short, tally};

fn weighted(weights: &[u32], lines: &str) -> Rig {
    let server = |(at, weight)| format!("{{ address = 'unix:{at}', weight = {weight} }}");
    let servers: Vec<_> = weights.iter().enumerate().map(server).collect();
    Rig::new(&format!("servers = [{}]\n{lines}", servers.join(", ")))
}

fn homes(rig: &mut Rig) -> Vec<String> {
    (0..4000).map(|visitor| rig.visit(&rig.sticky(visitor))).collect()
}

#[test]
fn round_robin_ignores_load_and_least_busy_does_not() {
    for (balance, expected) in [("round_robin", "bcabca"), ("least_busy", "bcbcbc")] {
        let mut rig = Rig::of("abc", &format!("balance = '{balance}'"));
        assert_eq!(short(&rig.take()), "a");
        assert_eq!(rig.sequence(6), expected);
    }
}

#[test]
fn weights_hold_whether_requests_overlap_or_not() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let weights: Vec<_> = (0..random.usize(2..6)).map(|_| random.u32(1..10)).collect();
        let total = weights.iter().sum::<u32>() as usize;
        for (balance, overlaps) in [("round_robin", true), ("least_busy", true), ("least_busy", false)] {
            let mut rig = weighted(&weights, &format!("balance = '{balance}'"));
            let counts =
                tally((0..20 * total).map(|_| if overlaps { short(&rig.take()) } else { rig.sequence(1) }));
            for (count, weight) in counts.values().zip(&weights) {
                assert!(
                    count.abs_diff(20 * *weight as usize) <= 1,
                    "seed {seed}, {balance}: {counts:?} {weights:?}"
                );
            }
        }
    }
}

#[test]
fn traffic_evens_out_bytes_and_not_requests() {
    let mut rig = weighted(&[1, 1, 2], "balance = 'traffic'");
    let mut bytes = [0u64; 3];
    for _ in 0..5000 {
        let server = rig.take();
        let at: usize = short(&server).parse().unwrap();
        bytes[at] += [50_000, 1000, 4000][at];
        rig.dispatcher.note_traffic(server.id, [50_000, 1000, 4000][at], rig.now);
        rig.release(&server);
    }
    assert!(bytes[0].abs_diff(bytes[1]) < 60_000 && bytes[2].abs_diff(2 * bytes[1]) < 60_000, "{bytes:?}");
}

#[test]
fn a_burst_does_not_all_go_to_the_server_with_the_least_traffic() {
    let mut rig = Rig::of("ab", "balance = 'traffic'");
    for (name, count) in [("a", 52), ("b", 50)] {
        (0..count).for_each(|_| rig.dispatcher.note_traffic(rig.server(name).id, 10_000, rig.now));
    }
    let counts = tally((0..100).map(|_| short(&rig.take())));
    assert_eq!((counts["a"], counts["b"]), (49, 51));
}

#[test]
fn a_server_that_was_away_is_not_owed_its_missed_turns() {
    let mut rig = Rig::of("ab", "balance = 'round_robin'");
    rig.dispatcher.set_drained(&["unix:/a".into()], rig.now);
    assert_eq!(rig.sequence(50), "b".repeat(50));
    rig.dispatcher.set_drained(&[], rig.now);
    assert_eq!(rig.sequence(20).matches('a').count(), 11);
}

#[test]
fn slow_start_raises_a_share_from_a_tenth() {
    let mut rig = Rig::of("ab", "slow_start = '10s'");
    assert_eq!(rig.sequence(4), "abab");
    rig.dispatcher.set_drained(&["unix:/a".into()], rig.now);
    rig.dispatcher.set_drained(&[], rig.now);
    for (pause, requests, expected) in [(0, 110, 10), (5000, 150, 50), (5000, 100, 50)] {
        rig.now += pause;
        let count = rig.sequence(requests).matches('a').count();
        assert!(count.abs_diff(expected) <= 2, "{count} of {requests}");
    }
}

#[test]
fn visitors_spread_by_weight_and_every_front_server_agrees() {
    let counts = tally(homes(&mut weighted(&[1, 1, 2], "")));
    assert!(counts["0"].abs_diff(1000) < 100 && counts["2"].abs_diff(2000) < 100, "{counts:?}");
    assert_eq!(homes(&mut Rig::of("abc", "")), homes(&mut Rig::of("cab", "")));
}

#[test]
fn a_new_server_takes_only_its_share_of_visitors_and_moves_no_others() {
    let (before, after) = (homes(&mut Rig::of("abcd", "")), homes(&mut Rig::of("abcde", "")));
    let moved: Vec<_> = before.iter().zip(&after).filter(|(old, new)| old != new).collect();
    assert!(moved.iter().all(|(_, new)| *new == "e"));
    assert!(moved.len().abs_diff(800) < 100, "{}", moved.len());
}

#[test]
fn a_replacement_worker_inherits_the_visitors_of_its_slot() {
    let mut rig = Rig::new(CREW);
    rig.set_workers(&[("app-1", "a"), ("app-2", "b")], false);
    let before = homes(&mut rig).concat();
    rig.set_workers(&[("app-1", "c"), ("app-2", "b")], false);
    assert_eq!(homes(&mut rig).concat(), before.replace('a', "c"));
}

#[test]
fn a_sticky_visitor_waits_briefly_for_its_own_server_and_holds_nobody_up() {
    let mut rig = Rig::of("ab", "max_active = 1");
    let home = rig.try_take(&rig.sticky(7)).unwrap();
    let waiting = rig.enter_with(rig.sticky(7), Priority::LoggedIn);
    assert_ne!(rig.sequence(1), short(&home));
    rig.now += 100;
    assert_eq!(rig.look(waiting), None);
    rig.release(&home);
    assert_eq!(rig.look(waiting), Some(Ok(short(&home))));

    let waiting = rig.enter_with(rig.sticky(7), Priority::LoggedIn);
    rig.now += 250;
    let other = rig.look(waiting).unwrap().unwrap();
    assert_ne!(other, short(&home));
    rig.release(&rig.server(&other));
    // Its server is known to be stuck by now.
    assert_eq!(rig.visit(&rig.sticky(7)), other);
}

#[test]
fn a_sticky_visitor_takes_any_server_before_it_is_refused() {
    for (queue, pause) in [("size = 0", 0), ("timeout = '1s'", 1000)] {
        let lines =
            format!("max_active = 1\nsticky = {{ cookie = 's', wait = '1h' }}\nqueue = {{ {queue} }}");
        let mut rig = Rig::of("ab", &lines);
        rig.try_take(&rig.sticky(7)).unwrap();
        let waiting = rig.enter_with(rig.sticky(7), Priority::LoggedIn);
        rig.now += pause;
        assert!(matches!(rig.look(waiting), Some(Ok(_))), "{queue}");
    }
}
