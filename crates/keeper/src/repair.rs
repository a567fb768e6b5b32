//! Making `state_dir` again after it has been deleted, emptied or moved while Forecourt runs.
//!
//! The server is not replaced for this, because what it has in memory, such as cached pages and certificates, is all
//! that is left of the state.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use forecourt_control::Order;
use forecourt_runtime::event_loop;
use tokio::net::UnixListener;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;

use crate::Result;
use crate::dir::{CONTROL_SOCKET, KEEPER_SOCKET};
use crate::keeper::Keeper;

const POLL_EVERY: Duration = Duration::from_millis(500);
/// A pause before the repair, so that whoever is deleting the directory can finish first.
const SETTLE: Duration = Duration::from_millis(250);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// What is no longer where it should be.
#[derive(Default)]
struct Damage {
    /// The lock is the first file in the directory, so without it everything else is suspect too.
    has_lost_lock: bool,
    missing: Vec<PathBuf>,
}

impl Keeper {
    /// Watches and repairs `state_dir` until the keeper stops. `commands` is the task that listens on the keeper's
    /// socket.
    pub async fn keep_state_dir(self: Rc<Self>, mut commands: JoinHandle<()>) {
        let watch = async {
            let mut last_failure = None;
            loop {
                sleep(POLL_EVERY).await;
                if self.find_damage().await.is_none() {
                    continue;
                }
                sleep(SETTLE).await;
                let Some(damage) = self.find_damage().await else { continue };
                let failure = self.repair(&damage, &mut commands).err().map(|error| error.message);
                if let Some(cause) = &failure {
                    if failure != last_failure {
                        let dir = self.dir.path().display();
                        self.warn_lines(&format!(
                            "the state folder {dir} has been deleted or changed, and cannot be made again: {cause}\n\
                             until it can, commands may not find Forecourt, and workers may not start"
                        ));
                    }
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
                last_failure = failure;
            }
        };
        self.unless_stopping(watch).await;
    }

    /// Checks the lock, the directories and the sockets. It does so from another thread, so that a disk that stalls
    /// does not stall the keeper.
    async fn find_damage(&self) -> Option<Damage> {
        let mut paths = self.own_sockets().to_vec();
        paths.extend(self.groups().iter().map(|group| group.spawner().socket_dir.clone()));
        paths.extend(self.nodes.socket_dir());
        let workers = self.groups().into_iter().flat_map(|group| group.serving());
        let reachable = workers.filter(|worker| !worker.has_lost_socket.get());
        paths.extend(reachable.filter_map(|worker| Some(worker.socket()?.to_owned())));
        let lock = self.dir.lock();
        let look = move || {
            paths.retain(|path| matches!(path.try_exists(), Ok(false)));
            Ok(Damage { has_lost_lock: !lock.is_in_place(), missing: paths })
        };
        let damage = event_loop::off_loop(look).await.unwrap_or_default();
        (damage.has_lost_lock || !damage.missing.is_empty()).then_some(damage)
    }

    fn own_sockets(&self) -> [PathBuf; 2] {
        [KEEPER_SOCKET, CONTROL_SOCKET].map(|name| self.dir.path().join(name))
    }

    fn repair(self: &Rc<Self>, damage: &Damage, commands: &mut JoinHandle<()>) -> Result<()> {
        let has_other_users = self.setup().outline.fixed.user.is_some()
            || self.groups().iter().any(|group| group.spawner().user.is_some());
        if damage.has_lost_lock && has_other_users {
            self.dir.check_only_root_can_redirect()?;
        }
        let lock = damage.has_lost_lock.then(|| self.dir.lock_again()).transpose()?;
        self.make_dirs()?;
        if damage.has_lost_lock || self.own_sockets().iter().any(|path| damage.missing.contains(path)) {
            self.servers.listen_again(&self.dir)?;
            let listener = UnixListener::from_std(self.dir.listen(KEEPER_SOCKET)?)?;
            std::mem::replace(commands, spawn_local(self.clone().take_commands(listener))).abort();
            self.save_token();
            spawn_local(self.clone().have_server_reclaim_state());
        }
        // The new lock is kept only now, so that a repair that failed half way is tried again in full.
        if let Some(lock) = lock {
            self.dir.keep_lock(lock);
        }
        self.log_repair(damage);
        for worker in self.workers() {
            if worker.socket().is_some_and(|socket| damage.missing.iter().any(|path| path == socket)) {
                worker.has_lost_socket.set(true);
            }
        }
        if self.nodes.socket_dir().is_some_and(|dir| damage.missing.contains(&dir)) {
            // The next link binds its sockets anew.
            self.nodes.link().inspect(|link| link.child.kill());
        }
        self.publish();
        Ok(())
    }

    fn make_dirs(&self) -> Result<()> {
        let setup = self.setup();
        self.dir.log_file("")?;
        self.dir.grant_server(&setup.outline)?;
        for group in self.groups() {
            let spawner = group.spawner();
            self.dir.socket_dir(&group.name, spawner.user.as_ref(), spawner.server_user.as_ref())?;
        }
        // This makes the link's folders.
        self.assignment().map(drop)
    }

    fn log_repair(&self, damage: &Damage) {
        match damage.missing.first() {
            Some(path) if !damage.has_lost_lock => {
                self.log.warn(format_args!("{} has been deleted, and is made again", path.display()));
            }
            _ => self.log.warn(format_args!(
                "the state folder {} has been deleted or moved, and is made again; \
                 the certificates, jobs, view counts and logs that it held are not restored",
                self.dir.path().display()
            )),
        }
    }

    /// Gives the server the new control socket, and has it take its lock again.
    async fn have_server_reclaim_state(self: Rc<Self>) {
        let reclaim = async {
            // A server that a reload or an upgrade is preparing may have been given the old socket.
            let _locks = (self.changing.lock().await, self.servers.changing.lock().await);
            let Some(server) = self.servers.current() else { return Ok(()) };
            let control = OwnedFd::from(self.servers.control_socket()?);
            server.ask_with::<()>(Order::ReclaimState, vec![control]).await
        };
        // A worker node's link does not know this order, and neither does an older server.
        if reclaim.await.is_err() {
            // The log has the outcome.
            let _ = self.upgrade(&self.setup().program.path(), &drop).await;
        }
    }
}
