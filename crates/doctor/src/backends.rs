//! Measures the round trip to origin servers and databases, as the time that connecting takes. No data is sent.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use forecourt_config::{Endpoint, ServerAddress};
use forecourt_runtime::unix;

use super::result::{self, CheckResult};
use super::user::ProcessUser;
use super::{Installation, in_parallel};
use forecourt_command::output::milliseconds;

const MAX_BACKENDS: usize = 64;
/// The connections made to each address. MySQL blocks a host after a hundred silent connections in a row.
const TRIES: usize = 3;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(8);
const FAR_SERVER_MILLISECONDS: f64 = 20.0;
const FAR_DATABASE_MILLISECONDS: f64 = 2.0;
const QUERIES_PER_PAGE: f64 = 50.0;

/// An origin server or a database whose round trip is measured.
#[derive(Clone, PartialEq)]
pub struct Backend {
    pub name: String,
    pub is_database: bool,
    pub endpoint: Endpoint,
}

struct ConnectTime {
    /// The shortest time that a connection took.
    milliseconds: f64,
    /// On this machine a long time means a busy processor, and not distance.
    is_on_this_machine: bool,
}

/// The pools' origin servers. Forecourt's own workers are left out, because the keeper watches them.
pub fn servers(install: &Installation) -> Vec<Backend> {
    let backend = |pool: &str, address: ServerAddress| Backend {
        name: format!("the pool {pool}"),
        is_database: false,
        endpoint: address.endpoint,
    };
    if let Some(plan) = &install.plan {
        let servers = plan.pools.iter().flat_map(|pool| {
            pool.servers.iter().chain(&pool.backups).map(|server| backend(&pool.name, server.address.clone()))
        });
        return servers.collect();
    }
    let pools = install.server.iter().flat_map(|server| &server.pools);
    let servers = pools.flat_map(|pool| {
        let outside = pool.servers.iter().filter(|server| server.name == server.address);
        outside.filter_map(|server| Some(backend(&pool.name, server.address.parse().ok()?)))
    });
    servers.collect()
}

/// Connects to the backends in parallel. A unix socket may admit this command's user but not the server's, so the
/// connections are made as `user` where that is given and possible.
pub fn check(mut backends: Vec<Backend>, user: Option<ProcessUser>) -> CheckResult {
    let more = backends.drain(backends.len().min(MAX_BACKENDS)..).count();
    let trips = in_parallel(backends.clone(), TIMEOUT, move |backend| {
        let is_user = user.as_ref().is_some_and(|user| user.switch_thread().is_ok());
        measure(&backend.endpoint).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied if is_user => {
                io::Error::other("the server's user may not connect")
            }
            _ => error,
        })
    });
    let trips = trips.into_iter().map(|trip| trip.unwrap_or(Err(io::ErrorKind::TimedOut.into())));
    let rest = (more > 0).then(|| CheckResult::reading(format!("{more} more were not checked")));
    backends.iter().zip(trips).map(|(backend, trip)| judge(backend, trip)).chain(rest).collect()
}

fn judge(backend: &Backend, trip: io::Result<ConnectTime>) -> CheckResult {
    let (name, role) = (&backend.name, if backend.is_database { "database" } else { "server" });
    let place = match &backend.endpoint {
        Endpoint::Tcp(address) => format!("{name} at {address}"),
        Endpoint::Unix(path) => format!("{name} at {}", path.display()),
    };
    let trip = match trip {
        Ok(trip) => trip,
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            return CheckResult::reading(format!("{place}: not checked, since this user may not connect"));
        }
        Err(error) => {
            let (figures, title) = (format!("{place}: {error}"), format!("A {role} cannot be reached"));
            let advice =
                "Start it, or mend its address, its socket's owner and mode, or the firewall between.";
            let finding = result::finding(&format!("{role}-unreachable"), title, &figures, advice);
            return CheckResult::reading(figures).with([finding]);
        }
    };
    let figures = format!("{place}: a round trip takes {}", milliseconds(trip.milliseconds));
    let (far, advice) = if backend.is_database {
        let cost = milliseconds(QUERIES_PER_PAGE * trip.milliseconds);
        let advice = format!(
            "A page with {QUERIES_PER_PAGE} queries holds its worker {cost} longer. Run the two in one network."
        );
        (FAR_DATABASE_MILLISECONDS, advice)
    } else {
        let advice = "Every request that is not a hit waits for that, and a new connection doubles it. \
                      Unless this machine is meant to be near the visitors instead, run the two in one network.";
        (FAR_SERVER_MILLISECONDS, advice.into())
    };
    let is_far = !trip.is_on_this_machine && trip.milliseconds >= far;
    let finding = is_far
        .then(|| result::finding(&format!("{role}-far"), format!("A {role} is far away"), &figures, advice));
    CheckResult::reading(figures).with(finding)
}

fn measure(endpoint: &Endpoint) -> io::Result<ConnectTime> {
    let address = match endpoint {
        Endpoint::Unix(path) => {
            return shortest(|| {
                unix::with_short_address(path, |path| UnixStream::connect(path)).map(|_| true)
            });
        }
        Endpoint::Tcp(address) => address,
    };
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in address.to_socket_addrs()? {
        let connect =
            || Ok(TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)?.local_addr()?.ip() == address.ip());
        outcome = outcome.or_else(|_| shortest(connect));
    }
    outcome
}

/// Times a few connections and keeps the fastest. `connect` returns whether the peer is on this machine.
fn shortest(connect: impl Fn() -> io::Result<bool>) -> io::Result<ConnectTime> {
    let once = || {
        let start = Instant::now();
        connect().map(|is_on_this_machine| ConnectTime {
            milliseconds: start.elapsed().as_secs_f64() * 1000.0,
            is_on_this_machine,
        })
    };
    let first = once()?;
    let others = (1..TRIES).map_while(|_| once().ok());
    Ok(others.fold(first, |best, trip| if trip.milliseconds < best.milliseconds { trip } else { best }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_must_be_nearer_than_a_server_and_this_machine_is_never_far() {
        let kinds = |is_database, milliseconds, is_on_this_machine| {
            let backend =
                Backend { name: String::new(), is_database, endpoint: Endpoint::Tcp(String::new()) };
            judge(&backend, Ok(ConnectTime { milliseconds, is_on_this_machine })).kinds()
        };
        assert_eq!(
            [kinds(true, 5.0, false), kinds(false, 5.0, false), kinds(true, 90.0, true)],
            ["database-far", "", ""]
        );
    }
}
