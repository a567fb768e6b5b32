//! Seeded runs of arrivals, departures, failures and changes of members, checked after every step.

use std::sync::Arc;

use fastrand::Rng;

use super::{CREW, OriginServer, Priority, RequestEvent, Rig, SlotRequest, Ticket};
use crate::dispatch::Choice;

const SLOTS: [(&str, &str); 4] = [("app-1", "a"), ("app-2", "b"), ("app-3", "c"), ("app-1", "d")];
const TIMEOUT: u64 = 5000;

struct Model {
    rig: Rig,
    random: Rng,
    cap: usize,
    queue_size: usize,
    leases: Vec<Arc<OriginServer>>,
    /// With the time of its arrival.
    waiters: Vec<(Ticket, Priority, u64)>,
}

impl Model {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (cap, queue_size) = (random.usize(1..4), random.usize(0..40));
        let balance = random.choice(["least_busy", "round_robin", "traffic", "client_ip"]).unwrap();
        let lines = format!(
            "max_active = {cap}\nqueue = {{ size = {queue_size}, timeout = '{TIMEOUT}ms' }}\nbalance = '{balance}'\n\
             backups = 'unix:z'\neject = {{ after = 2, for = '1s' }}\nslow_start = '1s'"
        );
        let rig = if random.bool() { Rig::of("abc", &lines) } else { Rig::new(&format!("{CREW}\n{lines}")) };
        Self { rig, random, cap, queue_size, leases: Vec::new(), waiters: Vec::new() }
    }

    fn step(&mut self) {
        let now = self.rig.now;
        match self.random.u8(..100) {
            0..45 => self.arrive(),
            45..75 if !self.leases.is_empty() => self.finish(),
            75..80 if !self.waiters.is_empty() => {
                let (ticket, ..) = self.waiters.swap_remove(self.random.usize(..self.waiters.len()));
                self.rig.dispatcher.leave(ticket, now);
            }
            80..83 => {
                let slots: Vec<_> = SLOTS.into_iter().filter(|_| self.random.bool()).collect();
                self.rig.set_workers(&slots, self.random.bool());
            }
            83..85 => {
                let names = ["app-2", "unix:/a", "unix:/z"].into_iter().filter(|_| self.random.bool());
                self.rig.dispatcher.set_drained(&names.map(String::from).collect::<Vec<_>>(), now);
            }
            _ => self.pass_time(),
        }
    }

    fn arrive(&mut self) {
        let known = self.rig.dispatcher.listed();
        let ask = SlotRequest {
            affinity: self.random.bool().then(|| self.random.u64(..5)),
            has_fallback: self.random.u8(..5) == 0,
            tried: known.iter().map(|server| server.id).filter(|_| self.random.u8(..10) == 0).collect(),
            ..self.rig.ask()
        };
        match self.rig.try_take(&ask) {
            Some(server) => self.leases.push(server),
            None => {
                let class = self.random.choice(Priority::ALL).unwrap();
                self.waiters.push((self.rig.enter_with(ask, class).0, class, self.rig.now));
            }
        }
    }

    fn finish(&mut self) {
        let server = self.leases.swap_remove(self.random.usize(..self.leases.len()));
        let events = [
            RequestEvent::Refused,
            RequestEvent::Failed,
            RequestEvent::Connected,
            RequestEvent::Answered,
            RequestEvent::Answered,
        ];
        self.rig.dispatcher.note(server.id, self.random.choice(events).unwrap(), self.rig.now);
        self.rig.release(&server);
    }

    fn pass_time(&mut self) {
        self.rig.now += self.random.u64(..400);
        let now = self.rig.now;
        self.waiters.retain(|(ticket, class, since)| {
            let outcome = self.rig.dispatcher.look(*ticket, (*class).into(), now);
            assert!(outcome.is_some() || now < since + TIMEOUT, "a request waits past the timeout");
            self.leases.extend(outcome.clone().and_then(Result::ok));
            outcome.is_none()
        });
    }

    fn check(&self) {
        let (dispatcher, now) = (&self.rig.dispatcher, self.rig.now);
        let promised = || dispatcher.settled.values().flatten();
        for member in &dispatcher.members {
            let users =
                self.leases.iter().chain(promised()).filter(|other| other.address == member.server.address);
            let users = users.count();
            assert!(users <= self.cap, "the cap is exceeded");
            assert_eq!(users, member.active as usize, "a slot is lost");
        }
        assert!(dispatcher.queue.len() <= self.queue_size);
        assert_eq!(dispatcher.queue.len() + dispatcher.settled.len(), self.waiters.len(), "a waiter is lost");
        let could_go = |ask: &SlotRequest| {
            ask.tried.is_empty() && matches!(dispatcher.choose(ask, now), Choice::Member(_))
        };
        assert!(
            !dispatcher.queue.in_turn().any(|(_, waiter)| could_go(&waiter.request)),
            "a free slot is not used"
        );
    }
}

#[test]
fn caps_and_limits_hold_and_every_wait_ends() {
    for seed in 0..150 {
        println!("seed {seed}");
        let mut model = Model::new(seed);
        for _ in 0..600 {
            model.step();
            model.check();
        }
        while !model.leases.is_empty() || !model.waiters.is_empty() {
            if model.leases.is_empty() {
                model.pass_time()
            } else {
                model.finish()
            }
            model.check();
        }
        assert!(model.rig.dispatcher.load().values().all(|load| load.active == 0));
    }
}
