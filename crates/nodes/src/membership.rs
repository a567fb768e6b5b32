//! The member's side of belonging to a cluster: joining, staying connected to the first machine, and renewing the
//! certificate. Worker nodes and further fronts both use it.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use forecourt_runtime::{Log, event_loop};
use forecourt_wire::Clock;
use tokio::time::sleep;

use crate::machine::{Machine, Remote};
use crate::net;
use crate::protocol::{ClusterView, JoinReply, MemberReport, Members, NodeAddress, PeerCall};
use crate::store::{self, in_thread};
use crate::trust::{
    Credentials, Invitation, LIFETIME, MachineId, MachineRole, NewKey, StoredIdentity, for_invitation,
};
use crate::{Error, Result, date, now};

const IDENTITY: &str = "identity.json";
const MEMBERS: &str = "members.json";
const RECONNECT_AFTER: Duration = Duration::from_millis(250);
/// The longest wait for a join or a renewal. The first machine writes to its disk before it answers.
const TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// The outcome of [`join`].
pub struct Joined {
    pub name: String,
    /// False if this invitation has been accepted here before.
    pub is_new: bool,
}

/// A member's standing connection to the first machine, and what it has learnt from there.
pub struct Membership {
    pub machine: Rc<Machine>,
    pub first: Remote,
    /// What the first machine last said. `None` while there is no connection.
    pub view: RefCell<Option<ClusterView>>,
    /// Why there is no connection to the first machine.
    pub trouble: RefCell<Option<Error>>,
    pub members: RefCell<Members>,
    has_unsaved: Cell<bool>,
    identity_file: PathBuf,
    members_file: PathBuf,
}

/// How the rest of the link takes part in the connection to the first machine.
pub trait MemberHooks {
    /// What to tell the first machine now.
    fn report(&self) -> MemberReport;
    /// Called when a [`ClusterView`] has come. `is_new_call` says that it is the first on this connection.
    fn on_update(&self, is_new_call: bool);
    /// Called when the connection has ended, or could not be made.
    fn on_disconnect(&self, cause: &Error);
}

/// Redeems the invitation, and keeps this machine's new key in `dir`. It blocks.
pub fn join(invitation: &Invitation, dir: &Path) -> Result<Joined> {
    let (path, hash) = (dir.join(IDENTITY), Invitation::hash_of(&invitation.secret));
    if let Some(Credentials { identity, cluster, .. }) =
        store::load(&path)?.map(Credentials::of).transpose()?
    {
        if cluster != invitation.cluster {
            return Err(Error::new(format!(
                "the invitation is from another cluster than the one that {} belongs to\n\
                 choose another folder, or remove {IDENTITY} from this one",
                dir.display()
            )));
        } else if identity.invitation == hash {
            return Ok(Joined { name: identity.name, is_new: false });
        }
    }
    // Check first that the key can be stored, since the invitation works only once.
    let trial = dir.join(".trial");
    store::save(&trial, &Members::default()).inspect(|()| drop(std::fs::remove_file(&trial)))?;
    let (key, connector) = (NewKey::new()?, for_invitation(invitation.cluster)?);
    let host_name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into();
    let call = PeerCall::Join { secret: invitation.secret, host_name, key: key.public };
    let first = MachineId::first();
    let joining = net::call(&connector, (&invitation.first, &first), call, [TIMEOUT; 2]);
    let (JoinReply { name, authority, certificate }, _) = event_loop::run(Clock::system(), joining)??;
    let identity =
        StoredIdentity { name: name.clone(), authority, certificate, key: key.private, invitation: hash };
    store::save(&path, &identity).map(|()| Joined { name, is_new: true })
}

/// Asks the first machine whether the machine with its key in `dir` is a member. It blocks.
pub fn check_membership(dir: &Path, first: &str, role: MachineRole) -> Result<()> {
    let (credentials, peer) = (credentials_in(dir, role)?, MachineId::first());
    let max_wait = [Duration::from_secs(10); 2];
    let asking = net::call::<()>(&credentials.connector, (first, &peer), PeerCall::Check, max_wait);
    event_loop::run(Clock::system(), asking)?.map(drop)
}

fn credentials_in(dir: &Path, role: MachineRole) -> Result<Credentials> {
    let path = dir.join(IDENTITY);
    let invite = if role == MachineRole::Front { "forecourt invite --front" } else { "forecourt invite" };
    let refuse =
        |why| Error::permanent(format!("{why}\n`{invite}` on the first machine prints the command to join"));
    let identity = store::load(&path)?;
    let identity = identity
        .ok_or_else(|| refuse(format!("this machine has not joined: there is no {}", path.display())))?;
    let credentials = Credentials::of(identity).map_err(|error| error.within(path.display()))?;
    match &credentials {
        Credentials { peer, .. } if peer.role != role => {
            Err(refuse(format!("this machine has joined as a {}", peer.role)))
        }
        Credentials { expires, .. } if *expires < now() => {
            Err(refuse(format!("this machine's certificate expired at {}", date(*expires))))
        }
        _ => Ok(credentials),
    }
}

impl Membership {
    /// Loads the key from `dir`, and the last known members from `state`. It blocks.
    pub fn open(dir: &Path, state: &Path, (first, role): (&str, MachineRole), log: Log) -> Result<Rc<Self>> {
        let members_file = state.join(MEMBERS);
        Ok(Rc::new(Self {
            machine: Machine::new(credentials_in(dir, role)?, log),
            first: Remote::first(first),
            view: None.into(),
            trouble: None.into(),
            members: store::load::<Members>(&members_file).ok().flatten().unwrap_or_default().into(),
            has_unsaved: false.into(),
            identity_file: dir.join(IDENTITY),
            members_file,
        }))
    }

    /// Stays connected to the first machine, and keeps the certificate renewed. It never returns.
    pub async fn keep(&self, node_address: Option<NodeAddress>, link: &impl MemberHooks) {
        let reconnect = async {
            loop {
                let cause = self.connect(node_address.clone(), link).await;
                self.view.take();
                let earlier = self.trouble.replace(Some(cause.clone()));
                if earlier.is_none_or(|earlier| earlier.is_final != cause.is_final) {
                    let text = cause.to_string().replace('\n', "; ");
                    self.machine.log.warn(format_args!("out of touch with the first machine: {text}"));
                }
                link.on_disconnect(&cause);
                sleep(if cause.is_final { RETRY_AFTER } else { RECONNECT_AFTER }).await;
            }
        };
        tokio::join!(reconnect, self.keep_files());
    }

    /// Runs one connection to the first machine, and returns why it ended.
    async fn connect(&self, node_address: Option<NodeAddress>, link: &impl MemberHooks) -> Error {
        let expires = self.machine.credentials().expires;
        let conn = match self.machine.call(&self.first, PeerCall::Attend(node_address)).await {
            Ok(((), conn)) => conn,
            Err(_) if expires < now() => {
                return Error::permanent(format!("this machine's certificate expired at {}", date(expires)));
            }
            Err(error) => return error,
        };
        let on_update = |view: ClusterView| {
            self.machine.timeout.set(view.timeout);
            if self.members.replace(view.members.clone()) != view.members {
                self.machine.tunnels.cut(|tag| view.members.revoked.contains(&tag.peer));
                self.has_unsaved.set(true);
            }
            let is_new_call = self.view.replace(Some(view)).is_none();
            if self.trouble.take().is_some() {
                self.machine.log.info("in touch with the first machine again");
            }
            link.on_update(is_new_call);
        };
        let current = || MemberReport { version: env!("CARGO_PKG_VERSION").into(), ..link.report() };
        Error::new(conn.sync_state(&self.machine.timeout, current, on_update).await)
    }

    async fn keep_files(&self) {
        let mut retry_at = Instant::now();
        loop {
            sleep(RECONNECT_AFTER).await;
            if self.has_unsaved.take() {
                let (path, members) = (self.members_file.clone(), self.members.borrow().clone());
                let _ = in_thread(move || store::save(&path, &members))
                    .await
                    .map_err(|error| self.machine.log.warn(error));
            }
            let age = (now() + LIFETIME).saturating_sub(self.machine.credentials().expires);
            let is_due = self.view.borrow().as_ref().is_some_and(|own| age >= own.renew_every.as_secs());
            if is_due && Instant::now() >= retry_at {
                // Pause also after a success, or a clock that is far ahead would renew without end.
                retry_at = Instant::now() + Duration::from_secs(1);
                if let Err(error) = self.renew().await {
                    self.machine.log.warn(format_args!("the certificate could not be renewed: {error}"));
                    retry_at = Instant::now() + RETRY_AFTER;
                }
            }
        }
    }

    /// Gets a certificate for a new key. Open connections stay as they are.
    async fn renew(&self) -> Result<()> {
        let key = NewKey::new()?;
        let (certificate, _) =
            self.machine.call_within(&self.first, PeerCall::Renew { key: key.public }, TIMEOUT).await?;
        let identity =
            StoredIdentity { certificate, key: key.private, ..self.machine.credentials().identity.clone() };
        let (credentials, path) = (Credentials::of(identity.clone())?, self.identity_file.clone());
        self.machine.credentials.replace(Rc::new(credentials));
        in_thread(move || store::save(&path, &identity)).await
    }
}
