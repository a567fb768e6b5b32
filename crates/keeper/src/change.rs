//! Reload, upgrade and restart, one at a time.
//!
//! Whatever is new proves that it starts before anything old is touched. A new server is prepared first, and each
//! changed worker group starts one canary worker. Only then does the server switch, and the other workers are
//! replaced one by one.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use forecourt_config::{Source, Tolerance, WorkerGroup};
use forecourt_control::{ControlError, Order, Outline, Sockets};

use crate::capacity::Capacity;
use crate::group::{OwnedWorker, RunningGroup, Spawner, Worker, keep_recycling};
use crate::keeper::{Keeper, ServerSetup};
use crate::logs::LogSink;
use crate::server::ServerProcess;
use crate::{Result, UnixUser, systemd};

/// Gets a line of text for each step of a change, to show to the operator.
pub type OnStep<'a> = &'a dyn Fn(String);

/// What a new configuration wants of one worker group.
pub struct GroupChange {
    spec: WorkerGroup,
    count: u32,
    group: Rc<RunningGroup>,
    /// Set if the group's workers are to be started differently, or for the first time.
    new_spawner: Option<Rc<Spawner>>,
    /// The first worker from the new spawner, which shows that it works.
    canary: Option<OwnedWorker>,
}

/// Worker groups that a new configuration no longer has. Dropping this drains and stops their workers.
pub struct RemovedGroups(Vec<Rc<RunningGroup>>);

impl Drop for RemovedGroups {
    fn drop(&mut self) {
        self.0.iter().for_each(|group| group.stop_all());
    }
}

impl Keeper {
    /// Reads the configuration file again and applies it. If `file` is given, that file is used from now on.
    pub async fn reload(self: &Rc<Self>, file: Option<PathBuf>, progress: OnStep<'_>) -> Result<()> {
        let reload = async {
            let own = self.file.borrow().clone();
            let own = own.ok_or_else(|| ControlError::usage("this Forecourt runs without a file"))?;
            let file = file.unwrap_or(own);
            let mut source = Source::read(&file)?;
            source.default_user.clone_from(&self.setup().source.default_user);
            self.apply(source, None, progress).await?;
            self.file.replace(Some(file));
            Ok(())
        };
        systemd::notify_reloading();
        let outcome = self.run_change("reload", reload).await;
        systemd::notify("READY=1");
        outcome
    }

    /// Replaces the server by one that runs `program`, with the current configuration.
    pub async fn upgrade(self: &Rc<Self>, program: &Path, progress: OnStep<'_>) -> Result<()> {
        let upgrade = async {
            let source = self.setup().source.clone().tolerating(self.servers.tolerance().await);
            self.apply(source, Some(program), progress).await
        };
        self.run_change("upgrade", upgrade).await
    }

    /// Replaces the workers of a pool one by one. Without a name, it does so for every pool that takes requests.
    pub async fn restart(self: &Rc<Self>, pool: Option<&str>, progress: OnStep<'_>) -> Result<()> {
        let restart = async {
            let mut groups = in_start_order(self.groups(), |group| group.spec());
            groups.retain(|group| pool.map_or(!group.spawner().is_exclusive(), |pool| group.name == pool));
            if groups.is_empty() {
                return Err(self.no_group(pool));
            }
            for group in groups {
                let (_lock, old) = (group.changing.lock().await, group.spawner());
                let spawner = Spawner::new(self, group.spec(), old.server_user.clone(), old.sink.clone())?;
                drop(old);
                group.roll(self, &Rc::new(spawner), progress).await.map_err(start_failed)?;
            }
            self.follow_nodes(progress).await
        };
        self.run_change("restart", restart).await
    }

    /// Replaces one worker. The new worker comes from the same spawner, so one that is forked from a preloader has
    /// the same code.
    pub async fn replace(self: &Rc<Self>, pool: &str, worker: &str, progress: OnStep<'_>) -> Result<()> {
        let replace = async {
            let group = self.group(pool).ok_or_else(|| self.no_group(Some(pool)))?;
            let (_lock, spawner) = (group.changing.lock().await, group.spawner());
            let names: Vec<_> = (1..=group.count()).map(|number| spawner.name_of(number)).collect();
            let number = (1..).zip(&names).find(|(_, name)| *name == worker).map(|(number, _)| number);
            let unknown = || format!("the pool {pool} has no worker `{worker}`\nit has {}", names.join(", "));
            let number = number.ok_or_else(|| ControlError::usage(unknown()))?;
            group.replace(self, &spawner, number).await.map_err(start_failed)?;
            progress(format!("Replaced {worker}."));
            Ok(())
        };
        self.run_change("restart", replace).await
    }

    fn no_group(&self, pool: Option<&str>) -> ControlError {
        let names: Vec<_> = self.groups.borrow().keys().map(|name| format!("`{name}`")).collect();
        ControlError::usage(match pool {
            _ if names.is_empty() => {
                "no pool runs workers of its own\n`forecourt upgrade` replaces the server".into()
            }
            Some(pool) => {
                format!("no pool that runs workers is named `{pool}`\nthere is {}", names.join(", "))
            }
            None => format!("no pool's workers take requests\nname one of {}", names.join(", ")),
        })
    }

    /// Runs a change once no other is running, and logs its outcome.
    async fn run_change(&self, what: &str, work: impl Future<Output = Result<()>>) -> Result<()> {
        let locked = async {
            let _lock = self.changing.lock().await;
            work.await
        };
        let outcome = self.unless_stopping(locked).await;
        let outcome = outcome.unwrap_or_else(|| Err(ControlError::failed("Forecourt is stopping")));
        let outcome = outcome.map_err(|error| error.within(format_args!("the {what} failed")));
        match &outcome {
            Ok(()) => self.log.info(format_args!("the {what} is done")),
            Err(error) => self.warn_lines(&error.message),
        }
        outcome
    }

    /// Applies a configuration. A new server takes over if `program` is given, or if the running server cannot follow
    /// the change.
    async fn apply(
        self: &Rc<Self>,
        source: Source,
        program: Option<&Path>,
        progress: OnStep<'_>,
    ) -> Result<()> {
        let (setup, successor) = self.plan_change(source, program).await?;
        // Also lock the groups that are being removed, or a worker that is being replaced would bring its group back.
        let groups = self.groups();
        if groups.iter().any(|group| group.changing.try_lock().is_err()) {
            progress("Waiting for a worker that is being replaced.".into());
        }
        let _locks = futures_util::future::join_all(groups.iter().map(|group| group.changing.lock())).await;
        let switch = async {
            let mut wanted = self.groups_for(&setup)?;
            if let Some(successor) = &successor {
                self.prepare(successor, &setup, setup.source.tolerance().clone()).await?;
            }
            self.start_canaries(&mut wanted, progress).await?;
            self.switch_to(setup, successor, progress).await.map(|()| wanted)
        };
        let wanted = switch.await.inspect_err(|_| self.restore_groups())?;
        // An earlier reload may have failed half way.
        let is_due = |wanted: &&GroupChange| {
            let is_behind = |worker: &Rc<Worker>| !worker.spawner.is_current(&wanted.spec);
            wanted.new_spawner.is_some()
                || (program.is_none() && wanted.group.serving().iter().any(is_behind))
        };
        let renewed: Vec<_> = wanted.iter().filter(is_due).map(|wanted| wanted.group.clone()).collect();
        let _removed = self.adopt(wanted);
        let half_done =
            |cause| ControlError::failed(format!("the new settings are in effect, but the new {cause}"));
        for group in renewed {
            let is_new = !groups.iter().any(|old| Rc::ptr_eq(old, &group));
            let _lock = if is_new { Some(group.changing.lock().await) } else { None };
            group.roll(self, &group.spawner(), progress).await.map_err(half_done)?;
        }
        self.follow_nodes(progress).await.map_err(|error| error.within("the new settings are in effect here"))
    }

    /// Undoes what starting the canaries has changed.
    fn restore_groups(self: &Rc<Self>) {
        for group in self.groups() {
            let spawner = group.spawner();
            if let Err(error) =
                self.dir.socket_dir(&group.name, spawner.user.as_ref(), spawner.server_user.as_ref())
            {
                self.log.warn(format_args!("the pool {} cannot have its folder back: {error}", group.name));
            }
            group.fill(self);
        }
    }

    /// Checks a configuration and binds its sockets. It also returns a new server process, if the change needs one.
    async fn plan_change(
        &self,
        source: Source,
        program: Option<&Path>,
    ) -> Result<(Rc<ServerSetup>, Option<Rc<ServerProcess>>)> {
        let old = self.setup();
        let mut known: Option<Outline> = None;
        if program.is_none()
            && let Some(server) = self.servers.current()
        {
            match server.ask::<Outline>(Order::Outline(source.clone())).await {
                Ok(outline) => known = (outline.fixed == old.outline.fixed).then_some(outline),
                // The server hung or crashed, so a new server reads the file.
                Err(_) if server.child.has_ended() => {}
                Err(error) => return Err(error),
            }
        }
        let (outline, program, successor) = match known {
            Some(outline) => (outline, old.program.clone(), None),
            None => {
                let path = program.map_or(old.program.path(), Path::to_owned);
                let successor = ServerProcess::spawn(self, &path)?;
                let outline = successor.ask(Order::Outline(source.clone())).await?;
                (outline, Rc::new(successor.program(&path)?), Some(successor))
            }
        };
        if outline.state_dir.canonicalize().ok() != self.dir.path().canonicalize().ok() {
            return Err(ControlError::usage("`state_dir` cannot change while Forecourt runs"));
        }
        // The state and the workers' sockets cannot belong to two servers' users at once.
        let user = |outline| UnixUser::of_server(outline).map(|user| user.map(|user| user.id));
        if user(&outline)? != user(&old.outline)? {
            let why = "`user` cannot change while Forecourt runs\nstop it, and start it again";
            return Err(ControlError::usage(why));
        }
        let sockets =
            Sockets::rebind(&outline.fixed.listeners, &old.sockets.borrow(), &old.outline.fixed.listeners)?;
        Ok((Rc::new(ServerSetup { source, outline, program, sockets: sockets.into() }), successor))
    }

    /// What a configuration wants of each worker group, in start order. It starts nothing.
    pub fn groups_for(&self, setup: &ServerSetup) -> Result<Vec<GroupChange>> {
        let (outline, is_strict) = (&setup.outline, *setup.source.tolerance() == Tolerance::Strict);
        let (capacity, server_user) = (Capacity::of_machine(), UnixUser::of_server(outline)?);
        let want = |spec: WorkerGroup| {
            let running = self.group(&spec.name);
            let count = capacity.workers_for(&spec, &outline.groups, outline.memory);
            // An upgrade leaves a pool that cannot start as it is.
            let is_kept = |group: &Rc<RunningGroup>| {
                let (spawner, is_failing) = (group.spawner(), group.serving().is_empty());
                spawner.is_current(&spec)
                    || (!is_strict && is_failing && spawner.spec().launch == spec.launch)
            };
            if let Some(group) = running.clone().filter(is_kept) {
                return Ok(GroupChange { spec, count, group, new_spawner: None, canary: None });
            }
            let sink = match &running {
                Some(group) => group.spawner().sink.clone(),
                None => LogSink::file(self.dir.log_file(&format!("pool-{}", spec.name))?, spec.log)?,
            };
            // A start with a single site fails as a whole, with the plain cause.
            let may_fail = !is_strict && (outline.pools_of_sites.len() > 1 || outline.has_alerts);
            let make = if may_fail { Spawner::new_or_faulty } else { Spawner::new };
            let spawner = Rc::new(make(self, spec.clone(), server_user.clone(), sink)?);
            let group = running.unwrap_or_else(|| RunningGroup::new(spawner.clone()));
            Ok(GroupChange { spec, count, group, new_spawner: Some(spawner), canary: None })
        };
        in_start_order(outline.groups.clone(), WorkerGroup::clone).into_iter().map(want).collect()
    }

    async fn start_canaries(self: &Rc<Self>, wanted: &mut [GroupChange], progress: OnStep<'_>) -> Result<()> {
        for GroupChange { group, new_spawner, canary, .. } in wanted {
            let Some(spawner) = new_spawner else { continue };
            progress(format!("Starting a new {}.", spawner.name_of(1)));
            let must_work = !group.serving().is_empty();
            if spawner.is_exclusive() {
                group.stop_all();
                self.publish();
            }
            let started = OwnedWorker::start(self, spawner, 1, must_work).await;
            *canary = Some(started.map_err(start_failed)?);
        }
        Ok(())
    }

    async fn switch_to(
        self: &Rc<Self>,
        setup: Rc<ServerSetup>,
        successor: Option<Rc<ServerProcess>>,
        progress: OnStep<'_>,
    ) -> Result<()> {
        let _lock = self.servers.changing.lock().await;
        let has_moved = setup.outline.fixed.listeners != self.setup().outline.fixed.listeners;
        if let Some(successor) = successor {
            self.hand_over(successor.clone()).await?;
            let (pid, version) = (successor.child.id(), &setup.outline.version);
            progress(format!("The server is now process {pid}, version {version}."));
        } else {
            self.dir.grant_server(&setup.outline)?;
            let server =
                self.servers.current().ok_or_else(|| ControlError::failed("the server has just crashed"))?;
            server.ask::<()>(Order::Reload(setup.source.clone())).await?;
        }
        self.set_setup(setup);
        if has_moved {
            self.log_addresses();
        }
        Ok(())
    }

    /// Makes these the keeper's worker groups, and drains and stops the workers of all others. Removed groups that
    /// old workers still need are returned instead, to be dropped after those workers are replaced.
    pub fn adopt(self: &Rc<Self>, wanted: Vec<GroupChange>) -> RemovedGroups {
        let by_name = wanted.iter().map(|wanted| (wanted.spec.name.clone(), wanted.group.clone()));
        let mut old = self.groups.replace(by_name.collect());
        for GroupChange { spec, count, group, canary, .. } in wanted {
            if old.remove(&group.name).is_none() {
                tokio::task::spawn_local(keep_recycling(self.clone(), group.clone()));
            }
            group.set_count(count);
            match canary {
                Some(worker) => group.install(self, worker),
                None => group.fill(self),
            }
            group.spawner().amend(spec);
        }
        let (needed, others) = old.into_values().partition(|group| self.is_needed(&group.name));
        drop(RemovedGroups(others));
        self.publish();
        RemovedGroups(needed)
    }
}

/// `cause` begins with the worker's name.
fn start_failed(cause: String) -> ControlError {
    ControlError::failed(format!("the new {cause}"))
}

/// Sorts groups so that each comes after those in its `after`. Checking the configuration has ruled out cycles.
fn in_start_order<T>(mut rest: Vec<T>, spec: impl Fn(&T) -> WorkerGroup) -> Vec<T> {
    let mut ordered = Vec::new();
    while !rest.is_empty() {
        let names: Vec<_> = rest.iter().map(|item| spec(item).name).collect();
        let free = rest.iter().position(|item| !spec(item).after.iter().any(|name| names.contains(name)));
        ordered.push(rest.remove(free.unwrap_or(0)));
    }
    ordered
}
