//! What an earlier release has written still opens whole: see `fixtures/README.md`.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::node::Installed;
use crate::protocol::Members;
use crate::store;
use crate::trust::{ClusterCa, Credentials, Invitation, MachineRole, Registry};

const MADE: u64 = 1_798_218_901;
const INVITATION: &str = "fc1.Zume5NpFN_0YuptEydvH_Z2sEOVV1_R8bYk6jhY-YqZUMTI3LjAuMC4xOjc3MDCstyk";

fn path(name: &str) -> PathBuf {
    Path::new("../../fixtures/0.1").join(name)
}

/// Fails if saving it again would lose anything.
#[track_caller]
fn load<T: DeserializeOwned + Serialize>(name: &str) -> T {
    let (content, mut stored): (T, Value) =
        (store::load(&path(name)).unwrap().unwrap(), store::load(&path(name)).unwrap().unwrap());
    stored.as_object_mut().unwrap().remove("format");
    assert!(contains(&serde_json::to_value(&content).unwrap(), &stored), "{name} is not read whole");
    content
}

fn contains(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(fields) => fields.iter().all(|(name, value)| contains(&whole[name], value)),
        _ => whole == part,
    }
}

#[test]
fn the_first_machine_knows_its_node_and_admits_whom_it_has_invited() {
    let authority = path("first/state/nodes/authority.json");
    assert!(authority.exists(), "opening it would make another");
    let node = Credentials::of(load("node/identity.json")).unwrap();
    assert_eq!(node.cluster, ClusterCa::open(&authority, MADE).unwrap().fingerprint);

    let mut registry: Registry = load("first/state/nodes/register.json");
    assert_eq!((&*registry.members[&node.peer.id].name, registry.revoked.len()), ("two", 1));
    let invitation: Invitation = INVITATION.parse().unwrap();
    let (peer, name) = registry.redeem(&invitation.secret, "host", MADE).unwrap();
    assert_eq!((peer.role, &*name), (MachineRole::Front, "second"));
}

#[test]
fn a_node_remembers_the_members_and_its_release() {
    let members: Members = load("node/state/members.json");
    assert_eq!((&*members.nodes[0].name, members.revoked.len()), ("two", 1));
    assert_eq!(load::<Installed>("node/state/releases.json").releases()["app"], "caf7fb917106");
}
