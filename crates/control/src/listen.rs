//! Binding the listening sockets, and reusing those that systemd or an earlier configuration has bound.
//!
//! The keeper owns the sockets and gives each server copies, so no connection is refused while servers change.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};

use forecourt_config::Plan;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use crate::ClaimError;

/// The length of the accept queue. The kernel cuts it to its own limit.
const BACKLOG: i32 = 65_535;

/// The addresses on which a plan wants to listen.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Listeners {
    plain: Vec<SocketAddr>,
    tls: Vec<SocketAddr>,
    http3: bool,
    #[serde(default)]
    pub admin: Option<SocketAddr>,
}

/// The bound sockets for a set of [`Listeners`], in the same order.
#[derive(Default)]
pub struct Sockets {
    pub plain: Vec<TcpListener>,
    pub tls: Vec<TcpListener>,
    /// One UDP socket for each of `tls`, on the same port, unless HTTP/3 is off.
    pub quic: Vec<UdpSocket>,
    /// The socket of the dashboard and the API. The event loops never see it.
    pub admin: Option<TcpListener>,
}

/// Bound sockets that are used before any new one, each with the address that it stands for.
struct BoundSockets {
    sockets: Vec<(SocketAddr, Type, Socket)>,
    /// The sockets were bound by a service manager, which may spell an address differently than the plan does.
    is_foreign: bool,
}

impl Listeners {
    /// The addresses that the plan names.
    pub fn of(plan: &Plan) -> Self {
        let (plain, tls) = (plan.listen.clone(), plan.listen_tls.clone());
        Self { plain, tls, http3: plan.http3, admin: plan.admin.listen }
    }

    fn all(&self) -> Vec<SocketAddr> {
        [&self.plain, &self.tls, self.admin.as_slice()].concat()
    }

    /// A single TCP address.
    pub fn only(address: SocketAddr) -> Self {
        Self { plain: vec![address], tls: Vec::new(), http3: false, admin: None }
    }
}

impl Sockets {
    /// Binds the wanted addresses, using inherited sockets where they fit. Also returns the addresses of the
    /// inherited sockets that were not used.
    pub fn bind(wanted: &Listeners, inherited: Vec<OwnedFd>) -> Result<(Self, Vec<SocketAddr>), ClaimError> {
        let known = |socket: OwnedFd| {
            let socket = Socket::from(socket);
            let address = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidInput)?;
            tune(&socket, socket.r#type()?)?;
            Ok((address, socket.r#type()?, socket))
        };
        let sockets = inherited.into_iter().map(known).collect::<io::Result<_>>()?;
        let mut spare = BoundSockets { sockets, is_foreign: true };
        let bound = Self::reusing(wanted, &mut spare)?;
        Ok((bound, spare.sockets.into_iter().map(|(address, ..)| address).collect()))
    }

    /// Binds the addresses of a new plan. Where an address stays, the result shares the socket with `old`, which was
    /// bound for `were`.
    pub fn rebind(wanted: &Listeners, old: &Self, were: &Listeners) -> Result<Self, ClaimError> {
        let ports = old.quic.iter().map(UdpSocket::local_addr).collect::<io::Result<Vec<_>>>()?;
        let for_quic = were.tls.iter().zip(ports).map(|(own, bound)| SocketAddr::new(own.ip(), bound.port()));
        let addresses = (were.plain.iter().chain(&were.tls).map(|address| (*address, Type::STREAM)))
            .chain(for_quic.map(|address| (address, Type::DGRAM)))
            .chain(were.admin.map(|address| (address, Type::STREAM)));
        let sockets =
            addresses.zip(old.descriptors()?).map(|((address, kind), socket)| (address, kind, socket.into()));
        let is_ours = |port| were.all().iter().any(|own| own.port() == port && port != 0);
        let mut spare = BoundSockets { sockets: sockets.collect(), is_foreign: false };
        let why = "Forecourt has this port on another address, so this change takes a stop and a start";
        Self::reusing(wanted, &mut spare).map_err(|error| match error {
            ClaimError::Listen(address, _) if is_ours(address.port()) => {
                ClaimError::Listen(address, why.into())
            }
            error => error,
        })
    }

    fn reusing(wanted: &Listeners, spare: &mut BoundSockets) -> Result<Self, ClaimError> {
        let all = wanted.all();
        let mut get =
            |address, kind| spare.take(address, kind, &all).map_or_else(|| bind(address, kind, &all), Ok);
        let plain = wanted.plain.iter().map(|address| get(*address, Type::STREAM).map(TcpListener::from));
        let mut sockets = Self { plain: plain.collect::<Result<_, _>>()?, ..Self::default() };
        for address in &wanted.tls {
            let mut both = || {
                let listener = TcpListener::from(get(*address, Type::STREAM)?);
                let bound = SocketAddr::new(address.ip(), listener.local_addr()?.port());
                Ok::<_, ClaimError>((listener, wanted.http3.then(|| get(bound, Type::DGRAM)).transpose()?))
            };
            // A port that the kernel chose for TCP may be taken for UDP.
            let tries = if address.port() == 0 { 8 } else { 0 };
            let (listener, quic) = (0..tries).find_map(|_| both().ok()).map_or_else(both, Ok)?;
            sockets.tls.push(listener);
            sockets.quic.extend(quic.map(UdpSocket::from));
        }
        sockets.admin = wanted.admin.map(|address| get(address, Type::STREAM)).transpose()?.map(Into::into);
        Ok(sockets)
    }

    /// Copies of all the sockets, to send to another process.
    pub fn descriptors(&self) -> io::Result<Vec<OwnedFd>> {
        let tcp = self.plain.iter().chain(&self.tls).map(AsFd::as_fd);
        let all = tcp.chain(self.quic.iter().map(AsFd::as_fd)).chain(self.admin.iter().map(AsFd::as_fd));
        all.map(|socket| socket.try_clone_to_owned()).collect()
    }

    /// Rebuilds the sockets from what [`Sockets::descriptors`] gave in another process.
    pub fn from_descriptors(wanted: &Listeners, descriptors: Vec<OwnedFd>) -> Self {
        let mut rest = descriptors.into_iter();
        let quic_count = if wanted.http3 { wanted.tls.len() } else { 0 };
        Self {
            plain: rest.by_ref().take(wanted.plain.len()).map(Into::into).collect(),
            tls: rest.by_ref().take(wanted.tls.len()).map(Into::into).collect(),
            quic: rest.by_ref().take(quic_count).map(Into::into).collect(),
            admin: rest.next().map(Into::into),
        }
    }

    /// The plain and the TLS addresses as they are bound, which tells the port where the plan has port 0.
    pub fn addresses(&self) -> io::Result<[Vec<SocketAddr>; 2]> {
        let of = |listeners: &[TcpListener]| {
            listeners.iter().map(TcpListener::local_addr).collect::<io::Result<_>>()
        };
        Ok([of(&self.plain)?, of(&self.tls)?])
    }
}

impl BoundSockets {
    fn take(&mut self, wanted: SocketAddr, kind: Type, all: &[SocketAddr]) -> Option<Socket> {
        let is_near = |address: &SocketAddr| {
            let has_ip =
                address.ip() == wanted.ip() || address.ip().is_unspecified() || wanted.ip().is_unspecified();
            let has_port = [0, address.port()].contains(&wanted.port());
            self.is_foreign && has_ip && has_port && !all.contains(address)
        };
        let find = |fits: &dyn Fn(&SocketAddr) -> bool| {
            self.sockets.iter().position(|(address, own_kind, _)| *own_kind == kind && fits(address))
        };
        let index = find(&|address| *address == wanted).or_else(|| find(&is_near))?;
        Some(self.sockets.remove(index).2)
    }
}

fn bind(address: SocketAddr, kind: Type, all: &[SocketAddr]) -> Result<Socket, ClaimError> {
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
        ClaimError::Listen(address, explain(&error) + for_quic)
    })
}

fn open(address: SocketAddr, kind: Type, takes_ipv4: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(!takes_ipv4)?;
    }
    tune(&socket, kind)?;
    if kind == Type::DGRAM {
        return socket.bind(&address.into()).map(|()| socket);
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG).map(|()| socket)
}

fn tune(socket: &Socket, kind: Type) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    // Accepted connections inherit `TCP_NODELAY`, which saves a call for each.
    if kind == Type::DGRAM { socket.set_recv_buffer_size(2 << 20) } else { socket.set_tcp_nodelay(true) }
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

/// Raises the limit on open files to its maximum. Many systems start programs with a limit of a thousand, and allow
/// far more on request.
pub fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this is refused, the old limit holds.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
