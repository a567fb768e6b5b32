//! The first machine's record of invitations and members. It has no clock and no file: times are seconds since 1970.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Invitation, LIFETIME, MachineId, MachineRole, hex, random_bytes};
use crate::{Error, Result, date};

const MAX_MEMBERS: usize = 100;
const MAX_INVITATIONS: usize = 1000;
const MAX_NAME: usize = 32;
const INVITE_AGAIN: &str = "`forecourt invite` on the first machine prints a new one";

/// The invitations, the members and the revoked machines, as they are stored.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct Registry {
    /// The invitations, by the hash of their secret. Used ones stay for a while, so that a refusal can give the
    /// reason.
    invitations: BTreeMap<String, Invited>,
    /// The members, by ID.
    pub members: BTreeMap<String, MemberRecord>,
    /// The revoked machines, by ID. They stay until their certificates have expired.
    pub revoked: BTreeMap<String, Revoked>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
struct Invited {
    role: MachineRole,
    name: Option<String>,
    expires: u64,
    used: Option<(String, u64)>,
}

/// What the first machine knows of one member.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct MemberRecord {
    pub name: String,
    pub role: MachineRole,
    /// Where fronts reach a worker node.
    pub address: Option<String>,
    /// When the member's latest certificate expires.
    pub expires: u64,
}

/// The name of a revoked machine, and the time of its revocation.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Revoked {
    name: String,
    at: u64,
}

impl Registry {
    /// Records an invitation. If it has a `name`, the machine that redeems it replaces the member with that name.
    pub fn invite(
        &mut self,
        invitation: &Invitation,
        name: Option<String>,
        expires: u64,
        now: u64,
    ) -> Result<()> {
        self.forget_old(now);
        let is_spent = |invited: &Invited| invited.used.is_some() || invited.expires <= now;
        if self.invitations.len() >= MAX_INVITATIONS {
            self.invitations.retain(|_, invited| !is_spent(invited));
        }
        if self.invitations.len() >= MAX_INVITATIONS {
            return Err(Error::new(format!("{MAX_INVITATIONS} invitations are open already")));
        }
        let invited = Invited { role: invitation.role, name, expires, used: None };
        self.invitations.insert(Invitation::hash_of(&invitation.secret), invited);
        Ok(())
    }

    /// Uses up an invitation, and returns the new member and its name. After an error the caller must discard this
    /// registry.
    pub fn redeem(&mut self, secret: &[u8], host_name: &str, now: u64) -> Result<(MachineId, String)> {
        let (hash, refuse) =
            (Invitation::hash_of(secret), |why| Err(Error::new(format!("{why}\n{INVITE_AGAIN}"))));
        let invited = match self.invitations.get(&hash).cloned() {
            None => return refuse("this cluster does not know the invitation".into()),
            Some(Invited { used: Some((name, at)), .. }) => {
                return refuse(format!("the invitation has been used already, by {name} at {}", date(at)));
            }
            Some(Invited { expires, .. }) if expires <= now => {
                return refuse(format!("the invitation expired at {}", date(expires)));
            }
            Some(invited) => invited,
        };
        self.forget_old(now);
        let name = invited.name.clone().unwrap_or_else(|| self.free_name(host_name));
        let _ = self.revoke(&name, now);
        if self.members.len() >= MAX_MEMBERS {
            let why = format!("the cluster has {MAX_MEMBERS} members: revoke those that are gone");
            return Err(Error::new(why));
        }
        let (peer, role) = (MachineId { id: hex(&random_bytes::<8>()), role: invited.role }, invited.role);
        let member = MemberRecord { name: name.clone(), role, address: None, expires: now + LIFETIME };
        self.members.insert(peer.id.clone(), member);
        self.invitations.insert(hash, Invited { used: Some((name.clone(), now)), ..invited });
        Ok((peer, name))
    }

    /// Takes the member with this name out of the cluster.
    pub fn revoke(&mut self, name: &str, now: u64) -> Result<()> {
        let Some((id, _)) = self.members.extract_if(.., |_, member| member.name == name).next() else {
            let names: Vec<_> = self.members.values().map(|member| member.name.as_str()).collect();
            let names = if names.is_empty() { "none".into() } else { names.join(", ") };
            return Err(Error::new(format!("no member is named `{name}`\nthe members are: {names}")));
        };
        self.revoked.insert(id, Revoked { name: name.into(), at: now });
        Ok(())
    }

    /// The member with this ID, or why the machine is not one. A valid certificate alone does not make a member.
    pub fn member(&self, id: &str) -> Result<&MemberRecord> {
        self.members.get(id).ok_or_else(|| {
            let why = self.revoked.get(id).map_or("this machine is not a member".into(), |revoked| {
                format!("{} was revoked at {}", revoked.name, date(revoked.at))
            });
            Error::permanent(format!("{why}\nit needs a new invitation to join again"))
        })
    }

    fn free_name(&self, host_name: &str) -> String {
        let letters =
            host_name.split('.').next().unwrap_or_default().chars().filter(|letter| is_plain(*letter));
        let stem: String = letters.skip_while(|letter| *letter == '-').take(MAX_NAME - 4).collect();
        let stem = if check_name(&stem).is_ok() { stem } else { "node".into() };
        let mut names =
            (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}-{number}") });
        let is_free = |name: &String| self.members.values().all(|member| member.name != *name);
        names.find(is_free).expect("the numbers do not end")
    }

    fn forget_old(&mut self, now: u64) {
        self.invitations.retain(|_, invited| now < invited.expires + LIFETIME);
        self.members.retain(|_, member| now <= member.expires);
        self.revoked.retain(|_, revoked| now <= revoked.at + 2 * LIFETIME);
    }
}

/// Fails with the reason if a machine cannot have this name.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_sound =
        (1..=MAX_NAME).contains(&name.len()) && name.chars().all(is_plain) && !name.starts_with('-');
    match name {
        "first" => Err("`first` is the first machine's own name".into()),
        _ if is_sound => Ok(()),
        _ => {
            Err(format!("`{name}` cannot name a machine: use up to {MAX_NAME} letters, digits, `-` and `_`"))
        }
    }
}

fn is_plain(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn invite(registry: &mut Registry, name: Option<&str>) -> [u8; 16] {
        let invitation = Invitation::new(MachineRole::Worker, "a:1".into(), [0; 16]);
        registry.invite(&invitation, name.map(Into::into), 100, 0).unwrap();
        invitation.secret
    }

    fn refusal(registry: &Registry, secret: &[u8], now: u64) -> String {
        registry.clone().redeem(secret, "host", now).unwrap_err().to_string()
    }

    #[test]
    fn an_invitation_works_once_and_only_in_time() {
        let mut registry = Registry::default();
        let secret = invite(&mut registry, None);
        assert!(refusal(&registry, &secret, 100).contains("expired at 1970-01-01T00:01:40"));
        assert!(refusal(&registry, &[0; 16], 1).contains("does not know"));
        registry.redeem(&secret, "web.example.org", 99).unwrap();
        assert!(refusal(&registry, &secret, 99).contains("used already, by web at"));
    }

    #[test]
    fn a_machine_cannot_take_a_name_but_an_invitation_can_give_it() {
        let mut registry = Registry::default();
        let mut join = |name, host| {
            let secret = invite(&mut registry, name);
            registry.redeem(&secret, host, 1).unwrap()
        };
        let (old, _) = join(None, "web");
        assert_eq!(["web", "../\n", "first"].map(|host| join(None, host).1), ["web-2", "node", "node-2"]);
        let (new, name) = join(Some("web"), "other");
        assert_eq!(registry.member(&new.id).unwrap().name, name);
        assert!(registry.member(&old.id).err().unwrap().to_string().contains("web was revoked"));
    }
}
