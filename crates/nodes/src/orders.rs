//! A link's end of the channel to its keeper.

use std::io;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::rc::Rc;

use forecourt_keeper::{Answer, Call, Channel, Order, Refusal};
use forecourt_runtime::{Log, event_loop, heartbeat};
use forecourt_wire::Clock;
use serde::Serialize;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

pub type Outcome = Result<Value, Refusal>;

pub enum Reply {
    Now(Value),
    /// Other orders are carried out meanwhile.
    Later(Pin<Box<dyn Future<Output = Outcome>>>),
}

pub struct Process {
    pub channel: Channel,
    pub log: Log,
    /// Ends it.
    pub end: Notify,
}

impl Reply {
    pub fn now(answer: impl Serialize) -> Self {
        Self::Now(serde_json::json!(answer))
    }

    pub fn later<T: Serialize>(work: impl Future<Output = Result<T, Refusal>> + 'static) -> Self {
        Self::Later(Box::pin(async { work.await.map(|answer| serde_json::json!(answer)) }))
    }
}

/// Carries out the keeper's orders, in the order of their coming.
pub fn obey(mut carry_out: impl FnMut(&Rc<Process>, Order) -> Result<Reply, Refusal>) -> Result<(), Refusal> {
    // It has been run through a descriptor, and would be listed by that number.
    let _ = std::fs::write("/proc/self/comm", "forecourt-link");
    forecourt_control::raise_file_limit();
    let log = Log::new(io::stderr())?;
    let life = async {
        let channel = Channel::new(io::stdin().as_fd().try_clone_to_owned()?)
            .map_err(|_| Refusal::usage("this is how the keeper starts its link\nuse `forecourt run`"))?;
        // A service manager may signal every process. The keeper says when the workers are done with us.
        let _ignored = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
        let process = Rc::new(Process { channel, log: log.clone(), end: Notify::new() });
        loop {
            let Call::<Value> { id, order, .. } = tokio::select! {
                call = process.channel.receive() => call?,
                () = process.end.notified() => return Ok(()),
            };
            let order = serde_json::from_value(order)
                .map_err(|error| Refusal::failed(format!("this link is older than its keeper: {error}")));
            let process = process.clone();
            let reply = order.and_then(|order| match order {
                Order::Ping => Ok(Reply::now(heartbeat::all())),
                order => carry_out(&process, order),
            });
            let answer = move |outcome| process.channel.post(&Answer { id, outcome }, Vec::new());
            match reply {
                Ok(Reply::Now(value)) => answer(Ok(value)),
                Ok(Reply::Later(work)) => drop(tokio::task::spawn_local(async move { answer(work.await) })),
                Err(refusal) => answer(Err(refusal)),
            }
        }
    };
    let outcome = event_loop::run(Clock::system(), life);
    log.flush();
    outcome?
}

pub fn out_of_turn() -> Refusal {
    Refusal::failed("the link was given an order out of turn")
}

/// Looks 20 times a second.
pub async fn until(has_happened: impl Fn() -> bool) {
    while !has_happened() {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
}
