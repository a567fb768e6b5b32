//! `invite`, `revoke` and `status` on the first machine.

use std::rc::Rc;
use std::time::Duration;

use forecourt_config::{Span, machine_address};
use forecourt_keeper::Refusal;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::First;
use crate::trust::{Invitation, Member, Role, check_name};
use crate::{MachineStatus, State, Status, now};

const MAX_WAIT: Span = Span::seconds(7 * 86_400);

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// It is answered with a [`Welcome`].
    Invite {
        role: Role,
        name: Option<String>,
        lasts: Duration,
        address: Option<String>,
    },
    Revoke {
        name: String,
    },
}

#[derive(Deserialize, Serialize)]
pub struct Welcome {
    pub invitation: String,
    /// The first machine, as the invitation names it.
    pub first: String,
    /// In seconds since 1970.
    pub expires: u64,
}

impl First {
    pub async fn answer_operator(self: Rc<Self>, question: Value) -> Result<Value, Refusal> {
        match serde_json::from_value(question).map_err(Refusal::failed)? {
            Question::Invite { role, name, lasts, address } => {
                Ok(json!(self.invite(role, name, lasts, address).await?))
            }
            Question::Revoke { name } => {
                self.change(|register| register.revoke(&name, now())).await?;
                self.machine.log.info(format_args!("{name} is revoked"));
                Ok(Value::Null)
            }
        }
    }

    pub fn status(&self) -> Status {
        let register = self.register.borrow();
        let mut machines: Vec<_> =
            register.members.iter().map(|(id, member)| self.status_of(id, member)).collect();
        machines.sort_by(|one, other| one.name.cmp(&other.name));
        let address = self.address.get().map(|address| address.to_string());
        Status {
            own: MachineStatus { address, ..MachineStatus::of_this(&self.machine, State::Up) },
            machines,
        }
    }

    async fn invite(
        &self,
        role: Role,
        name: Option<String>,
        lasts: Duration,
        address: Option<String>,
    ) -> Result<Welcome, Refusal> {
        name.as_deref().map(check_name).transpose().map_err(Refusal::usage)?;
        if lasts.as_secs() == 0 || lasts > MAX_WAIT.0 {
            return Err(Refusal::usage(format!("an invitation lasts from 1s to {MAX_WAIT}")));
        }
        let bound = self.address.get().expect("it listens from the start");
        let first = match address {
            Some(address) => machine_address(&address, bound.port()).map_err(Refusal::usage)?,
            None if bound.ip().is_unspecified() => {
                return Err(Refusal::usage(format!(
                    "this machine listens on {bound}, which does not say where others reach it\nsay so with `--address HOST`"
                )));
            }
            None => bound.to_string(),
        };
        let (invitation, expires) =
            (Invitation::new(role, first.clone(), self.authority.fingerprint), now() + lasts.as_secs());
        self.change(|register| register.invite(&invitation, name, expires, now())).await?;
        Ok(Welcome { invitation: invitation.to_string(), first, expires })
    }

    fn status_of(&self, id: &str, member: &Member) -> MachineStatus {
        let (said, watch) = (self.present.said_by(id), self.front.watch(id));
        let trouble = watch.as_ref().and_then(|watch| watch.trouble.borrow().clone());
        let (workers, wanted) = (watch.map(|watch| watch.offered()), self.releases.borrow());
        let failure = said.as_ref().and_then(|said| said.failure.clone()).map(|(_, cause)| cause);
        let state = match &said {
            None => State::Away,
            Some(_) if member.role == Role::Front => State::Up,
            Some(_) if trouble.is_some() => State::Unreachable,
            Some(_) if failure.is_some() => State::Failed,
            Some(_) if self.held_back.borrow().contains(id) => State::Behind,
            Some(said) if said.releases != *wanted => State::Updating,
            Some(_) if workers.is_none_or(|count| count == 0) => State::Starting,
            Some(_) => State::Up,
        };
        MachineStatus {
            error: trouble.or(failure),
            address: member.address.clone(),
            workers,
            version: said.map(|said| said.version).filter(|version| !version.is_empty()),
            expires: Some(member.expires),
            ..MachineStatus::new(&member.name, member.role, state)
        }
    }
}
