//! One server process, as the keeper talks to it. A link to other machines takes the same orders, so it is run in the
//! same way.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use forecourt_config::Span;
use forecourt_control::{Channel, ControlError, LinkOrder, Load, Order, OrderCall, OrderReply, OrderResult};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::watchdog;
use crate::Result;
use crate::keeper::Keeper;
use crate::process::{Child, ChildOutput};

/// The longest wait for the reply to any order but warming and rolling. Opening or flushing a large cache takes
/// seconds at most.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The orders that await a reply, by the call's ID.
type OpenCalls = RefCell<HashMap<u64, OpenCall>>;

struct OpenCall {
    answer: oneshot::Sender<OrderResult>,
    occupies_main_thread: bool,
}

/// A server or a link, with the channel to it. Dropping this kills the process.
pub struct ServerProcess {
    pub child: Child,
    /// What the log calls the process, as in "the server".
    pub name: &'static str,
    /// For a retired server, the requests that it had open at each address when it was last asked.
    pub held: RefCell<BTreeMap<String, u32>>,
    channel: Rc<Channel>,
    open_calls: Rc<OpenCalls>,
    last_id: Cell<u64>,
    is_told_to_stop: Cell<bool>,
    has_hung: Cell<bool>,
    trouble: RefCell<Option<String>>,
}

/// A program file that is known to start. It is held open, so that a crash brings back this program and not whatever
/// has been installed since.
pub struct Executable(File);

impl Executable {
    /// The program that the keeper itself runs.
    pub fn ours() -> io::Result<Self> {
        File::open("/proc/self/exe").map(Self)
    }

    /// A path that the keeper's children can run.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }
}

impl ServerProcess {
    /// Starts `program` as a server, or on a worker node as the link.
    pub fn spawn(keeper: &Keeper, program: &Path) -> Result<Rc<Self>> {
        Self::spawn_as(keeper, program, if keeper.is_worker_node { "node-link" } else { "server" })
    }

    /// Starts `program` with the subcommand `role`, and starts its watchdog.
    pub fn spawn_as(keeper: &Keeper, program: &Path, role: &str) -> Result<Rc<Self>> {
        let spawn = || {
            let (ours, theirs) = UnixStream::pair()?;
            let mut command = Command::new(program);
            command.arg(role).stdin(OwnedFd::from(theirs));
            let child = Child::spawn(command, ChildOutput::to(&keeper.sink, None)?, &keeper.reaper)?;
            Ok::<_, io::Error>((child, Rc::new(Channel::new(ours.into())?)))
        };
        let (child, channel) = spawn()
            .map_err(|error| ControlError::failed(format!("cannot run {}: {error}", program.display())))?;
        let process = Rc::new(Self {
            child,
            name: if role == "server" { "the server" } else { "the link to the other machines" },
            held: RefCell::default(),
            channel,
            open_calls: Rc::default(),
            last_id: 0.into(),
            is_told_to_stop: false.into(),
            has_hung: false.into(),
            trouble: RefCell::default(),
        });
        tokio::task::spawn_local(take_answers(process.channel.clone(), process.open_calls.clone()));
        tokio::task::spawn_local(watchdog::watch(Rc::downgrade(&process), keeper.log.clone()));
        Ok(process)
    }

    /// The program that the process really runs, which differs from `named` if that was a script.
    pub fn program(&self, named: &Path) -> io::Result<Executable> {
        File::open(format!("/proc/{}/exe", self.child.id())).or_else(|_| File::open(named)).map(Executable)
    }

    /// Sends an order whose reply does not matter.
    pub fn tell(&self, order: Order) {
        if matches!(order, Order::Stop) {
            self.is_told_to_stop.set(true);
        }
        self.channel.post(&OrderCall { id: 0, order, level: OrderCall::LEVEL }, Vec::new());
    }

    /// Sends an order and waits for its reply.
    pub async fn ask<T: DeserializeOwned>(&self, order: Order) -> Result<T> {
        self.ask_with(order, Vec::new()).await
    }

    /// Sends an order with descriptors, and waits for its reply. If none comes, the error has the process's last
    /// output.
    pub async fn ask_with<T: DeserializeOwned>(&self, order: Order, descriptors: Vec<OwnedFd>) -> Result<T> {
        let is_long = matches!(order, Order::Warm { .. } | Order::Link(LinkOrder::Roll));
        let max_wait = if is_long { Duration::MAX } else { TIMEOUT };
        let answer = self.post(order, descriptors);
        let id = self.last_id.get();
        let cause = tokio::select! {
            biased;
            Ok(outcome) = answer => {
                return serde_json::from_value(outcome?)
                    .map_err(|error| ControlError::failed(format!("the server cannot be understood: {error}")));
            }
            exit = self.ended() => exit,
            () = tokio::time::sleep(max_wait) => format!("did not answer within {}", Span(max_wait)),
        };
        self.open_calls.borrow_mut().remove(&id);
        Err(ControlError::failed(self.child.with_last_output(format_args!("the server {cause}")).await))
    }

    /// Asks for the load of each origin, by address. The result is empty if the process has ended.
    pub async fn load(&self) -> BTreeMap<String, Load> {
        self.ask(Order::Load).await.unwrap_or_default()
    }

    /// Waits for the process to end, and says how it did, as in "exited with status 1".
    pub async fn ended(&self) -> String {
        let exit = self.child.ended().await;
        if self.has_hung.get() { "was killed because it hung".into() } else { exit.to_string() }
    }

    /// Why a command should not wait for this process, if it should not.
    pub fn trouble(&self) -> Option<String> {
        self.trouble.borrow().clone()
    }

    /// Records the watchdog's finding, for [`ServerProcess::trouble`].
    pub(super) fn set_trouble(&self, trouble: Option<String>) {
        self.trouble.replace(trouble);
    }

    /// Kills the process, and remembers that it hung.
    pub(super) fn kill_as_hung(&self) {
        self.has_hung.set(true);
        self.child.kill();
    }

    /// Whether the process's main thread has a good reason not to answer. A server that stops writes its cache to
    /// disk on that thread.
    pub(super) fn is_occupied(&self) -> bool {
        self.is_told_to_stop.get() || self.open_calls.borrow().values().any(|call| call.occupies_main_thread)
    }

    /// Sends an order, without a limit on how long its answer may take.
    pub(super) fn post(&self, order: Order, descriptors: Vec<OwnedFd>) -> oneshot::Receiver<OrderResult> {
        let (answer, receiver) = oneshot::channel();
        let id = self.last_id.get() + 1;
        self.last_id.set(id);
        let call = OpenCall { answer, occupies_main_thread: order.occupies_main_thread() };
        self.open_calls.borrow_mut().insert(id, call);
        self.channel.post(&OrderCall { id, order, level: OrderCall::LEVEL }, descriptors);
        receiver
    }
}

async fn take_answers(channel: Rc<Channel>, open_calls: Rc<OpenCalls>) {
    while let Ok(OrderReply { id, outcome }) = channel.receive().await {
        open_calls.borrow_mut().remove(&id).map(|call| call.answer.send(outcome));
    }
}
