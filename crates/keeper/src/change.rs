//! Reload, upgrade and restart. Whatever is new proves that it starts before anything old is touched.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use forecourt_config::{Source, WorkerGroup as Spec};
use forecourt_control::Sockets;

use crate::crew::{Crew, Engagement, Recipe, Worker, keep_recycling};
use crate::keeper::{Keeper, Setup};
use crate::logs::Sink;
use crate::machine::Machine;
use crate::server::Link;
use crate::{Order, Outline, Refusal, User, systemd};

/// Tells whoever asked for a change how it is going.
pub type Tell<'a> = &'a dyn Fn(String);

/// A crew as a new file wants it.
pub struct Wanted {
    spec: Spec,
    count: u32,
    crew: Rc<Crew>,
    /// If its workers are to be started differently, or for the first time.
    new_recipe: Option<Rc<Recipe>>,
    /// A worker from that recipe, which shows that it works.
    proof: Option<Engagement>,
}

/// Crews that a new file no longer has. Dropping it dismisses their workers.
pub struct Disbanded(Vec<Rc<Crew>>);

impl Drop for Disbanded {
    fn drop(&mut self) {
        self.0.iter().for_each(|crew| crew.vacate());
    }
}

impl Keeper {
    /// With a file, that one is read from now on.
    pub async fn reload(self: &Rc<Self>, file: Option<PathBuf>, tell: Tell<'_>) -> Result<(), Refusal> {
        let reload = async {
            let own = self.file.borrow().clone();
            let own = own.ok_or_else(|| Refusal::usage("this Forecourt runs without a file"))?;
            let file = file.unwrap_or(own);
            self.apply(Source::read(&file)?, None, tell).await?;
            self.file.replace(Some(file));
            Ok(())
        };
        systemd::notify_reloading();
        let outcome = self.carry_out("reload", reload).await;
        systemd::notify("READY=1");
        outcome
    }

    pub async fn upgrade(self: &Rc<Self>, program: &Path, tell: Tell<'_>) -> Result<(), Refusal> {
        self.carry_out("upgrade", async {
            self.apply(self.setup().source.clone(), Some(program), tell).await
        })
        .await
    }

    /// Without a name, every pool that takes requests.
    pub async fn restart(self: &Rc<Self>, pool: Option<&str>, tell: Tell<'_>) -> Result<(), Refusal> {
        let restart = async {
            let mut crews = in_start_order(self.crews(), |crew| crew.spec());
            crews.retain(|crew| pool.map_or(!crew.recipe().is_exclusive(), |pool| crew.name == pool));
            if crews.is_empty() {
                return Err(self.no_crew(pool));
            }
            for crew in crews {
                let (_turn, old) = (crew.turn.lock().await, crew.recipe());
                let recipe = Recipe::new(self, crew.spec(), old.server_user.clone(), old.sink.clone())?;
                drop(old);
                crew.roll(self, &Rc::new(recipe), tell)
                    .await
                    .map_err(|cause| Refusal::failed(format!("the new {cause}")))?;
            }
            self.follow_nodes(tell).await
        };
        self.carry_out("restart", restart).await
    }

    /// Its successor is made as it was, so one that was forked from a preloader has the same code.
    pub async fn replace(self: &Rc<Self>, pool: &str, worker: &str, tell: Tell<'_>) -> Result<(), Refusal> {
        let replace = async {
            let crew = self.crew(pool).ok_or_else(|| self.no_crew(Some(pool)))?;
            let (_turn, recipe) = (crew.turn.lock().await, crew.recipe());
            let names: Vec<_> = (1..=crew.count()).map(|number| recipe.name_of(number)).collect();
            let number = (1..).zip(&names).find(|(_, name)| *name == worker).map(|(number, _)| number);
            let number = number.ok_or_else(|| {
                Refusal::usage(format!(
                    "the pool {pool} has no worker `{worker}`\nit has {}",
                    names.join(", ")
                ))
            })?;
            let outcome = crew.replace(self, &recipe, number).await;
            outcome.map_err(|cause| Refusal::failed(format!("the new {cause}")))?;
            tell(format!("Replaced {worker}."));
            Ok(())
        };
        self.carry_out("restart", replace).await
    }

    fn no_crew(&self, pool: Option<&str>) -> Refusal {
        let names: Vec<_> = self.crews.borrow().keys().map(|name| format!("`{name}`")).collect();
        Refusal::usage(match pool {
            _ if names.is_empty() => {
                "no pool runs workers of its own\n`forecourt upgrade` replaces the server".into()
            }
            Some(pool) => {
                format!("no pool that runs workers is named `{pool}`\nthere is {}", names.join(", "))
            }
            None => format!("no pool's workers take requests\nname one of {}", names.join(", ")),
        })
    }

    /// One change at a time.
    async fn carry_out(
        &self,
        what: &str,
        work: impl Future<Output = Result<(), Refusal>>,
    ) -> Result<(), Refusal> {
        let in_turn = async {
            let _turn = self.turn.lock().await;
            work.await
        };
        let outcome = self
            .unless_stopping(in_turn)
            .await
            .unwrap_or_else(|| Err(Refusal::failed("Forecourt is stopping")));
        let outcome = outcome.map_err(|refusal| refusal.within(format_args!("the {what} failed")));
        match &outcome {
            Ok(()) => self.log.info(format_args!("the {what} is done")),
            Err(refusal) => self.warn_at_length(&refusal.message),
        }
        outcome
    }

    /// With a program, or where the running server cannot follow the file, a new server takes over.
    async fn apply(
        self: &Rc<Self>,
        source: Source,
        program: Option<&Path>,
        tell: Tell<'_>,
    ) -> Result<(), Refusal> {
        let (setup, successor) = self.examine(source, program).await?;
        // Those that go too: a worker that was being replaced would bring its crew back.
        let crews = self.crews();
        if crews.iter().any(|crew| crew.turn.try_lock().is_err()) {
            tell("Waiting for a worker that is being replaced.".into());
        }
        let _turns = futures_util::future::join_all(crews.iter().map(|crew| crew.turn.lock())).await;
        let switch = async {
            let mut wanted = self.crews_for(&setup.outline)?;
            if let Some(successor) = &successor {
                self.prepare(successor, &setup).await?;
            }
            self.audition(&mut wanted, tell).await?;
            self.switch_to(setup, successor, tell).await.map(|()| wanted)
        };
        let wanted = switch.await.inspect_err(|_| self.restore_crews())?;
        // An earlier reload may have failed half way.
        let is_due = |wanted: &&Wanted| {
            let is_behind = |worker: &Rc<Worker>| !worker.recipe.is_current(&wanted.spec);
            wanted.new_recipe.is_some() || (program.is_none() && wanted.crew.serving().iter().any(is_behind))
        };
        let renewed: Vec<_> = wanted.iter().filter(is_due).map(|wanted| wanted.crew.clone()).collect();
        let _disbanded = self.adopt(wanted);
        let half_done =
            |cause| Refusal::failed(format!("the new settings are in effect, but the new {cause}"));
        for crew in renewed {
            let is_new = !crews.iter().any(|old| Rc::ptr_eq(old, &crew));
            let _turn = if is_new { Some(crew.turn.lock().await) } else { None };
            crew.roll(self, &crew.recipe(), tell).await.map_err(half_done)?;
        }
        self.follow_nodes(tell).await.map_err(|refusal| refusal.within("the new settings are in effect here"))
    }

    /// Undoes what an audition has changed.
    fn restore_crews(self: &Rc<Self>) {
        for crew in self.crews() {
            let recipe = crew.recipe();
            if let Err(error) =
                self.folder.room_for(&crew.name, recipe.user.as_ref(), recipe.server_user.as_ref())
            {
                self.log.warn(format_args!("the pool {} cannot have its folder back: {error}", crew.name));
            }
            crew.fill(self);
        }
    }

    async fn examine(
        &self,
        source: Source,
        program: Option<&Path>,
    ) -> Result<(Rc<Setup>, Option<Rc<Link>>), Refusal> {
        let old = self.setup();
        let mut known: Option<Outline> = None;
        if let Some(server) = self.servers.current().filter(|_| program.is_none()) {
            match server.ask::<Outline>(Order::Outline(source.clone())).await {
                Ok(outline) => known = (outline.fixed == old.outline.fixed).then_some(outline),
                // It hung or crashed, so a new server reads the file.
                Err(_) if server.child.has_ended() => {}
                Err(refusal) => return Err(refusal),
            }
        }
        let (outline, program, successor) = match known {
            Some(outline) => (outline, old.program.clone(), None),
            None => {
                let path = program.map_or(old.program.path(), Path::to_owned);
                let successor = Link::spawn(self, &path)?;
                let outline = successor.ask(Order::Outline(source.clone())).await?;
                (outline, Rc::new(successor.program(&path)?), Some(successor))
            }
        };
        if outline.state_dir.canonicalize().ok() != self.folder.path().canonicalize().ok() {
            return Err(Refusal::usage("`state_dir` cannot change while Forecourt runs"));
        }
        // The state and the workers' sockets cannot belong to two servers' users at once.
        let user = |outline: &Outline| {
            Ok::<_, Refusal>(User::other(outline.fixed.user.as_deref())?.map(|user| user.id))
        };
        if user(&outline)? != user(&old.outline)? {
            return Err(Refusal::usage(
                "`user` cannot change while Forecourt runs\nstop it, and start it again",
            ));
        }
        let sockets =
            Sockets::rebind(&outline.fixed.listeners, &old.sockets.borrow(), &old.outline.fixed.listeners)?;
        Ok((Rc::new(Setup { source, outline, program, sockets: sockets.into() }), successor))
    }

    /// In start order. It starts nothing.
    pub fn crews_for(&self, outline: &Outline) -> Result<Vec<Wanted>, Refusal> {
        let (machine, server_user) = (Machine::this(), User::other(outline.fixed.user.as_deref())?);
        let want = |spec: Spec| {
            let running = self.crew(&spec.name);
            let count = machine.workers_for(&spec, &outline.crews, outline.memory);
            if let Some(crew) = running.clone().filter(|crew| crew.recipe().is_current(&spec)) {
                return Ok(Wanted { spec, count, crew, new_recipe: None, proof: None });
            }
            let sink = match &running {
                Some(crew) => crew.recipe().sink.clone(),
                None => Sink::file(self.folder.log_file(&format!("pool-{}", spec.name))?, spec.log)?,
            };
            let recipe = Rc::new(Recipe::new(self, spec.clone(), server_user.clone(), sink)?);
            let crew = running.unwrap_or_else(|| Crew::new(recipe.clone()));
            Ok(Wanted { spec, count, crew, new_recipe: Some(recipe), proof: None })
        };
        in_start_order(outline.crews.clone(), Spec::clone).into_iter().map(want).collect()
    }

    async fn audition(self: &Rc<Self>, wanted: &mut [Wanted], tell: Tell<'_>) -> Result<(), Refusal> {
        for Wanted { crew, new_recipe, proof, .. } in wanted {
            let Some(recipe) = new_recipe else { continue };
            tell(format!("Starting a new {}.", recipe.name_of(1)));
            let must_work = !crew.serving().is_empty();
            if recipe.is_exclusive() {
                crew.vacate();
                self.publish();
            }
            let hired = Engagement::hire(self, recipe, 1, must_work).await;
            *proof = Some(hired.map_err(|cause| Refusal::failed(format!("the new {cause}")))?);
        }
        Ok(())
    }

    async fn switch_to(
        self: &Rc<Self>,
        setup: Rc<Setup>,
        successor: Option<Rc<Link>>,
        tell: Tell<'_>,
    ) -> Result<(), Refusal> {
        let _turn = self.servers.turn.lock().await;
        let has_moved = setup.outline.fixed.listeners != self.setup().outline.fixed.listeners;
        if let Some(successor) = successor {
            self.hand_over(successor.clone()).await?;
            tell(format!(
                "The server is now process {}, version {}.",
                successor.child.id(),
                setup.outline.version
            ));
        } else {
            if let Some(user) = User::other(setup.outline.fixed.user.as_deref())? {
                self.folder.admit_server(&user, setup.outline.access_log.as_deref())?;
            }
            let server =
                self.servers.current().ok_or_else(|| Refusal::failed("the server has just crashed"))?;
            server.ask::<()>(Order::Reload(setup.source.clone())).await?;
        }
        self.set_setup(setup);
        if has_moved {
            self.log_addresses();
        }
        Ok(())
    }

    /// Makes these the crews. The others' workers are drained and stopped, but for those that it gives: workers that
    /// have yet to be replaced need them.
    pub fn adopt(self: &Rc<Self>, wanted: Vec<Wanted>) -> Disbanded {
        let mut old = self
            .crews
            .replace(wanted.iter().map(|wanted| (wanted.spec.name.clone(), wanted.crew.clone())).collect());
        for Wanted { spec, count, crew, proof, .. } in wanted {
            if old.remove(&crew.name).is_none() {
                tokio::task::spawn_local(keep_recycling(self.clone(), crew.clone()));
            }
            crew.set_count(count);
            match proof {
                Some(worker) => crew.install(self, worker),
                None => crew.fill(self),
            }
            crew.recipe().amend(spec);
        }
        let (needed, others) = old.into_values().partition(|crew| self.is_needed(&crew.name));
        drop(Disbanded(others));
        self.publish();
        Disbanded(needed)
    }
}

/// The file's check has made sure that there is one.
fn in_start_order<T>(mut rest: Vec<T>, spec: impl Fn(&T) -> Spec) -> Vec<T> {
    let mut ordered = Vec::new();
    while !rest.is_empty() {
        let names: Vec<_> = rest.iter().map(|item| spec(item).name).collect();
        let free = rest.iter().position(|item| !spec(item).after.iter().any(|name| names.contains(name)));
        ordered.push(rest.remove(free.unwrap_or(0)));
    }
    ordered
}
