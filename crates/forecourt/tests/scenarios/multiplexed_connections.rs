//! The life of an HTTP/2 or HTTP/3 connection: its limits, cancelled streams, and its end.

use forecourt_wire::http1::Framing;

use crate::harness::{Ask, Protocol, Scenario, Session, Setup, answer, ask, get, noise, ok, wait_until};
use crate::multiplexed_bodies::over_both;

/// It is answered at once, and without the origin.
fn probe() -> Ask {
    get("/probe").only_if_cached()
}

fn wait_for_goaway(session: &Session) {
    wait_until("the client is told to go away", || session.try_send(probe()).is_err());
}

#[test]
fn a_slow_request_holds_up_no_other_on_its_connection() {
    over_both(Setup::default(), |site| {
        let (session, body) = (site.session(), noise(1, 3 << 20));
        site.fetch("/large", ok(&body));
        let (slow, exchange) = (session.send("/slow"), site.origin.next());
        let mut unread = session.send("/large");
        unread.read(1);
        session.send("/large").reply().assert_hit().assert_body(&body);
        exchange.reply(ok("late"));
        slow.reply().assert_body("late");
        unread.reply().assert_body(&body);
    });
}

#[test]
fn past_128_streams_a_request_waits_its_turn() {
    over_both(Setup::default(), |site| {
        let session = site.session();
        let first: Vec<_> = (0..128).map(|_| session.send("/")).collect();
        let exchange = site.origin.next();
        site.wait_for_waiters(127);
        std::thread::scope(|scope| {
            let last = scope.spawn(|| session.send("/").reply());
            site.get(probe()).assert_status(504);
            assert_eq!(site.report().cache.waiting, 127);
            exchange.reply(ok("page"));
            for pending in first {
                pending.reply().assert_body("page");
            }
            last.join().unwrap().assert_hit();
        });
    });
}

#[test]
fn cancelling_the_request_that_began_a_fetch_does_not_end_it_for_others() {
    over_both(Setup::default(), |site| {
        let session = site.session();
        let (first, exchange) = (session.send("/"), site.origin.next());
        let second = session.send("/");
        site.wait_for_waiters(1);
        drop(first);
        session.send(probe()).reply().assert_status(504);
        exchange.reply(ok("page"));
        second.reply().assert_body("page");
        session.send("/").reply().assert_hit();
    });
}

#[test]
fn cancelling_is_no_way_to_have_ever_more_requests_under_way() {
    let site = Scenario::over(Protocol::Http2, Setup::default());
    let (other, exchange) = (site.send("/"), site.origin.next());
    let session = site.session();
    for count in 1..=256 {
        let _cancelled = session.send("/");
        site.wait_for_waiters(count);
    }
    let _one_too_many = session.send("/");
    let cause = session.wait_until_closed();
    assert!(cause.contains("ENHANCE_YOUR_CALM"), "{cause}");
    site.wait_for_log("cancels too many requests");
    exchange.reply(ok("page"));
    other.reply().assert_body("page");
}

#[test]
fn a_thousand_cancellations_in_ten_seconds_close_the_connection() {
    over_both(Setup::pool("timeout = '1h'"), |site| {
        let (mut other, mut exchange) = (site.send("/"), site.origin.next());
        exchange.begin(ok(""), Framing::Length(4));
        other.read(0);
        let session = site.session();
        let cancel = |_: &u32| session.try_send("/").is_ok_and(|mut pending| pending.next_head().is_ok());
        assert_eq!((0..600).take_while(cancel).count(), 600);
        site.advance(10);
        let count = (0..1200).take_while(cancel).count();
        assert!((990..1100).contains(&count), "{count}");
        site.wait_for_log("cancels too many requests");
        exchange.write("page");
        other.reply().assert_body("page");
    });
}

#[test]
fn cancelling_a_quiet_event_stream_lets_its_origin_go_while_the_connection_stays() {
    over_both(Setup::default(), |site| {
        let session = site.session();
        let (mut pending, mut exchange) = (session.send("/events"), site.origin.next());
        exchange.begin(answer(200, "").header("Content-Type", "text/event-stream"), Framing::Chunked);
        pending.read(0);
        drop(pending);
        exchange.link.assert_closed();
        session.send(probe()).reply().assert_status(504);
    });
}

#[test]
fn an_idle_connection_is_closed_in_good_order_but_one_with_a_request_is_not() {
    over_both(Setup::pool("timeout = '1000h'"), |site| {
        let (idle, busy) = (site.session(), site.session());
        idle.send(probe()).reply();
        let (pending, exchange) = (busy.send("/"), site.origin.next());
        let cause = site.while_time_passes(|| idle.wait_until_closed());
        assert!(cause == "Ok(())" || cause.contains("H3_NO_ERROR"), "{cause}");
        busy.send(probe()).reply().assert_status(504);
        exchange.reply(ok("late"));
        pending.reply().assert_body("late");
    });
}

#[test]
fn a_stop_turns_new_requests_away_and_finishes_open_ones() {
    over_both(Setup::default(), |site| {
        let (idle, busy, body) = (site.session(), site.session(), noise(1, 2 << 20));
        idle.send(probe()).reply();
        let (pending, exchange) = (busy.send(ask("POST", "/")), site.origin.next());
        site.server().begin_stop();
        wait_for_goaway(&busy);
        idle.wait_until_closed();
        assert!(!site.server().has_stopped());
        std::thread::scope(|scope| {
            scope.spawn(|| exchange.reply(answer(200, &body)));
            pending.reply().assert_body(&body);
        });
        busy.wait_until_closed();
        wait_until("the server stops", || site.server().has_stopped());
    });
}

#[test]
fn a_closed_connection_gives_its_memory_back() {
    over_both(Setup::default(), |site| {
        let used = || site.server().shared().budget.used();
        let (before, session) = (used(), site.session());
        session.send(probe()).reply();
        assert!(used() > before + (30 << 10));
        drop(session);
        wait_until("nothing is held", || site.report().connections == 0 && used() == before);
    });
}
