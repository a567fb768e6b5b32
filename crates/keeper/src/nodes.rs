//! Running a front's link to the other machines. The link is a process of its own, so that the keeper reads nothing
//! from the network, and so that an upgrade of the server breaks no worker's connection to its database.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use forecourt_control::{Assignment, ControlError, LinkOrder, Order, Roster, WorkerNews, Workers};
use serde_json::Value;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use crate::backoff::RestartDelay;
use crate::change::OnStep;
use crate::keeper::Keeper;
use crate::server::ServerProcess;
use crate::{Result, UnixUser};

/// The directory in `state_dir` that holds the cluster's authority, or a further front's key.
pub const NODES_FOLDER: &str = "nodes";

/// A front's link process, and the workers of other machines that it has reported.
#[derive(Default)]
pub struct LinkState {
    link: RefCell<Option<Rc<ServerProcess>>>,
    /// The last assignment that worked, for restarting a link that has crashed.
    assignment: RefCell<Option<Assignment>>,
    workers: RefCell<BTreeMap<String, Workers>>,
    /// The delay outlasts each link process, so that a link which keeps crashing is not restarted without pause.
    backoff: RefCell<RestartDelay>,
}

impl LinkState {
    /// The link process, if one runs.
    pub fn link(&self) -> Option<Rc<ServerProcess>> {
        self.link.borrow().clone()
    }

    /// The directory in which the running link has its sockets.
    pub fn socket_dir(&self) -> Option<PathBuf> {
        self.link()?;
        Some(self.assignment.borrow().as_ref()?.socket_dir.clone())
    }

    /// Adds the workers of other machines to a roster.
    pub fn add_to(&self, roster: &mut Roster) {
        for (pool, theirs) in self.workers.borrow().clone() {
            let all = roster.workers.entry(pool).or_default();
            all.ready.extend(theirs.ready);
            all.more_expected |= theirs.more_expected;
        }
    }

    fn is(&self, link: &Rc<ServerProcess>) -> bool {
        self.link().is_some_and(|own| Rc::ptr_eq(&own, link))
    }
}

impl Keeper {
    /// Starts, changes or stops the link as the configuration says. Then it brings the nodes to the current release,
    /// one by one.
    pub async fn follow_nodes(self: &Rc<Self>, tell: OnStep<'_>) -> Result<()> {
        let Some(assignment) = self.assignment()? else {
            self.stop_link().await;
            return Ok(());
        };
        let link = self.assign(assignment).await?;
        while let Some(step) = link.ask(Order::Link(LinkOrder::Roll)).await? {
            tell(step);
        }
        Ok(())
    }

    /// Stops the link, after other fronts have finished their requests to this machine's workers.
    pub async fn stop_link(&self) {
        self.nodes.assignment.take();
        let Some(link) = self.nodes.link.take() else { return };
        self.forget_nodes();
        link.tell(Order::Stop);
        let _ = timeout(self.setup().outline.stop_timeout, link.child.ended()).await;
        link.child.kill();
        link.child.flush_output().await;
    }

    /// Passes an operator's command on to the link, and returns its reply.
    pub async fn ask_link(&self, question: Value) -> Result<Value> {
        let why = "this is not a cluster's first machine\nthere, the file has [nodes] with `listen`";
        let link = self.nodes.link().ok_or_else(|| ControlError::usage(why))?;
        link.ask(Order::Link(LinkOrder::Operator(question))).await
    }

    /// Asks the link for the state of the cluster's machines. On a worker node, the link runs in the server's place.
    pub async fn nodes_status(&self) -> Option<Value> {
        let link = if self.is_worker_node { self.servers.current() } else { self.nodes.link() }?;
        timeout(Duration::from_secs(10), link.ask(Order::Link(LinkOrder::Status))).await.ok()?.ok()
    }

    /// Makes the link's directories and returns its settings. `None` if the configuration has no `[nodes]`.
    pub fn assignment(&self) -> Result<Option<Assignment>> {
        let outline = &self.setup().outline;
        let Some(plan) = outline.nodes.clone() else { return Ok(None) };
        let user = UnixUser::of_server(outline)?;
        self.dir.grant_link(user.as_ref())?;
        let groups = self.groups();
        Ok(Some(Assignment {
            secrets: self.secrets_for_nodes(&plan)?,
            plan,
            releases: groups.iter().map(|group| (group.name.clone(), group.spawner().release)).collect(),
            state_dir: self.dir.path().into(),
            socket_dir: self.dir.socket_dir("nodes.link", user.as_ref(), user.as_ref())?,
            user: user.map(|user| user.name),
        }))
    }

    fn secrets_for_nodes(&self, plan: &Value) -> Result<BTreeMap<String, BTreeMap<String, String>>> {
        let pools = plan["pools"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let mut all = BTreeMap::<_, BTreeMap<_, _>>::new();
        for group in pools.filter_map(|pool| self.group(pool)) {
            for (name, value) in group.spawner().secrets.clone() {
                let why = format!("{name} in the `env_file` of {} must be UTF-8 to go to nodes", group.name);
                let value = value.into_string().map_err(|_| ControlError::usage(why))?;
                all.entry(group.name.clone()).or_default().insert(name, value);
            }
        }
        Ok(all)
    }

    async fn assign(self: &Rc<Self>, assignment: Assignment) -> Result<Rc<ServerProcess>> {
        let running = self.nodes.link();
        let spawn = || ServerProcess::spawn_as(self, &self.setup().program.path(), "front-link");
        let link = running.clone().map_or_else(spawn, Ok)?;
        link.ask::<()>(Order::Link(LinkOrder::Follow(assignment.clone()))).await?;
        self.nodes.assignment.replace(Some(assignment));
        if running.is_none() {
            self.nodes.link.replace(Some(link.clone()));
            self.publish();
            spawn_local(self.clone().keep_link(link.clone()));
        }
        Ok(link)
    }

    /// Exchanges load for news with the link, and restarts the link if it ends.
    async fn keep_link(self: Rc<Self>, link: Rc<ServerProcess>) {
        let since = Instant::now();
        while let Ok(news) = link.ask(Order::Link(LinkOrder::Exchange(self.servers.load().await))).await
            && self.nodes.is(&link)
        {
            self.take_news(&link, news);
        }
        if !self.nodes.is(&link) {
            return;
        }
        self.nodes.link.take();
        self.forget_nodes();
        link.child.kill();
        let exit = link.ended().await;
        self.log.warn(format_args!("the link to the other machines {exit}; starting it again"));
        let pause_after = |was_up_for| self.nodes.backoff.borrow_mut().pause_after(was_up_for);
        sleep(pause_after(Some(since.elapsed()))).await;
        while let Err(error) = Box::pin(self.restart_link()).await {
            self.warn_lines(&error.message);
            sleep(pause_after(None)).await;
        }
    }

    async fn restart_link(self: &Rc<Self>) -> Result<()> {
        let assignment = self.nodes.assignment.borrow().clone();
        if let Some(assignment) = assignment
            && self.nodes.link().is_none()
        {
            self.assign(assignment).await?;
        }
        Ok(())
    }

    fn take_news(self: &Rc<Self>, link: &Rc<ServerProcess>, WorkerNews { workers, to_warm }: WorkerNews) {
        if self.nodes.workers.replace(workers.clone()) != workers {
            self.publish();
        }
        for (pool, address) in to_warm {
            let (keeper, link) = (self.clone(), link.clone());
            spawn_local(async move {
                let outcome = keeper.warm(pool, address.clone()).await;
                link.tell(Order::Link(LinkOrder::Warmed(address, outcome)));
            });
        }
    }

    /// Takes the workers of other machines out of the roster. Their pools stay in it, or a server would keep their
    /// last workers.
    fn forget_nodes(&self) {
        self.nodes.workers.borrow_mut().values_mut().for_each(|workers| *workers = Workers::default());
        self.publish();
    }
}
