//! `forecourt server`, the main loop of the server process. It carries out the keeper's orders, and runs the API's
//! listeners. Visitors are served by other threads.

use std::io;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::rc::Rc;
use std::time::{Duration, Instant};

use forecourt_command::Failure;
use forecourt_control::{
    Channel, ControlError, Listeners, Order, OrderCall, OrderReply, Outline, Preparation, Roster, Sockets,
};
use forecourt_keeper::UnixUser;
use forecourt_runtime::{Log, event_loop, heartbeat};
use forecourt_server::{Pipeline, PreparedServer, Server};
use forecourt_wire::Clock;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_local};

/// The shortest pause between two checks of the broken sites.
const MEND_EVERY: Duration = Duration::from_secs(2);

/// The server process's state, from the keeper's first order to the stop.
struct RunningServer {
    channel: Rc<Channel>,
    log: Log,
    /// The keeper's user ID.
    owner: u32,
    prepared: Option<(PreparedServer, UnixListener, Option<TcpListener>)>,
    running: Option<Serving>,
}

/// A server that is serving, and the tasks of its API listeners.
struct Serving {
    server: Server,
    pipeline: Rc<Pipeline>,
    control: JoinHandle<()>,
    /// Dropping this sender stops accepting on the control socket, which leaves the socket to the next server.
    takes_calls: Option<oneshot::Sender<()>>,
    web: Option<JoinHandle<()>>,
    /// Dropping this sender stops accepting on `[admin] listen`. A stop drops it at once, so that `/health` fails.
    takes_web_calls: Option<oneshot::Sender<()>>,
    is_ending: bool,
    /// When the broken sites are checked next, if there are any.
    next_mending: Instant,
}

pub fn run() -> Result<(), Failure> {
    forecourt_keeper::keep_capabilities_from_children();
    // The program was executed through a file descriptor, so `ps` would show that number as its name.
    let _ = std::fs::write("/proc/self/comm", "forecourt");
    let log = Log::new(io::stderr())?;
    let outcome = event_loop::run(Clock::system(), follow_keeper(log.clone()));
    log.flush();
    outcome?
}

async fn follow_keeper(log: Log) -> Result<(), Failure> {
    let channel = Channel::new(io::stdin().as_fd().try_clone_to_owned()?).map_err(|_| {
        Failure::Usage("this is how the keeper starts its server\nuse `forecourt run`".into())
    })?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Ignore SIGHUP, because reloading is the keeper's job, and SIGXFSZ, so that a write past the limit on file sizes
    // returns an error.
    let _ignored = [signal(SignalKind::hangup())?, signal(SignalKind::from_raw(libc::SIGXFSZ))?];
    let owner = rustix::process::geteuid().as_raw();
    let mut process = RunningServer { channel: Rc::new(channel), log, owner, prepared: None, running: None };
    while !process.running.as_ref().is_some_and(|running| running.server.has_stopped()) {
        let is_ending = process.running.as_ref().is_some_and(|running| running.is_ending);
        tokio::select! {
            call = process.channel.receive() => process.answer(call?),
            _ = terminate.recv() => process.stop()?,
            _ = interrupt.recv() => process.stop()?,
            // Wake up regularly, to notice also when all event loops have died of a panic.
            () = tokio::time::sleep(Duration::from_millis(if is_ending { 10 } else { 1000 })) => {}
        }
        process.running.iter_mut().for_each(Serving::mend_sites_if_due);
    }
    if let Some(Serving { control, takes_calls, web, takes_web_calls, server, .. }) = process.running {
        drop((takes_calls, takes_web_calls));
        for calls in web.into_iter().chain([control]) {
            let _ = calls.await;
        }
        drop(server);
    }
    Ok(())
}

/// Returns freed memory to the system twice: first what reading the file took, and a second later the old plan, which
/// the event loops have released by then.
async fn give_back_memory() {
    forecourt_server::give_back_memory();
    tokio::time::sleep(Duration::from_secs(1)).await;
    forecourt_server::give_back_memory();
}

/// Answers calls on the control socket until the sender is dropped.
fn take_calls(
    listener: tokio::net::UnixListener,
    pipeline: &Rc<Pipeline>,
    owner: u32,
) -> (JoinHandle<()>, oneshot::Sender<()>) {
    let (sender, end) = oneshot::channel();
    let calls = forecourt_admin::serve(listener, pipeline.clone(), owner, async { drop(end.await) });
    (spawn_local(calls), sender)
}

impl Serving {
    fn mend_sites_if_due(&mut self) {
        let (began, sites) = (Instant::now(), &self.server.shared().plan.sites);
        if !self.is_ending && began >= self.next_mending && sites.iter().any(|site| site.fault.is_some()) {
            self.server.mend_sites();
            self.pipeline.catch_up();
            // This checks the whole configuration, so a large one is checked less often.
            self.next_mending = Instant::now() + MEND_EVERY.max(began.elapsed() * 100);
        }
    }
}

impl RunningServer {
    fn answer(&mut self, OrderCall { id, order, level }: OrderCall<Value>) {
        let channel = self.channel.clone();
        let reply = move |outcome| channel.post(&OrderReply { id, outcome }, Vec::new());
        match (serde_json::from_value(order), &mut self.running) {
            (Ok(Order::Warm { pool, address }), Some(Serving { pipeline, .. })) => {
                pipeline.catch_up();
                let pipeline = pipeline.clone();
                spawn_local(async move {
                    let warmed = forecourt_server::warm_worker(&pipeline, &pool, address).await;
                    reply(warmed.map(|()| Value::Null).map_err(ControlError::failed));
                });
            }
            (Ok(order), _) => {
                let reads_file = matches!(order, Order::Outline(_) | Order::Prepare(_) | Order::Reload(_));
                reply(self.carry_out(order, level));
                if reads_file {
                    spawn_local(give_back_memory());
                }
            }
            (Err(error), _) => {
                reply(Err(ControlError::failed(format!("this server is older than its keeper: {error}"))))
            }
        }
    }

    fn carry_out(&mut self, order: Order, keeper_level: u32) -> Result<Value, ControlError> {
        match (order, &mut self.running) {
            (Order::Outline(source), _) => {
                let outline = Outline::of(&source.plan()?);
                outline.check_level(keeper_level)?;
                return serde_json::to_value(outline).map_err(ControlError::failed);
            }
            (Order::Prepare(preparation), None) => self.prepare(preparation)?,
            (Order::Serve(roster), None) => self.serve(roster)?,
            (Order::Reload(source), Some(running)) => {
                running.server.reload(source.plan()?)?;
                running.pipeline.catch_up();
            }
            (Order::Roster(roster), Some(running)) => running.server.set_roster(roster),
            (Order::Ping, _) => return Ok(json!(heartbeat::all())),
            (Order::BrokenSites, Some(running)) => {
                return Ok(json!(running.server.shared().plan.broken_sites()));
            }
            (Order::Load, Some(running)) => return Ok(json!(running.server.load())),
            (Order::ReclaimState, Some(running)) => {
                let listener = self.channel.take_descriptors().pop();
                let listener = listener.ok_or_else(|| ControlError::failed("the keeper sent no socket"))?;
                running.server.reclaim_state()?;
                let listener = tokio::net::UnixListener::from_std(listener.into())?;
                let (control, takes_calls) = take_calls(listener, &running.pipeline, self.owner);
                (running.control, running.takes_calls) = (control, Some(takes_calls));
            }
            (Order::Retire, Some(running)) => {
                (running.takes_calls, running.takes_web_calls, running.is_ending) = (None, None, true);
                running.server.retire();
            }
            (Order::Stop, _) => self.stop()?,
            _ => return Err(ControlError::failed("the server was given an order out of turn")),
        }
        Ok(Value::Null)
    }

    /// Switches to the configured user and takes over the keeper's sockets. The file is checked again as that user.
    fn prepare(&mut self, Preparation { source, lineage }: Preparation) -> Result<(), ControlError> {
        let mut plan = source.plan()?;
        if let Some(user) = UnixUser::other(plan.user.as_deref())? {
            user.assume()?;
            plan = source.plan()?;
        }
        let mut descriptors = self.channel.take_descriptors();
        let last_two = descriptors.pop().zip(descriptors.pop());
        let (control, relay) = last_two.ok_or_else(|| ControlError::failed("the keeper sent no sockets"))?;
        let mut sockets = Sockets::from_descriptors(&Listeners::of(&plan), descriptors);
        let admin = sockets.admin.take();
        let succession = (lineage, Some(relay.into()));
        let prepared = PreparedServer::new(plan, sockets, succession, Clock::system(), self.log.clone())?;
        self.prepared = Some((prepared, control.into(), admin));
        Ok(())
    }

    fn serve(&mut self, roster: Roster) -> Result<(), ControlError> {
        let (prepared, listener, admin) =
            self.prepared.take().ok_or_else(|| ControlError::failed("the server is not prepared"))?;
        let admin = admin.map(tokio::net::TcpListener::from_std).transpose()?;
        let (listener, server) = (tokio::net::UnixListener::from_std(listener)?, prepared.serve(roster)?);
        let pipeline = Pipeline::new(server.plan_updates());
        let (control, takes_calls) = take_calls(listener, &pipeline, self.owner);
        let (takes_web_calls, end) = oneshot::channel();
        let web = admin.map(|listener| {
            spawn_local(forecourt_admin::serve_web(listener, pipeline.clone(), async { drop(end.await) }))
        });
        let (takes_calls, takes_web_calls) = (Some(takes_calls), Some(takes_web_calls));
        let (is_ending, next_mending) = (false, Instant::now() + MEND_EVERY);
        self.running = Some(Serving {
            server,
            pipeline,
            control,
            takes_calls,
            web,
            takes_web_calls,
            is_ending,
            next_mending,
        });
        Ok(())
    }

    fn stop(&mut self) -> Result<(), ControlError> {
        let running =
            self.running.as_mut().ok_or_else(|| ControlError::failed("stopped before it had started"))?;
        (running.takes_web_calls, running.is_ending) = (None, true);
        running.server.begin_stop();
        Ok(())
    }
}
