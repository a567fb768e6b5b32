//! A link's end of the channel to its keeper: reading orders, and sending their replies.

use std::io;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::rc::Rc;

use forecourt_control::{Channel, ControlError, Order, OrderCall, OrderReply, OrderResult};
use forecourt_runtime::{Log, event_loop, heartbeat};
use forecourt_wire::Clock;
use serde::Serialize;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use crate::Packager;

/// The reply to an order, at once or after some work.
pub enum LinkReply {
    Now(Value),
    /// Other orders are handled meanwhile.
    Later(Pin<Box<dyn Future<Output = OrderResult>>>),
}

/// What the handlers of orders share.
pub struct LinkProcess {
    pub channel: Channel,
    pub log: Log,
    pub packager: &'static dyn Packager,
    /// Notifying this ends the process.
    pub end: Notify,
}

impl LinkReply {
    /// A reply that is sent at once.
    pub fn now(answer: impl Serialize) -> Self {
        Self::Now(serde_json::json!(answer))
    }

    /// A reply that is sent when `work` has ended.
    pub fn later<T: Serialize>(work: impl Future<Output = Result<T, ControlError>> + 'static) -> Self {
        Self::Later(Box::pin(async { work.await.map(|answer| serde_json::json!(answer)) }))
    }
}

/// Runs the link's event loop, and gives the keeper's orders to `execute` in the order of their coming.
pub fn take_orders(
    packager: &'static dyn Packager,
    mut execute: impl FnMut(&Rc<LinkProcess>, Order) -> Result<LinkReply, ControlError>,
) -> Result<(), ControlError> {
    // The program was run through a descriptor, so `ps` would list it by that number.
    let _ = std::fs::write("/proc/self/comm", "forecourt-link");
    forecourt_control::raise_file_limit();
    let log = Log::new(io::stderr())?;
    let life = async {
        let channel = Channel::new(io::stdin().as_fd().try_clone_to_owned()?).map_err(|_| {
            ControlError::usage("this is how the keeper starts its link\nuse `forecourt run`")
        })?;
        // A service manager may signal every process, but the link must stay until the keeper has stopped the
        // workers.
        let _ignored = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
        let process = Rc::new(LinkProcess { channel, log: log.clone(), packager, end: Notify::new() });
        loop {
            let OrderCall::<Value> { id, order, .. } = tokio::select! {
                call = process.channel.receive() => call?,
                () = process.end.notified() => return Ok(()),
            };
            let order = serde_json::from_value(order).map_err(|error| {
                ControlError::failed(format!("this link is older than its keeper: {error}"))
            });
            let process = process.clone();
            let reply = order.and_then(|order| match order {
                Order::Ping => Ok(LinkReply::now(heartbeat::all())),
                order => execute(&process, order),
            });
            let answer = move |outcome| process.channel.post(&OrderReply { id, outcome }, Vec::new());
            match reply {
                Ok(LinkReply::Now(value)) => answer(Ok(value)),
                Ok(LinkReply::Later(work)) => {
                    drop(tokio::task::spawn_local(async move { answer(work.await) }))
                }
                Err(error) => answer(Err(error)),
            }
        }
    };
    let outcome = event_loop::run(Clock::system(), life);
    log.flush();
    outcome?
}

/// The error for an order that the link cannot take in its present state.
pub fn out_of_turn() -> ControlError {
    ControlError::failed("the link was given an order out of turn")
}

/// Waits for a condition, which is checked 20 times a second.
pub async fn until(has_happened: impl Fn() -> bool) {
    while !has_happened() {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
}
