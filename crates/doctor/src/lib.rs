//! `forecourt doctor`. The server judges its traffic, and the checks here judge the host.
//!
//! Each check measures first, and then judges what it has measured in a pure function.

mod certificates;
mod databases;
mod disk;
mod estimate;
mod isolation;
mod links;
mod names;
mod print;
mod system;
mod user;
mod verdict;
mod workers;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use clap::ValueEnum;
use estimate::Estimate;
use forecourt_admin::{Client, ClientError, Finding, Findings, PoolWork, SiteCookies};
use forecourt_command::Failure;
use forecourt_command::instance::FileArg;
use forecourt_command::output::{self, Format};
use forecourt_config::Plan;
use forecourt_keeper::Capacity;
use serde::Serialize;
use user::User;
use verdict::Verdict;

/// For all checks, which run side by side. Only one that hangs needs it.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    /// Leave out these checks of the host
    #[arg(long, value_name = "CHECK,...", value_delimiter = ',')]
    skip: Vec<Check>,
    #[command(flatten)]
    config: FileArg,
    #[command(flatten)]
    pub format: Format,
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
    Isolation,
}

/// What is known before anything is measured.
struct Subject {
    state_dir: PathBuf,
    machine: Capacity,
    /// `None` for a server that runs without a file.
    plan: Option<Plan>,
    /// The configuration file, if there is one.
    file: PathBuf,
    /// These are there while Forecourt runs.
    server: Option<forecourt_server::Report>,
    keeper: Option<forecourt_keeper::KeeperReport>,
    traffic: Option<Findings>,
}

#[derive(Serialize)]
struct Report {
    running: bool,
    traffic: Option<Traffic>,
    /// Why there is no `traffic`.
    traffic_error: Option<String>,
    /// Those from traffic, the costliest first, and then those of the host.
    findings: Vec<Listed>,
    /// What each site's origin has been seen to set.
    cookies: Vec<SiteCookies>,
    host: Vec<Reading>,
    estimate: Option<Estimate>,
}

/// How much the server's findings rest on.
#[derive(Serialize)]
struct Traffic {
    seconds: u64,
    requests: u64,
    application_seconds: f64,
}

#[derive(Serialize)]
struct Listed {
    /// `None` for a finding from traffic.
    check: Option<Check>,
    #[serde(flatten)]
    finding: Finding,
}

#[derive(Serialize)]
struct Reading {
    check: Check,
    text: String,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let (mut subject, traffic_error) = Subject::find(&args.config)?;
    let of_traffic = subject.traffic.iter_mut().flat_map(|traffic| traffic.findings.drain(..));
    let findings = of_traffic.map(|finding| Listed { check: None, finding }).collect();
    let subject = Arc::new(subject);
    let mut report = Report {
        running: subject.server.is_some(),
        findings,
        traffic: subject.traffic.as_ref().map(
            |&Findings { seconds, requests, application_seconds, .. }| Traffic {
                seconds,
                requests,
                application_seconds,
            },
        ),
        traffic_error,
        cookies: subject.traffic.iter().flat_map(|traffic| traffic.cookies.clone()).collect(),
        host: Vec::new(),
        estimate: estimate::of(&subject),
    };
    let checks: Vec<_> =
        Check::value_variants().iter().copied().filter(|check| !args.skip.contains(check)).collect();
    let verdicts = side_by_side(checks.clone(), PATIENCE, move |check| check.run(&subject));
    for (check, verdict) in checks.into_iter().zip(verdicts) {
        let Verdict { readings, findings } =
            verdict.unwrap_or_else(|| Verdict::reading("not checked: it took too long"));
        report.host.extend(readings.into_iter().map(|text| Reading { check, text }));
        report.findings.extend(findings.into_iter().map(|finding| Listed { check: Some(check), finding }));
    }
    if args.format.json {
        output::json(&report);
    } else {
        print::lines(&report).iter().for_each(output::line);
    }
    Ok(())
}

impl Subject {
    /// Also tells why the traffic is not known, if it is not.
    fn find(config: &FileArg) -> Result<(Self, Option<String>), Failure> {
        let plan = if config.is_absent() { None } else { Some(config.read()?.plan()?) };
        let state_dir = config.state_dir(None)?;
        let client = Client::new(&state_dir);
        let server = match client.status() {
            Err(ClientError::NotRunning(_)) => None,
            status => Some(status?),
        };
        let traffic = client.findings();
        let error = traffic.as_ref().err().map(ToString::to_string);
        let keeper = forecourt_keeper::KeeperClient::new(&state_dir).status().ok();
        let file = config.absolute_path()?;
        Ok((
            Self {
                state_dir,
                machine: Capacity::of_machine(),
                plan,
                file,
                server,
                keeper,
                traffic: traffic.ok(),
            },
            error,
        ))
    }

    fn traffic_of(&self, pool: &str) -> Option<&PoolWork> {
        self.traffic.as_ref()?.pools.iter().find(|traffic| traffic.name == pool)
    }
}

impl Check {
    fn run(self, subject: &Subject) -> Verdict {
        match self {
            Self::Disk => disk::check(subject),
            Self::Files => system::check_files(subject),
            Self::Swap => system::check_swap(subject),
            Self::Servers => {
                let user = subject.server.as_ref().and_then(|server| User::of_process(server.pid));
                links::check(links::servers(subject), user)
            }
            Self::Databases => databases::check(subject),
            Self::Certificates => certificates::check(subject),
            Self::Names => names::check(subject),
            Self::Workers => workers::check(subject),
            Self::Isolation => isolation::check(subject),
        }
    }
}

/// Gives each item a thread. A disk or a resolver cannot be interrupted, so one that is late gives `None`, and is
/// left to end with the process.
fn side_by_side<T: Send + 'static, U: Send + 'static>(
    items: Vec<T>,
    patience: Duration,
    work: impl Fn(T) -> U + Clone + Send + 'static,
) -> Vec<Option<U>> {
    let deadline = Instant::now() + patience;
    let start = |item| {
        let (work, (sender, receiver)) = (work.clone(), mpsc::channel());
        let _ = std::thread::Builder::new().spawn(move || sender.send(work(item)));
        receiver
    };
    let outcomes: Vec<_> = items.into_iter().map(start).collect();
    outcomes
        .iter()
        .map(|outcome| outcome.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_that_hangs_is_given_up() {
        let (_held, never) = mpsc::channel::<()>();
        assert!(side_by_side(vec![never], Duration::from_millis(10), |never| never.recv())[0].is_none());
    }
}
