//! The round trip to servers and databases: the time that connecting takes. Nothing is sent.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use forecourt_config::{Endpoint, ServerAddress};
use forecourt_runtime::unix;

use super::user::User;
use super::verdict::{self, Verdict};
use super::{Subject, side_by_side};
use forecourt_command::output::milliseconds;

const MAX_LINKS: usize = 64;
/// MySQL shuts a host out after a hundred connections in a row that say nothing.
const TRIES: usize = 3;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(8);
const FAR_SERVER_MILLISECONDS: f64 = 20.0;
const FAR_DATABASE_MILLISECONDS: f64 = 2.0;
const QUERIES_PER_PAGE: f64 = 50.0;

#[derive(Clone, PartialEq)]
pub struct Link {
    pub name: String,
    pub is_database: bool,
    pub endpoint: Endpoint,
}

struct Trip {
    /// The shortest.
    milliseconds: f64,
    /// Then a long time only tells of a busy processor.
    is_on_this_machine: bool,
}

/// Without our own workers, which the keeper watches.
pub fn servers(subject: &Subject) -> Vec<Link> {
    let link = |pool: &str, address: ServerAddress| Link {
        name: format!("the pool {pool}"),
        is_database: false,
        endpoint: address.endpoint,
    };
    if let Some(plan) = &subject.plan {
        let servers = plan.pools.iter().flat_map(|pool| {
            pool.servers.iter().chain(&pool.backups).map(|server| link(&pool.name, server.address.clone()))
        });
        return servers.collect();
    }
    let pools = subject.server.iter().flat_map(|server| &server.pools);
    let servers = pools.flat_map(|pool| {
        let outside = pool.servers.iter().filter(|server| server.name == server.address);
        outside.filter_map(|server| Some(link(&pool.name, server.address.parse().ok()?)))
    });
    servers.collect()
}

/// A socket's file may let us in and keep the server out, so it is tried as `user`, if that is given.
pub fn check(mut links: Vec<Link>, user: Option<User>) -> Verdict {
    let more = links.drain(links.len().min(MAX_LINKS)..).count();
    let trips = side_by_side(links.clone(), PATIENCE, move |link| {
        let is_user = user.as_ref().is_some_and(|user| user.take_over_thread().is_ok());
        measure(&link.endpoint).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied if is_user => {
                io::Error::other("the server's user may not connect")
            }
            _ => error,
        })
    });
    let trips = trips.into_iter().map(|trip| trip.unwrap_or(Err(io::ErrorKind::TimedOut.into())));
    let rest = (more > 0).then(|| Verdict::reading(format!("{more} more were not checked")));
    links.iter().zip(trips).map(|(link, trip)| judge(link, trip)).chain(rest).collect()
}

fn judge(link: &Link, trip: io::Result<Trip>) -> Verdict {
    let (name, role) = (&link.name, if link.is_database { "database" } else { "server" });
    let place = match &link.endpoint {
        Endpoint::Tcp(address) => format!("{name} at {address}"),
        Endpoint::Unix(path) => format!("{name} at {}", path.display()),
    };
    let trip = match trip {
        Ok(trip) => trip,
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            return Verdict::reading(format!("{place}: not checked, since this user may not connect"));
        }
        Err(error) => {
            let (figures, title) = (format!("{place}: {error}"), format!("A {role} cannot be reached"));
            let advice =
                "Start it, or mend its address, its socket's owner and mode, or the firewall between.";
            return Verdict::reading(&figures).with([verdict::finding(
                &format!("{role}-unreachable"),
                title,
                figures,
                advice,
            )]);
        }
    };
    let figures = format!("{place}: a round trip takes {}", milliseconds(trip.milliseconds));
    let (far, advice) = if link.is_database {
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
        .then(|| verdict::finding(&format!("{role}-far"), format!("A {role} is far away"), &figures, advice));
    Verdict::reading(figures).with(finding)
}

fn measure(endpoint: &Endpoint) -> io::Result<Trip> {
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

/// `connect` tells whether the other end is on this machine.
fn shortest(connect: impl Fn() -> io::Result<bool>) -> io::Result<Trip> {
    let once = || {
        let start = Instant::now();
        connect().map(|is_on_this_machine| Trip {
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
            let link = Link { name: String::new(), is_database, endpoint: Endpoint::Tcp(String::new()) };
            judge(&link, Ok(Trip { milliseconds, is_on_this_machine })).kinds()
        };
        assert_eq!(
            [kinds(true, 5.0, false), kinds(false, 5.0, false), kinds(true, 90.0, true)],
            ["database-far", "", ""]
        );
    }
}
