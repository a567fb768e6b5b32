//! `forecourt doctor`. The server supplies the findings about its traffic. This crate adds the checks of the host, and
//! prints the report.
//!
//! Each check has a module, which measures first and then judges the measurements in a pure function.

mod backends;
mod certificates;
mod databases;
mod disk;
mod estimate;
mod isolation;
mod names;
mod print;
mod result;
mod sites;
mod system;
mod user;
mod wordpress;
mod workers;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use clap::ValueEnum;
use estimate::Estimate;
use forecourt_admin::{AdminClient, ClientError, Finding, Findings, PoolWork, SiteCookies};
use forecourt_command::instance::{CommonArgs, FileArg};
use forecourt_command::{Failure, output};
use forecourt_config::Plan;
use forecourt_keeper::Capacity;
use result::CheckResult;
use serde::Serialize;
use user::ProcessUser;

/// The time limit for all checks, which run in parallel. Only a check that hangs reaches it.
const TIMEOUT: Duration = Duration::from_secs(15);

/// The options of `forecourt doctor`.
#[derive(clap::Args)]
pub struct Args {
    /// Leave out these checks of the host
    #[arg(long, value_name = "CHECK,...", value_delimiter = ',')]
    skip: Vec<Check>,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Check {
    Disk,
    Files,
    Swap,
    Servers,
    Databases,
    Certificates,
    Names,
    Workers,
    Sites,
    Isolation,
}

/// What the checks examine: the configuration, the machine, and the reports of the running processes.
struct Installation {
    state_dir: PathBuf,
    machine: Capacity,
    /// `None` for a server that runs without a file.
    plan: Option<Plan>,
    /// The path of the configuration file, which need not exist.
    file: PathBuf,
    /// This report and the next two are `None` unless Forecourt is running.
    server: Option<forecourt_server::StatusReport>,
    keeper: Option<forecourt_keeper::KeeperReport>,
    traffic: Option<Findings>,
    troubles: Vec<forecourt_server::Trouble>,
}

/// The command's output, which is also its JSON.
#[derive(Default, Serialize)]
struct DoctorReport {
    running: bool,
    traffic: Option<TrafficSummary>,
    /// Why `traffic` is missing.
    traffic_error: Option<String>,
    /// The findings from traffic, the costliest first, and then the findings about the host.
    findings: Vec<ListedFinding>,
    /// The cookies that each site's origin has been seen to set.
    cookies: Vec<SiteCookies>,
    host: Vec<Measurement>,
    estimate: Option<Estimate>,
}

/// The amount of traffic on which the server's findings are based.
#[derive(Serialize)]
struct TrafficSummary {
    seconds: u64,
    requests: u64,
    application_seconds: f64,
}

#[derive(Serialize)]
struct ListedFinding {
    /// `None` for a finding from traffic.
    check: Option<Check>,
    #[serde(flatten)]
    finding: Finding,
}

#[derive(Serialize)]
struct Measurement {
    check: Check,
    text: String,
}

/// Runs the checks and prints the report. Findings do not make the command fail.
pub fn run(args: &Args) -> Result<(), Failure> {
    let (mut install, traffic_error) = Installation::find(&args.common.config)?;
    let of_traffic = install.traffic.iter_mut().flat_map(|traffic| traffic.findings.drain(..));
    let findings = of_traffic.map(|finding| ListedFinding { check: None, finding }).collect();
    let install = Arc::new(install);
    let summary = |&Findings { seconds, requests, application_seconds, .. }: &Findings| TrafficSummary {
        seconds,
        requests,
        application_seconds,
    };
    let mut report = DoctorReport {
        running: install.server.is_some(),
        findings,
        traffic: install.traffic.as_ref().map(summary),
        traffic_error,
        cookies: install.traffic.iter().flat_map(|traffic| traffic.cookies.clone()).collect(),
        host: Vec::new(),
        estimate: estimate::of(&install),
    };
    let checks: Vec<_> =
        Check::value_variants().iter().copied().filter(|check| !args.skip.contains(check)).collect();
    let results = in_parallel(checks.clone(), TIMEOUT, move |check| check.run(&install));
    for (check, result) in checks.into_iter().zip(results) {
        let CheckResult { readings, findings } =
            result.unwrap_or_else(|| CheckResult::reading("not checked: it took too long"));
        report.host.extend(readings.into_iter().map(|text| Measurement { check, text }));
        let listed = |finding| ListedFinding { check: Some(check), finding };
        report.findings.extend(findings.into_iter().map(listed));
    }
    if args.common.format.json {
        output::json(&report);
    } else {
        print::lines(&report).iter().for_each(output::line);
    }
    Ok(())
}

impl Installation {
    /// Gathers the configuration and the reports. The second value says why the traffic is unknown, if it is.
    fn find(config: &FileArg) -> Result<(Self, Option<String>), Failure> {
        let plan = if config.is_absent() { None } else { Some(config.tolerant_plan()?) };
        let state_dir = config.state_dir(None)?;
        let client = AdminClient::new(&state_dir);
        let server = match client.status() {
            Err(ClientError::NotRunning(_)) => None,
            status => Some(status?),
        };
        let traffic = client.findings();
        let error = traffic.as_ref().err().map(ToString::to_string);
        let keeper = forecourt_keeper::KeeperClient::new(&state_dir).status().ok();
        let file = config.absolute_path()?;
        let machine = Capacity::of_machine();
        let troubles = client.troubles().unwrap_or_default();
        Ok((Self { state_dir, machine, plan, file, server, keeper, traffic: traffic.ok(), troubles }, error))
    }

    fn traffic_of(&self, pool: &str) -> Option<&PoolWork> {
        self.traffic.as_ref()?.pools.iter().find(|traffic| traffic.name == pool)
    }
}

impl Check {
    fn run(self, install: &Installation) -> CheckResult {
        match self {
            Self::Disk => disk::check(install),
            Self::Files => system::check_files(install),
            Self::Swap => system::check_swap(install),
            Self::Servers => {
                let user = install.server.as_ref().and_then(|server| ProcessUser::of_process(server.pid));
                backends::check(backends::servers(install), user)
            }
            Self::Databases => databases::check(install),
            Self::Certificates => certificates::check(install),
            Self::Names => names::check(install),
            Self::Workers => workers::check(install),
            Self::Sites => sites::check(install),
            Self::Isolation => isolation::check(install),
        }
    }
}

/// Runs `work` on each item in a thread of its own. A disk or a resolver cannot be interrupted, so a thread that misses
/// the deadline gives `None` and is left to end with the process.
fn in_parallel<T: Send + 'static, U: Send + 'static>(
    items: Vec<T>,
    timeout: Duration,
    work: impl Fn(T) -> U + Clone + Send + 'static,
) -> Vec<Option<U>> {
    let deadline = Instant::now() + timeout;
    let start = |item| {
        let (work, (sender, receiver)) = (work.clone(), mpsc::channel());
        let _ = std::thread::Builder::new().spawn(move || sender.send(work(item)));
        receiver
    };
    let outcomes: Vec<_> = items.into_iter().map(start).collect();
    let time_left = || deadline.saturating_duration_since(Instant::now());
    outcomes.iter().map(|outcome| outcome.recv_timeout(time_left()).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_that_hangs_is_given_up() {
        let (_held, never) = mpsc::channel::<()>();
        assert!(in_parallel(vec![never], Duration::from_millis(10), |never| never.recv())[0].is_none());
    }
}
