//! Keeping a node at the first machine's release: it fetches the files, and has its keeper reload.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use forecourt_config::Size;
use forecourt_keeper::{KeeperClient, KeeperCommand};

use super::NodeLink;
use super::releases::{Installed, Release, services_dir};
use crate::net::{OwnedTask, TunnelTag, listen_local, listen_tcp};
use crate::orders::until;
use crate::protocol::{ExportedApp, PeerCall, Releases};
use crate::store::in_thread;
use crate::{Error, Result, files};

const RETRY_AFTER: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(60);

impl NodeLink {
    /// The releases that the node should change to, if they differ from the installed ones.
    pub(super) fn due(&self) -> Option<Releases> {
        let wanted = self.membership.view.borrow().as_ref()?.releases.clone()?;
        (wanted != self.installed.borrow().releases()).then_some(wanted)
    }

    /// Installs each new release for ever. A release that has failed is tried again after a minute.
    pub(super) async fn keep_current(self: Rc<Self>) {
        let (mut fetched, mut tried) = (BTreeMap::new(), Instant::now());
        loop {
            let has_failed = |wanted: &Releases| {
                self.failure.borrow().as_ref().is_some_and(|(failed, _)| failed == wanted)
            };
            let due = || {
                self.due().filter(|wanted| {
                    !self.is_leaving.get() && (!has_failed(wanted) || tried.elapsed() > RETRY_AFTER)
                })
            };
            until(|| due().is_some()).await;
            let Some(wanted) = due() else { continue };
            self.failure.borrow_mut().take_if(|(failed, _)| *failed != wanted);
            let outcome = self.update(&wanted, &mut fetched).await;
            if let Err(error) = &outcome {
                error.message.lines().for_each(|line| self.machine.log.warn(line));
            }
            // A fetch that was cut off says nothing against the release.
            tokio::time::sleep(if outcome.is_err() { super::SETTLE } else { Duration::ZERO }).await;
            let failure = outcome.err().filter(|_| self.membership.trouble.borrow().is_none());
            self.failure.replace(failure.map(|error| (wanted, error.message)));
            tried = Instant::now();
        }
    }

    /// Fetches and starts the wanted releases. `fetched` keeps the copies that have not started, for another try.
    async fn update(
        self: &Rc<Self>,
        wanted: &Releases,
        fetched: &mut BTreeMap<String, Release>,
    ) -> Result<()> {
        let (old, mut new) = (self.installed.borrow().clone(), Installed::default());
        for (pool, release) in wanted {
            let mut at_hand = old.pools.get(pool).into_iter().chain(fetched.get(pool));
            let failed = |error: Error| error.within(format_args!("cannot fetch the pool {pool}"));
            let own = match at_hand.find(|own| own.application.release == *release).cloned() {
                Some(own) => own,
                None => self.fetch(pool).await.map_err(failed)?,
            };
            fetched.insert(pool.clone(), own.clone());
            new.pools.insert(pool.clone(), own);
        }
        self.open_services(&new)?;
        let (node, next) = (self.settings.clone(), new.clone());
        in_thread(move || {
            next.save(&node)?;
            KeeperClient::new(&node.state_dir)
                .call(&KeeperCommand::Reload { file: None }, &mut |_| {})
                .map_err(|error| Error::new(error.to_string().trim_start_matches("the reload failed: ")))
                .inspect_err(|_| drop(old.save(&node)))?;
            next.prune(&node);
            Ok(())
        })
        .await?;
        fetched.clear();
        let is_used = |pool: &String, name: &String| {
            new.pools.get(pool).is_some_and(|own| own.application.services.contains(name))
        };
        self.services.borrow_mut().retain(|(pool, name), _| is_used(pool, name));
        self.installed.replace(new);
        self.is_outdated.set(self.is_outdated.get() && self.due().is_some());
        self.update_offer();
        Ok(())
    }

    async fn fetch(&self, pool: &str) -> Result<Release> {
        let first = &self.membership.first;
        let call = PeerCall::Fetch { pool: pool.into() };
        let (application, conn) = self.machine.call_within::<ExportedApp>(first, call, TIMEOUT).await?;
        let (release, node, name) = (Release::new(application), self.settings.clone(), pool.to_owned());
        let (dir, python) = (release.dir(&node), release.application.python.clone());
        let packager = self.packager;
        let receive = move |socket| {
            let python = python.map(|wanted| packager.find_interpreter(wanted)).transpose()?;
            let copied = files::receive(socket, &dir, Installed::any_copy(&node, &name).as_deref());
            let whole = copied.and_then(|copied| {
                python.map_or(Ok(()), |python| packager.install(&dir, &python))?;
                Ok(copied)
            });
            whole.inspect_err(|_| drop(std::fs::remove_dir_all(&dir)))
        };
        let copied =
            self.machine.tunnels.carry(TunnelTag::to(&first.peer.id), files::run_over(conn, receive)).await;
        let files::Copied { files, fetched, bytes } =
            copied.ok_or_else(|| Error::new("the first machine has gone"))??;
        let size = Size(bytes).rounded();
        self.machine
            .log
            .info(format_args!("fetched {fetched} of the {files} files of the pool {pool}, {size}"));
        Ok(release)
    }

    /// Listens for each service of these releases that has no listener yet.
    pub(super) fn open_services(self: &Rc<Self>, installed: &Installed) -> Result<()> {
        let mut services = self.services.borrow_mut();
        for (pool, release) in &installed.pools {
            for name in &release.application.services {
                // Two pools may name the same address.
                let is_open = |(other, own): &(String, String)| {
                    own == name && (other == pool || name.parse::<SocketAddr>().is_ok())
                };
                if !services.keys().any(is_open) {
                    let failed =
                        |error| Error::new(format!("cannot listen on {name} for the pool {pool}: {error}"));
                    let task = self.open_service(pool, name).map_err(failed)?;
                    services.insert((pool.clone(), name.clone()), task);
                }
            }
        }
        Ok(())
    }

    fn open_service(self: &Rc<Self>, pool: &str, name: &str) -> std::io::Result<OwnedTask> {
        let (node, own) = (self.clone(), (pool.to_owned(), name.to_owned()));
        let carry = move |local| {
            node.clone()
                .forward_to_first(local, PeerCall::Service { pool: own.0.clone(), name: own.1.clone() })
        };
        if let Ok(address) = name.parse::<SocketAddr>() {
            return listen_tcp(address, carry);
        }
        let dir = services_dir(&self.settings, pool);
        forecourt_control::create_private_dir(&dir)?;
        listen_local(&dir.join(name), carry)
    }
}
