//! Binding the listening sockets.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

use forecourt_config::Plan;
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use crate::StartError;

/// The kernel cuts this to its own limit.
const BACKLOG: i32 = 65_535;

pub struct Sockets {
    pub plain: Vec<TcpListener>,
    pub tls: Vec<TcpListener>,
    /// One for each of `tls`, on the same port, unless HTTP/3 is off.
    pub quic: Vec<UdpSocket>,
}

impl Sockets {
    pub fn bind(plan: &Plan) -> Result<Self, StartError> {
        let all = [&plan.listen[..], &plan.listen_tls].concat();
        let tcp = |address: &SocketAddr| bind(*address, Type::STREAM, &all).map(TcpListener::from);
        let plain = plan.listen.iter().map(tcp).collect::<Result<_, _>>()?;
        let mut sockets = Self { plain, tls: Vec::new(), quic: Vec::new() };
        for address in &plan.listen_tls {
            let both = || {
                let listener = tcp(address)?;
                let bound = SocketAddr::new(address.ip(), listener.local_addr()?.port());
                Ok::<_, StartError>((
                    listener,
                    plan.http3.then(|| bind(bound, Type::DGRAM, &all)).transpose()?,
                ))
            };
            // A port that the kernel chose for TCP may be taken for UDP.
            let (listener, quic) = (0..if address.port() == 0 { 8 } else { 0 })
                .find_map(|_| both().ok())
                .map_or_else(both, Ok)?;
            sockets.tls.push(listener);
            sockets.quic.extend(quic.map(UdpSocket::from));
        }
        Ok(sockets)
    }
}

pub fn addresses(listeners: &[TcpListener]) -> io::Result<Vec<SocketAddr>> {
    listeners.iter().map(TcpListener::local_addr).collect()
}

fn bind(address: SocketAddr, kind: Type, all: &[SocketAddr]) -> Result<Socket, StartError> {
    // `[::]` takes IPv4 too, unless IPv4 has a listener of its own on that port.
    let takes_ipv4 = address.is_ipv6()
        && address.ip().is_unspecified()
        && !all.iter().any(|other| other.is_ipv4() && other.port() == address.port() && other.port() != 0);
    match open(address, kind, takes_ipv4) {
        Err(error) if takes_ipv4 && Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) => {
            open((Ipv4Addr::UNSPECIFIED, address.port()).into(), kind, false)
        }
        outcome => outcome,
    }
    .map_err(|error| {
        let for_quic =
            if kind == Type::DGRAM { " (over UDP, for HTTP/3; `http3 = false` does without it)" } else { "" };
        StartError::Listen(address, explain(&error) + for_quic)
    })
}

fn open(address: SocketAddr, kind: Type, takes_ipv4: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(!takes_ipv4)?;
    }
    socket.set_nonblocking(true)?;
    if kind == Type::DGRAM {
        socket.set_recv_buffer_size(2 << 20)?;
        return socket.bind(&address.into()).map(|()| socket);
    }
    socket.set_reuse_address(true)?;
    // Accepted connections inherit this one, which saves a call for each.
    socket.set_tcp_nodelay(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG).map(|()| socket)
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
