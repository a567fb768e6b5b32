//! Sharing one UDP socket between the current server and retired ones.
//!
//! Only the current server reads the socket. A packet's connection ID names the server that it belongs to, and a
//! retired server's packets are forwarded to its inbox. All servers send on the socket itself.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr as UnixAddress, UnixDatagram};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use aws_lc_rs::hmac;
use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, ConnectionId, ConnectionIdGenerator, EndpointConfig, Runtime, UdpPoller};
use tokio::io::ReadBuf;

use crate::shared::ProcessState;

/// A connection ID is a mark that all our servers share, the low byte of the generation, and random bytes.
const ID_LENGTH: usize = 12;
const MARK_LENGTH: usize = 3;
/// The size of the header before a forwarded packet: a password, the sender's address, scope and port, and the
/// destination address.
const ENVELOPE: usize = 16 + 16 + 4 + 2 + 16;

struct SteeredSocket {
    socket: Arc<dyn AsyncUdpSocket>,
    inbox: tokio::net::UnixDatagram,
    outbox: UnixDatagram,
    ids: IdGenerator,
    key: hmac::Key,
    /// Authenticates forwarded packets, because any process on this machine can write to an abstract socket.
    password: [u8; 16],
    local: SocketAddr,
    server: Arc<ProcessState>,
}

#[derive(Clone, Copy)]
struct IdGenerator {
    mark: [u8; MARK_LENGTH],
    generation: u8,
}

/// Makes a QUIC endpoint on the shared socket.
pub fn endpoint(
    server: &Arc<ProcessState>,
    socket: UdpSocket,
    config: quinn::ServerConfig,
) -> io::Result<quinn::Endpoint> {
    let (key, local) = (hmac::Key::new(hmac::HMAC_SHA256, &server.lineage.secret), socket.local_addr()?);
    let ids = IdGenerator { mark: derive(&key, "mark"), generation: server.lineage.generation as u8 };
    // With the same key as a server that has crashed, we can tell its clients at once that their connections are gone.
    let mut settings =
        EndpointConfig::new(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, &derive::<32>(&key, "reset"))));
    settings.cid_generator(move || Box::new(ids)).min_reset_interval(Duration::from_millis(1));
    let (inbox, outbox) =
        (UnixDatagram::bind_addr(&inbox(&key, local, ids.generation)?)?, UnixDatagram::unbound()?);
    inbox.set_nonblocking(true).and_then(|()| outbox.set_nonblocking(true))?;
    let steered = SteeredSocket {
        socket: quinn::TokioRuntime.wrap_udp_socket(socket)?,
        inbox: tokio::net::UnixDatagram::from_std(inbox)?,
        password: derive(&key, "password"),
        server: server.clone(),
        outbox,
        ids,
        key,
        local,
    };
    quinn::Endpoint::new_with_abstract_socket(
        settings,
        Some(config),
        Arc::new(steered),
        Arc::new(quinn::TokioRuntime),
    )
}

fn derive<const N: usize>(key: &hmac::Key, purpose: &str) -> [u8; N] {
    *hmac::sign(key, purpose.as_bytes()).as_ref().first_chunk().expect("a digest has 32 bytes")
}

/// The address of one generation's inbox. It is derived from the secret, so that no other process can guess it and bind
/// it first.
fn inbox(key: &hmac::Key, local: SocketAddr, generation: u8) -> io::Result<UnixAddress> {
    let name = u128::from_le_bytes(derive(key, &format!("inbox {local} {generation}")));
    UnixAddress::from_abstract_name(format!("forecourt-{name:032x}"))
}

impl IdGenerator {
    /// The generation that issued a packet's connection ID (RFC 8999 §5). A client makes up its first ID, which so has
    /// no owner.
    fn owner_of(self, packet: &[u8]) -> Option<u8> {
        let id = match packet {
            [first, id @ ..] if first & 0x80 == 0 => id,
            [_, _, _, _, _, length, id @ ..] if usize::from(*length) == ID_LENGTH => id,
            _ => return None,
        };
        id.strip_prefix(&self.mark)?.first().copied()
    }
}

impl ConnectionIdGenerator for IdGenerator {
    fn generate_cid(&mut self) -> ConnectionId {
        let mut id = [self.generation; ID_LENGTH];
        id[..MARK_LENGTH].copy_from_slice(&self.mark);
        aws_lc_rs::rand::fill(&mut id[MARK_LENGTH + 1..]).expect("the kernel has random numbers");
        ConnectionId::new(&id)
    }

    fn cid_len(&self) -> usize {
        ID_LENGTH
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

impl SteeredSocket {
    /// Forwards the packets of other servers, and leaves only ours in the buffer, which may hold several.
    fn sort(&self, buffer: &mut [u8], meta: &mut RecvMeta) {
        let mut kept = 0;
        for start in (0..meta.len).step_by(meta.stride.max(1)) {
            let packet = start..meta.len.min(start + meta.stride);
            let other =
                self.ids.owner_of(&buffer[packet.clone()]).filter(|owner| *owner != self.ids.generation);
            if other.is_none_or(|owner| !self.pass_on(owner, &buffer[packet.clone()], meta)) {
                if kept != start {
                    buffer.copy_within(packet.clone(), kept);
                }
                kept += packet.len();
            }
        }
        meta.len = kept;
    }

    /// Forwards a packet, and returns false if its server has ended. If the inbox is full the packet is lost, as it
    /// might be on any network.
    #[cold]
    fn pass_on(&self, owner: u8, packet: &[u8], meta: &RecvMeta) -> bool {
        let wide = |address: IpAddr| match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        };
        let scope = if let SocketAddr::V6(sender) = meta.addr { sender.scope_id() } else { 0 };
        let (sender, receiver) = (wide(meta.addr.ip()), meta.dst_ip.map_or([0; 16], wide));
        let message = [
            &self.password[..],
            &sender,
            &scope.to_le_bytes(),
            &meta.addr.port().to_le_bytes(),
            &receiver,
            packet,
        ]
        .concat();
        let sent =
            inbox(&self.key, self.local, owner).and_then(|inbox| self.outbox.send_to_addr(&message, &inbox));
        !sent.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    }

    /// Parses a forwarded message, and moves its packet to the start of the buffer.
    fn open(&self, message: &mut [u8]) -> Option<RecvMeta> {
        let (sender, rest) = message.strip_prefix(&self.password)?.split_first_chunk::<16>()?;
        let (scope, rest) = rest.split_first_chunk()?;
        let (port, rest) = rest.split_first_chunk()?;
        let (receiver, packet) = rest.split_first_chunk::<16>()?;
        let sender =
            SocketAddrV6::new((*sender).into(), u16::from_le_bytes(*port), 0, u32::from_le_bytes(*scope));
        let narrow =
            |address: Ipv6Addr| if self.local.is_ipv4() { address.to_canonical() } else { address.into() };
        let meta = RecvMeta {
            addr: if self.local.is_ipv4() {
                (narrow(*sender.ip()), sender.port()).into()
            } else {
                sender.into()
            },
            dst_ip: Some(Ipv6Addr::from(*receiver)).filter(|address| !address.is_unspecified()).map(narrow),
            len: packet.len(),
            stride: packet.len(),
            ecn: None,
        };
        message.copy_within(ENVELOPE.., 0);
        Some(meta)
    }
}

impl AsyncUdpSocket for SteeredSocket {
    fn poll_recv(
        &self,
        cx: &mut Context,
        buffers: &mut [IoSliceMut],
        metas: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        // Poll the inbox even before retiring, so that the first forwarded packet wakes this task.
        let mut message = ReadBuf::new(&mut buffers[0]);
        if self.inbox.poll_recv(cx, &mut message)?.is_ready() {
            return Poll::Ready(Ok(self
                .open(message.filled_mut())
                .map(|meta| metas[0] = meta)
                .map_or(0, |()| 1)));
        }
        if self.server.successor.get().is_some() {
            return Poll::Pending;
        }
        let count = ready!(self.socket.poll_recv(cx, buffers, metas))?;
        buffers.iter_mut().zip(metas).take(count).for_each(|(buffer, meta)| self.sort(buffer, meta));
        Poll::Ready(Ok(count))
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.socket.clone().create_io_poller()
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        self.socket.try_send(transmit)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.local)
    }

    fn max_transmit_segments(&self) -> usize {
        self.socket.max_transmit_segments()
    }

    fn max_receive_segments(&self) -> usize {
        self.socket.max_receive_segments()
    }

    fn may_fragment(&self) -> bool {
        self.socket.may_fragment()
    }
}

impl std::fmt::Debug for SteeredSocket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.socket.fmt(f)
    }
}
