//! Who belongs to the cluster, and how a machine proves it.

mod authority;
mod credentials;
mod invitation;
mod registry;

use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use forecourt_control::random_bytes;
pub use forecourt_wire::syntax::hex;
use serde::{Deserialize, Serialize};

pub use authority::{ClusterCa, LIFETIME};
pub use credentials::{Credentials, NewKey, StoredIdentity, for_invitation};
pub use invitation::Invitation;
pub use registry::{MemberRecord, Registry, check_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MachineRole {
    First,
    Front,
    Worker,
}

/// What a certificate says of its holder. A name can be given again, but an id never is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MachineId {
    pub id: String,
    pub role: MachineRole,
}

impl MachineId {
    pub fn first() -> Self {
        Self { id: "first".into(), role: MachineRole::First }
    }

    /// The name in its certificate.
    pub fn host_name(&self) -> String {
        format!("{}.{}.forecourt", self.id, self.role)
    }

    /// For a certificate that has been verified.
    pub fn of(certificate: &[u8]) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let names = parsed.subject_alternative_name().ok()??;
        let x509_parser::extensions::GeneralName::DNSName(name) = names.value.general_names.first()? else {
            return None;
        };
        let (id, role) = name.strip_suffix(".forecourt")?.split_once('.')?;
        Some(Self { id: id.into(), role: serde_json::from_value(role.into()).ok()? })
    }
}

impl fmt::Display for MachineRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

pub fn fingerprint(bytes: &[u8]) -> [u8; 16] {
    digest(&SHA256, bytes).as_ref()[..16].try_into().expect("the digest is longer")
}
