//! The operator's commands on the first machine: `invite`, `revoke` and `status`.

use std::rc::Rc;
use std::time::Duration;

use forecourt_config::{Span, machine_address};
use forecourt_control::ControlError;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::FirstMachine;
use crate::trust::{Invitation, MachineRole, MemberRecord, check_name};
use crate::{MachineState, MachineStatus, NodesStatus, now};

const MAX_WAIT: Span = Span::seconds(7 * 86_400);

/// A command for the first machine's link, which reaches it through the keeper.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NodesCommand {
    /// Make an invitation, and reply with a [`NewInvitation`].
    Invite { role: MachineRole, name: Option<String>, lasts: Duration, address: Option<String> },
    /// Take the member with this name out of the cluster.
    Revoke { name: String },
}

/// The reply to [`NodesCommand::Invite`].
#[derive(Deserialize, Serialize)]
pub struct NewInvitation {
    pub invitation: String,
    /// The first machine's address, as the invitation names it.
    pub first: String,
    /// When the invitation expires, in seconds since 1970.
    pub expires: u64,
}

impl FirstMachine {
    /// Runs a [`NodesCommand`] that has come as JSON.
    pub async fn answer_operator(self: Rc<Self>, question: Value) -> Result<Value, ControlError> {
        match serde_json::from_value(question)? {
            NodesCommand::Invite { role, name, lasts, address } => {
                Ok(json!(self.invite(role, name, lasts, address).await?))
            }
            NodesCommand::Revoke { name } => {
                self.change(|registry| registry.revoke(&name, now())).await?;
                self.machine.log.info(format_args!("{name} is revoked"));
                Ok(Value::Null)
            }
        }
    }

    /// The state of this machine and of every member.
    pub fn status(&self) -> NodesStatus {
        let registry = self.registry.borrow();
        let mut machines: Vec<_> =
            registry.members.iter().map(|(id, member)| self.status_of(id, member)).collect();
        machines.sort_by(|one, other| one.name.cmp(&other.name));
        let address = self.address.get().map(|address| address.to_string());
        let own = MachineStatus { address, ..MachineStatus::of_this(&self.machine, MachineState::Up) };
        NodesStatus { own, machines }
    }

    async fn invite(
        &self,
        role: MachineRole,
        name: Option<String>,
        lasts: Duration,
        address: Option<String>,
    ) -> Result<NewInvitation, ControlError> {
        name.as_deref().map(check_name).transpose().map_err(ControlError::usage)?;
        if lasts.as_secs() == 0 || lasts > MAX_WAIT.0 {
            return Err(ControlError::usage(format!("an invitation lasts from 1s to {MAX_WAIT}")));
        }
        let bound = self.address.get().expect("it listens from the start");
        let first = match address {
            Some(address) => machine_address(&address, bound.port()).map_err(ControlError::usage)?,
            None if bound.ip().is_unspecified() => {
                return Err(ControlError::usage(format!(
                    "this machine listens on {bound}, which does not say where others reach it\nsay so with `--address HOST`"
                )));
            }
            None => bound.to_string(),
        };
        let (invitation, expires) =
            (Invitation::new(role, first.clone(), self.authority.fingerprint), now() + lasts.as_secs());
        self.change(|registry| registry.invite(&invitation, name, expires, now())).await?;
        Ok(NewInvitation { invitation: invitation.to_string(), first, expires })
    }

    fn status_of(&self, id: &str, member: &MemberRecord) -> MachineStatus {
        let (reported, watch) = (self.connected.report_of(id), self.front.watch(id));
        let trouble = watch.as_ref().and_then(|watch| watch.trouble.borrow().clone());
        let (workers, wanted) = (watch.map(|watch| watch.offered()), self.releases.borrow());
        let failure = reported.as_ref().and_then(|reported| reported.failure.clone()).map(|(_, cause)| cause);
        let state = match &reported {
            None => MachineState::Away,
            Some(_) if member.role == MachineRole::Front => MachineState::Up,
            Some(_) if trouble.is_some() => MachineState::Unreachable,
            Some(_) if failure.is_some() => MachineState::Failed,
            Some(_) if self.held_back.borrow().contains(id) => MachineState::Behind,
            Some(reported) if reported.releases != *wanted => MachineState::Updating,
            Some(_) if workers.is_none_or(|count| count == 0) => MachineState::Starting,
            Some(_) => MachineState::Up,
        };
        MachineStatus {
            error: trouble.or(failure),
            address: member.address.clone(),
            workers,
            version: reported.map(|reported| reported.version).filter(|version| !version.is_empty()),
            expires: Some(member.expires),
            ..MachineStatus::new(&member.name, member.role, state)
        }
    }
}
