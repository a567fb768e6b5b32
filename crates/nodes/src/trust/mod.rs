//! Who belongs to the cluster, and how a machine proves it.
//!
//! A machine redeems an invitation for a certificate from the cluster's authority. The first machine's registry says
//! whether that certificate still counts.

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

/// The part that a machine plays in the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MachineRole {
    First,
    Front,
    Worker,
}

/// What a certificate says of its holder. A machine's name can be given again, but its ID never is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MachineId {
    pub id: String,
    pub role: MachineRole,
}

impl MachineId {
    /// The first machine, whose ID is fixed.
    pub fn first() -> Self {
        Self { id: "first".into(), role: MachineRole::First }
    }

    /// The DNS name in the machine's certificate.
    pub fn host_name(&self) -> String {
        format!("{}.{}.forecourt", self.id, self.role)
    }

    /// Reads the ID and the role from a certificate, which must have been verified already.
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

/// The first half of the SHA-256 of the bytes.
pub fn fingerprint(bytes: &[u8]) -> [u8; 16] {
    digest(&SHA256, bytes).as_ref()[..16].try_into().expect("the digest is longer")
}
