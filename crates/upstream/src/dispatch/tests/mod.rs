//! The dispatcher, on a clock that is a number.

mod balancing;
mod health;
mod membership;
mod model;
mod queueing;
mod sharing;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::task::Waker;

use forecourt_config::{PoolPlan, ServerAddress, Source};

use super::{Dispatcher, OriginServer, PoolRefusal, Priority, RequestEvent, SlotRequest, Ticket};

const CREW: &str = "command = ['app', '{port}']";

/// Its servers are unix sockets, and are known by their paths' last part.
struct Rig {
    dispatcher: Dispatcher,
    now: u64,
}

fn plan(lines: &str) -> PoolPlan {
    let text = format!("listen = '127.0.0.1:0'\n[pool.app]\n{lines}\n[[site]]\nhosts = '*'\npool = 'app'");
    Source::new("test", Path::new("/"), &text)
        .plan()
        .unwrap_or_else(|error| panic!("{error}"))
        .pools
        .remove(0)
}

fn short(server: &OriginServer) -> String {
    server.address.rsplit('/').next().unwrap().into()
}

fn workers(slots: &[(&str, &str)]) -> Vec<(String, ServerAddress)> {
    slots.iter().map(|(slot, socket)| ((*slot).into(), format!("unix:/{socket}").parse().unwrap())).collect()
}

impl Rig {
    fn new(lines: &str) -> Self {
        let now = 1_000_000;
        Self { dispatcher: Dispatcher::new(&plan(lines), now), now }
    }

    /// With one server for each letter.
    fn of(letters: &str, lines: &str) -> Self {
        let servers: Vec<_> = letters.chars().map(|letter| format!("unix:{letter}")).collect();
        Self::new(&format!("servers = {servers:?}\n{lines}"))
    }

    fn ask(&self) -> SlotRequest {
        SlotRequest { since: self.now, waits_from: self.now, ..SlotRequest::default() }
    }

    fn sticky(&self, visitor: u64) -> SlotRequest {
        SlotRequest { affinity: Some(visitor), ..self.ask() }
    }

    #[track_caller]
    fn take(&mut self) -> Arc<OriginServer> {
        self.try_take(&self.ask()).expect("no slot is free")
    }

    fn try_take(&mut self, ask: &SlotRequest) -> Option<Arc<OriginServer>> {
        self.dispatcher.take(ask, self.now)
    }

    fn release(&mut self, server: &OriginServer) {
        self.dispatcher.release(server.id, self.now);
    }

    /// A request that ends before the next begins.
    #[track_caller]
    fn visit(&mut self, ask: &SlotRequest) -> String {
        let server = self.try_take(ask).expect("no slot is free");
        self.release(&server);
        short(&server)
    }

    fn sequence(&mut self, count: usize) -> String {
        (0..count).map(|_| self.visit(&self.ask())).collect()
    }

    fn enter(&mut self, class: Priority) -> (Ticket, Priority) {
        self.enter_with(self.ask(), class)
    }

    fn enter_with(&mut self, ask: SlotRequest, class: Priority) -> (Ticket, Priority) {
        (self.dispatcher.enter(ask, class.into(), Waker::noop(), self.now), class)
    }

    fn look(&mut self, (ticket, class): (Ticket, Priority)) -> Option<Result<String, PoolRefusal>> {
        self.dispatcher
            .look(ticket, class.into(), self.now)
            .map(|outcome| outcome.map(|server| short(&server)))
    }

    fn server(&self, name: &str) -> Arc<OriginServer> {
        self.dispatcher.members.iter().find(|member| short(&member.server) == name).unwrap().server.clone()
    }

    fn note(&mut self, name: &str, event: RequestEvent) {
        self.dispatcher.note(self.server(name).id, event, self.now);
    }

    /// The next request's connection fails. Gives its wish for another try.
    fn refuse_next(&mut self) -> SlotRequest {
        let server = self.take();
        self.dispatcher.note(server.id, RequestEvent::Refused, self.now);
        self.release(&server);
        SlotRequest { tried: vec![server.id], ..self.ask() }
    }

    fn set_workers(&mut self, slots: &[(&str, &str)], more_expected: bool) {
        self.dispatcher.set_workers(&workers(slots), more_expected, self.now);
    }

    fn states(&self) -> Vec<String> {
        self.dispatcher.status("app", self.now, 0).servers.into_iter().map(|server| server.state).collect()
    }
}

fn tally(names: impl IntoIterator<Item = String>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    names.into_iter().for_each(|name| *counts.entry(name).or_default() += 1);
    counts
}
