//! The rows of `forecourt status` about the cluster's machines.

use forecourt_command::output::counted;
use forecourt_nodes::{MachineRole, MachineStatus, NodesStatus};
use forecourt_wire::Timestamp;

use super::StatusRow;

/// The rows for this machine and then the others. There are none outside a cluster.
pub fn rows(keeper: &forecourt_keeper::KeeperReport) -> Vec<StatusRow> {
    let status = keeper.nodes.clone().and_then(|status| serde_json::from_value(status).ok());
    let Some(NodesStatus { own, machines }) = status else { return Vec::new() };
    let others = machines.iter().flat_map(|machine| lines(machine, "")).map(|line| format!("  {line}"));
    let all = lines(&own, " (this machine)").into_iter().chain(others);
    all.enumerate().map(|(index, line)| (if index == 0 { "Machines" } else { "" }, line)).collect()
}

fn lines(machine: &MachineStatus, remark: &str) -> Vec<String> {
    let role = match machine.role {
        MachineRole::First => "the first machine",
        MachineRole::Front => "a front",
        MachineRole::Worker => "a worker node",
    };
    let until = |seconds: u64| Timestamp(seconds * 1000).to_utc().date();
    let other_version = machine.version.as_ref().filter(|own| *own != env!("CARGO_PKG_VERSION"));
    let parts = [
        Some(format!("{}{remark}: {}", machine.name, machine.state)),
        Some(machine.address.as_ref().map_or(role.into(), |address| format!("{role} at {address}"))),
        machine.workers.map(|count| counted(count, "worker")),
        other_version.map(|own| format!("version {own}")),
        machine.expires.map(|seconds| format!("certificate until {}", until(seconds))),
    ];
    // Another machine wrote this text, so control characters must not reach the terminal.
    let plain = |line: &str| line.chars().filter(|letter| !letter.is_control()).collect();
    let errors = machine.error.iter().flat_map(|error| error.lines()).map(|line| format!("  {line}"));
    let summary = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
    [summary].into_iter().chain(errors).map(|line| plain(&line)).collect()
}
