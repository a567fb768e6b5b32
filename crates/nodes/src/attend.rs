//! Being a member: joining, staying in touch with the first machine, and renewing the certificate.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use forecourt_runtime::{Log, event_loop};
use forecourt_wire::Clock;
use tokio::time::sleep;

use crate::machine::{Machine, Other};
use crate::net;
use crate::protocol::{Admission, Attendance, Call, Directory, Members, Whereabouts};
use crate::store::{self, aside};
use crate::trust::{Credentials, Identity, Invitation, Key, LIFETIME, Peer, Role, for_invitation};
use crate::{Error, Result, date, now};

const IDENTITY: &str = "identity.json";
const MEMBERS: &str = "members.json";
const CALL_AGAIN: Duration = Duration::from_millis(250);
/// The first machine writes to its disk before it answers.
const PATIENCE: Duration = Duration::from_secs(30);
const TRY_AGAIN: Duration = Duration::from_secs(60);

pub struct Joined {
    pub name: String,
    /// False if this invitation has been accepted here before.
    pub is_new: bool,
}

pub struct Attendant {
    pub machine: Rc<Machine>,
    pub first: Other,
    /// While it is in touch.
    pub directory: RefCell<Option<Directory>>,
    /// Why it is not.
    pub trouble: RefCell<Option<Error>>,
    pub members: RefCell<Members>,
    has_unsaved: Cell<bool>,
    identity_file: PathBuf,
    members_file: PathBuf,
}

/// What the rest of the link has to say, and wants to know.
pub trait Attentive {
    fn attendance(&self) -> Attendance;
    /// A directory has come. With `is_new_call`, there was none just before.
    fn hear(&self, is_new_call: bool);
    fn lose_touch(&self, cause: &Error);
}

/// Spends the invitation, and keeps this machine's new key in `folder`. It blocks.
pub fn join(invitation: &Invitation, folder: &Path) -> Result<Joined> {
    let (path, mark) = (folder.join(IDENTITY), Invitation::mark_of(&invitation.secret));
    if let Some(Credentials { identity, cluster, .. }) =
        store::load(&path)?.map(Credentials::of).transpose()?
    {
        if cluster != invitation.cluster {
            return Err(Error::new(format!(
                "the invitation is from another cluster than the one that {} belongs to\n\
                 choose another folder, or remove {IDENTITY} from this one",
                folder.display()
            )));
        } else if identity.invitation == mark {
            return Ok(Joined { name: identity.name, is_new: false });
        }
    }
    // The invitation is not to be spent on a key that cannot be kept.
    let trial = folder.join(".trial");
    store::save(&trial, &Members::default()).inspect(|()| drop(std::fs::remove_file(&trial)))?;
    let (key, connector) = (Key::new()?, for_invitation(invitation.cluster)?);
    let host_name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into();
    let call = Call::Join { secret: invitation.secret, host_name, key: key.public };
    let first = Peer::first();
    let joining = net::call(&connector, (&invitation.first, &first), call, [PATIENCE; 2]);
    let (Admission { name, authority, certificate }, _) = event_loop::run(Clock::system(), joining)??;
    let identity =
        Identity { name: name.clone(), authority, certificate, key: key.private, invitation: mark };
    store::save(&path, &identity).map(|()| Joined { name, is_new: true })
}

/// Asks the first machine whether the one with its key in `folder` is a member. It blocks.
pub fn check_standing(folder: &Path, first: &str, role: Role) -> Result<()> {
    let (credentials, peer) = (credentials_in(folder, role)?, Peer::first());
    let asking =
        net::call::<()>(&credentials.connector, (first, &peer), Call::Check, [Duration::from_secs(10); 2]);
    event_loop::run(Clock::system(), asking)?.map(drop)
}

fn credentials_in(folder: &Path, role: Role) -> Result<Credentials> {
    let path = folder.join(IDENTITY);
    let invite = if role == Role::Front { "forecourt invite --front" } else { "forecourt invite" };
    let refuse =
        |why| Error::for_good(format!("{why}\n`{invite}` on the first machine prints the command to join"));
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

impl Attendant {
    /// The key lies in `folder`, and what can be fetched again in `state`. It blocks.
    pub fn open(folder: &Path, state: &Path, (first, role): (&str, Role), log: Log) -> Result<Rc<Self>> {
        let members_file = state.join(MEMBERS);
        Ok(Rc::new(Self {
            machine: Machine::new(credentials_in(folder, role)?, log),
            first: Other::first(first),
            directory: None.into(),
            trouble: None.into(),
            members: store::load::<Members>(&members_file).ok().flatten().unwrap_or_default().into(),
            has_unsaved: false.into(),
            identity_file: folder.join(IDENTITY),
            members_file,
        }))
    }

    pub async fn keep(&self, whereabouts: Option<Whereabouts>, link: &impl Attentive) {
        let attend = async {
            loop {
                let cause = self.attend(whereabouts.clone(), link).await;
                self.directory.take();
                let earlier = self.trouble.replace(Some(cause.clone()));
                if earlier.is_none_or(|earlier| earlier.is_final != cause.is_final) {
                    let text = cause.to_string().replace('\n', "; ");
                    self.machine.log.warn(format_args!("out of touch with the first machine: {text}"));
                }
                link.lose_touch(&cause);
                sleep(if cause.is_final { TRY_AGAIN } else { CALL_AGAIN }).await;
            }
        };
        tokio::join!(attend, self.keep_files());
    }

    /// Gives the reason why it has ended.
    async fn attend(&self, whereabouts: Option<Whereabouts>, link: &impl Attentive) -> Error {
        let expires = self.machine.credentials().expires;
        let line = match self
            .machine
            .call_patiently(&self.first, Call::Attend(whereabouts), self.machine.timeout.get())
            .await
        {
            Ok(((), line)) => line,
            Err(_) if expires < now() => {
                return Error::for_good(format!("this machine's certificate expired at {}", date(expires)));
            }
            Err(error) => return error,
        };
        let hear = |directory: Directory| {
            self.machine.timeout.set(directory.timeout);
            if self.members.replace(directory.members.clone()) != directory.members {
                self.machine.tunnels.cut(|tag| directory.members.revoked.contains(&tag.peer));
                self.has_unsaved.set(true);
            }
            let is_new_call = self.directory.replace(Some(directory)).is_none();
            if self.trouble.take().is_some() {
                self.machine.log.info("in touch with the first machine again");
            }
            link.hear(is_new_call);
        };
        let say = || Attendance { version: env!("CARGO_PKG_VERSION").into(), ..link.attendance() };
        Error::new(line.converse(|| self.machine.timeout.get(), say, hear).await)
    }

    async fn keep_files(&self) {
        let mut resting_until = Instant::now();
        loop {
            sleep(CALL_AGAIN).await;
            if self.has_unsaved.take() {
                let (path, members) = (self.members_file.clone(), self.members.borrow().clone());
                let _ = aside(move || store::save(&path, &members))
                    .await
                    .map_err(|error| self.machine.log.warn(error));
            }
            let age = (now() + LIFETIME).saturating_sub(self.machine.credentials().expires);
            let is_due = self.directory.borrow().as_ref().is_some_and(|own| age >= own.renew_every.as_secs());
            if is_due && Instant::now() >= resting_until {
                // Also after a success, or a clock that is far ahead would renew without end.
                resting_until = Instant::now() + Duration::from_secs(1);
                if let Err(error) = self.renew().await {
                    self.machine.log.warn(format_args!("the certificate could not be renewed: {error}"));
                    resting_until = Instant::now() + TRY_AGAIN;
                }
            }
        }
    }

    /// Open connections stay as they are.
    async fn renew(&self) -> Result<()> {
        let key = Key::new()?;
        let (certificate, _) =
            self.machine.call_patiently(&self.first, Call::Renew { key: key.public }, PATIENCE).await?;
        let identity =
            Identity { certificate, key: key.private, ..self.machine.credentials().identity.clone() };
        let (credentials, path) = (Credentials::of(identity.clone())?, self.identity_file.clone());
        self.machine.credentials.replace(Rc::new(credentials));
        aside(move || store::save(&path, &identity)).await
    }
}
