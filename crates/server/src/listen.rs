//! Binding the listening sockets.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use crate::StartError;

/// The kernel cuts this to its own limit.
const BACKLOG: i32 = 65_535;

pub fn bind_all(addresses: &[SocketAddr]) -> Result<Vec<TcpListener>, StartError> {
    let bind_one = |address: &SocketAddr| {
        // `[::]` takes IPv4 too, unless IPv4 has a listener of its own on that port.
        let takes_ipv4 = address.is_ipv6()
            && address.ip().is_unspecified()
            && !addresses.iter().any(|other| other.is_ipv4() && other.port() == address.port());
        match bind(*address, takes_ipv4) {
            Err(error) if takes_ipv4 && Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) => {
                bind((Ipv4Addr::UNSPECIFIED, address.port()).into(), false)
            }
            outcome => outcome,
        }
        .map_err(|error| StartError::Listen(*address, explain(&error)))
    };
    addresses.iter().map(bind_one).collect()
}

fn bind(address: SocketAddr, takes_ipv4: bool) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(!takes_ipv4)?;
    }
    socket.set_reuse_address(true)?;
    // Accepted connections inherit this one, which saves a call for each.
    socket.set_tcp_nodelay(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::AddrInUse => "the port is already in use by another program".into(),
        io::ErrorKind::AddrNotAvailable => "this machine does not have that address".into(),
        io::ErrorKind::PermissionDenied => {
            "permission denied: a port below 1024 needs root or CAP_NET_BIND_SERVICE".into()
        }
        _ => error.to_string(),
    }
}

/// Many systems start programs with room for a thousand files, and allow far more on request.
pub fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this is refused, the old limit holds.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
