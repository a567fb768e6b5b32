//! An invitation: one word that says where the first machine is, how to recognise it, and the secret that it expects.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::{MachineRole, fingerprint, hex, random_bytes};

/// The start of every invitation. Its number is the version of the format.
const PREFIX: &str = "fc1.";
/// The bytes of checksum, which are enough to notice that an invitation was cut short or mistyped.
const CHECK: usize = 3;

/// What a new machine needs to join. It displays as the word that the operator copies.
#[derive(Clone, PartialEq)]
pub struct Invitation {
    pub role: MachineRole,
    /// The first machine's address, as `host:port`.
    pub first: String,
    /// The fingerprint of the authority.
    pub(crate) cluster: [u8; 16],
    pub(crate) secret: [u8; 16],
}

impl Invitation {
    /// An invitation with a new random secret.
    pub(crate) fn new(role: MachineRole, first: String, cluster: [u8; 16]) -> Self {
        Self { role, first, cluster, secret: random_bytes() }
    }

    /// The hash of a secret, which is stored in place of the secret itself.
    pub(crate) fn hash_of(secret: &[u8]) -> String {
        hex(&fingerprint(secret))
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (content, check) = bytes.split_last_chunk::<CHECK>()?;
        let (role, rest) = content.split_first().filter(|_| fingerprint(content).starts_with(check))?;
        let (cluster, rest) = rest.split_first_chunk()?;
        let (secret, first) = rest.split_first_chunk()?;
        let role = if *role == b'f' { MachineRole::Front } else { MachineRole::Worker };
        Some(Self { role, first: String::from_utf8(first.into()).ok()?, cluster: *cluster, secret: *secret })
    }
}

impl fmt::Display for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = if self.role == MachineRole::Front { b"f" } else { b"w" };
        let mut bytes = [&role[..], &self.cluster, &self.secret, self.first.as_bytes()].concat();
        bytes.extend_from_slice(&fingerprint(&bytes)[..CHECK]);
        write!(f, "{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl FromStr for Invitation {
    type Err = &'static str;

    /// Parses an invitation and ignores white space, since a terminal or a mail may have broken it into lines.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text: String = text.trim_start_matches('\u{feff}').split_whitespace().collect();
        let Some(rest) = text.strip_prefix(PREFIX) else {
            let version =
                text.strip_prefix("fc").and_then(|rest| rest.split_once('.')?.0.parse::<u32>().ok());
            return Err(match version {
                Some(_) => "this invitation is from a later Forecourt\ninstall the same release here",
                None => "this is not an invitation\n`forecourt invite` on the first machine prints one",
            });
        };
        let whole = URL_SAFE_NO_PAD.decode(rest).ok().and_then(|bytes| Self::from_bytes(&bytes));
        whole.ok_or("the invitation is cut short or mistyped\ncopy it again")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_survives_line_breaks_but_no_loss() {
        let invitation = Invitation::new(MachineRole::Front, "[fd00::1]:7700".into(), [7; 16]);
        let text = invitation.to_string();
        let (start, end) = text.split_at(40);
        assert!(format!(" {start}\r\n  {end}\n").parse() == Ok(invitation));
        for length in 0..text.len() {
            assert!(text[..length].parse::<Invitation>().is_err());
        }
        assert!(text.replacen("fc1", "fc2", 1).parse::<Invitation>().err().unwrap().contains("later"));
    }
}
