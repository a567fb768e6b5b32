//! Who sent a request: the peer, or the client that a trusted peer's forwarding headers name.

mod forwarding;
mod peer;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use forecourt_config::{Plan, RouteClient, RouteInput};
use forecourt_wire::url::{self, Scheme};
use forecourt_wire::{Headers, Name, Request, name, syntax};

pub use forwarding::{forecourt_hops, remove_hop_by_hop};
pub use peer::{Listener, Peer};

/// The client of one request, who may be behind the peer.
#[derive(Clone, Copy)]
pub struct ClientInfo {
    pub address: IpAddr,
    pub scheme: Scheme,
    peer: Peer,
    /// The request has forwarding headers, whether or not its peer is trusted.
    is_forwarded: bool,
    /// The server is asking for itself, so guards do not apply.
    pub is_internal: bool,
    /// The request is an ESI include of the page that the client has asked for.
    pub is_fragment: bool,
    /// The request comes from `explain`, so its response purges nothing.
    pub is_dry_run: bool,
}

const FORWARDING: [Name; 6] = [
    name::X_FORWARDED_FOR,
    name::X_FORWARDED_HOST,
    name::X_FORWARDED_PROTO,
    name::X_REAL_IP,
    name::FORWARDED,
    name::VIA,
];

/// Applications trust loopback and private addresses. This one is reserved for documentation (RFC 5737).
const STRANGER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

const RELAYED_FOR: Name = Name::new("Forecourt-Relayed-For");

impl ClientInfo {
    /// Reads the forwarding headers of a trusted peer. The host that they name replaces `Host`.
    #[inline]
    pub fn of(request: &mut Request, peer: Peer, plan: &Plan) -> Self {
        let is_forwarded = request.headers.has_any(&FORWARDING);
        let scheme = if peer.is_encrypted() { Scheme::Https } else { Scheme::Http };
        let mut client = Self::of_client(peer.address, scheme, peer, is_forwarded);
        if peer.is_relay {
            client.read_from_predecessor(&mut request.headers);
        } else if peer.is_trusted && is_forwarded {
            client.read_forwarding(&mut request.headers, plan);
        }
        if plan.sites.has_cdn() {
            receive_from_cdn(&mut request.headers, plan);
        }
        client
    }

    /// The client of a request that the server makes for itself.
    pub fn internal(scheme: Scheme) -> Self {
        Self { is_internal: true, ..Self::of_client(Peer::NOBODY.address, scheme, Peer::NOBODY, false) }
    }

    /// Like [`ClientInfo::internal`], with an address that no application can know.
    pub fn stranger(scheme: Scheme) -> Self {
        Self { address: STRANGER, peer: Peer { address: STRANGER, ..Peer::NOBODY }, ..Self::internal(scheme) }
    }

    /// Whether [`ClientInfo::stranger`] has made this client.
    pub fn is_stranger(&self) -> bool {
        self.is_internal && self.address == STRANGER
    }

    #[inline]
    fn of_client(address: IpAddr, scheme: Scheme, peer: Peer, is_forwarded: bool) -> Self {
        Self {
            address,
            scheme,
            peer,
            is_forwarded,
            is_internal: false,
            is_fragment: false,
            is_dry_run: false,
        }
    }

    /// Whether a client has asked for this very URL, so that the request is neither internal nor an include.
    #[inline]
    pub fn is_direct(&self) -> bool {
        !self.is_internal && !self.is_fragment
    }

    /// Whether the response goes straight to a trusted proxy.
    pub fn is_behind_trusted_proxy(&self) -> bool {
        self.is_direct() && self.peer.is_trusted
    }

    pub fn for_fragment(self) -> Self {
        Self { is_fragment: true, ..self }
    }

    /// The client's port, or zero if the client is behind a proxy.
    pub fn port(&self) -> u16 {
        if self.address == self.peer.address { self.peer.port } else { 0 }
    }

    /// The address of ours that the request has come to. For a request of our own, that is loopback.
    pub fn server_address(&self) -> IpAddr {
        self.peer.our_end.unwrap_or(Ipv4Addr::LOCALHOST.into())
    }

    /// Whether a retired server sends this request in its own name, which it does only to pass purges on.
    pub fn is_retired_server(&self) -> bool {
        self.peer.is_relay
    }

    /// Describes this client in a header, for the server that takes the request over. That server may be a later
    /// release, so keep the order of the words and add new ones at the end.
    pub fn write_for_successor(&self, headers: &mut Headers) {
        let Peer { address, is_this_machine, is_trusted, listener, .. } = self.peer;
        let flags = [is_this_machine, is_trusted, self.is_forwarded, listener.is_encrypted]
            .map(|flag| if flag { 'y' } else { 'n' });
        let (scheme, port, flags) =
            (self.scheme.as_str(), listener.http3_port.unwrap_or(0), String::from_iter(flags));
        let ends = format!("{} {}", self.peer.port, self.server_address());
        headers.set(RELAYED_FOR, format!("{} {address} {scheme} {port} {flags} {ends}", self.address));
    }

    /// Reads and removes the header that [`ClientInfo::write_for_successor`] added to a stored request.
    pub fn from_stored_headers(headers: &mut Headers) -> Self {
        let mut client = Self { is_internal: false, ..Self::internal(Scheme::Http) };
        client.read_from_predecessor(headers);
        client
    }

    #[cold]
    fn read_from_predecessor(&mut self, headers: &mut Headers) {
        let Some(text) = headers.get_str(RELAYED_FOR) else { return };
        let mut words = text.split(' ');
        let mut read = || {
            let (client, address) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
            let (scheme, port) = (Scheme::parse(words.next()?.as_bytes())?, words.next()?.parse().ok()?);
            let [is_this_machine, is_trusted, is_forwarded, is_encrypted] =
                words.next()?.as_bytes().first_chunk()?.map(|flag| flag == b'y');
            let listener = Listener { is_encrypted, http3_port: Some(port).filter(|port| *port != 0) };
            // Version 0.1 does not write these two.
            let port = words.next().and_then(|word| word.parse().ok()).unwrap_or(0);
            let our_end = words.next().and_then(|word| word.parse().ok());
            let peer = Peer { address, port, our_end, is_this_machine, is_trusted, listener, ..Peer::NOBODY };
            Some(Self::of_client(client, scheme, peer, is_forwarded))
        };
        *self = read().unwrap_or(Self { peer: Peer::NOBODY, ..*self });
        headers.remove(RELAYED_FOR);
    }

    /// The port to announce for HTTP/3. There is none behind a proxy, which has ports of its own.
    #[inline]
    pub fn http3_port(&self) -> Option<u16> {
        self.peer.listener.http3_port.filter(|_| !(self.peer.is_trusted && self.is_forwarded))
    }

    /// Whether this client may purge. An include never may, whoever has asked for its page.
    pub fn may_purge(&self, plan: &Plan) -> bool {
        !self.is_fragment
            && ((self.peer.is_this_machine && !self.is_forwarded) || plan.purge_from.contains(self.address))
    }

    #[inline]
    pub fn route_input<'a>(&'a self, request: &'a Request) -> RouteInput<'a> {
        RouteInput::of_request(self, self.scheme, request)
    }

    /// Takes the client's address, scheme and host from a trusted peer's headers. Each proxy appends to a list, so only
    /// its end comes from that peer.
    fn read_forwarding(&mut self, headers: &mut Headers, plan: &Plan) {
        let is_standard = !headers.has(name::X_FORWARDED_FOR) && headers.has(name::FORWARDED);
        let hop_count =
            headers.list(if is_standard { name::FORWARDED } else { name::X_FORWARDED_FOR }).count();
        let hop = |at: usize| match is_standard {
            true => parameter(headers.list(name::FORWARDED).nth(at)?, "for"),
            false => headers.list(name::X_FORWARDED_FOR).nth(at),
        };
        let hops = (0..hop_count)
            .rev()
            .take(16)
            .map(hop)
            .chain(headers.get(name::X_REAL_IP).filter(|_| hop_count == 0).map(Some));
        for address in hops.map_while(|hop| parse_address(hop?)) {
            self.address = address;
            if !plan.trusted_proxies.contains(address) {
                break;
            }
        }
        let stated = |field, key| match is_standard {
            true => parameter(headers.list(name::FORWARDED).last()?, key),
            false => headers.list(field).last(),
        };
        self.scheme = stated(name::X_FORWARDED_PROTO, "proto").and_then(Scheme::parse).unwrap_or(self.scheme);
        let host = stated(name::X_FORWARDED_HOST, "host")
            .filter(|host| url::is_authority(host) && Some(*host) != headers.get(name::HOST))
            .filter(|host| may_replace_host(headers.get(name::HOST).unwrap_or_default(), host, plan));
        if let Some(host) = host.map(<[u8]>::to_vec) {
            headers.set(name::HOST, host);
        }
    }
}

impl RouteClient for ClientInfo {
    fn address(&self) -> IpAddr {
        self.address
    }

    fn may_send(&self, request: &Request, name: Name) -> bool {
        let is_for_this_hop =
            || request.headers.list(name::CONNECTION).any(|own| Name::from_bytes(own) == name);
        self.may_pass(name.as_bytes()) && (name == name::UPGRADE || name == name::HOST || !is_for_this_hop())
    }
}

/// Whether the host in a trusted proxy's forwarding header may take the place of `Host`.
///
/// A proxy that keeps the visitor's `Host` often passes the visitor's own `X-Forwarded-Host` on as well. So that header
/// chooses the site only if `Host` is merely the address by which the proxy has reached us.
fn may_replace_host(sent: &[u8], forwarded: &[u8], plan: &Plan) -> bool {
    let [sent, forwarded] = [sent, forwarded].map(|authority| url::host_of(authority).to_ascii_lowercase());
    let Some(site) = plan.sites.find(&sent) else { return true };
    let name = String::from_utf8_lossy(&sent);
    let is_listed = site.hosts.iter().any(|host| host.as_str() != "*" && host.covers(&name));
    let is_address = !sent.contains(&b'.') || parse_address(&sent).is_some();
    (is_address && !is_listed) || plan.sites.find(&forwarded).is_some_and(|other| other.id == site.id)
}

/// The key for a client's address. One IPv6 subscriber has a whole /64 to choose addresses from.
pub fn network_of(client: IpAddr) -> u128 {
    match client {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits() >> 64 << 64,
    }
}

/// Turns a request from a CDN that pulls under its own name into an anonymous request to the site. So the application
/// need not know that name, and a purge of the site covers both.
fn receive_from_cdn(headers: &mut Headers, plan: &Plan) {
    let authority = headers.get(name::HOST).unwrap_or_default();
    let Some(site) = plan.sites.behind_cdn(authority) else { return };
    if let Some(host) = site.hosts.iter().map(|host| host.as_str()).find(|host| !host.starts_with('*')) {
        let port = &authority[url::host_of(authority).len()..];
        let own = [host.as_bytes(), port.strip_prefix(b".").unwrap_or(port)].concat();
        headers.set(name::HOST, own);
    }
    headers.remove_all(&[name::COOKIE, name::AUTHORIZATION]);
}

/// One parameter of a member of `Forwarded` (RFC 7239).
fn parameter<'a>(member: &'a [u8], key: &str) -> Option<&'a [u8]> {
    let mut pairs = member.split(|byte| *byte == b';').map(|pair| syntax::split_once(pair, b'='));
    pairs.find(|(name, _)| name.eq_ignore_ascii_case(key.as_bytes()))?.1.map(syntax::unquote)
}

fn parse_address(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?;
    let with_port = || text.parse().ok().map(|address: SocketAddr| address.ip());
    text.trim_matches(['[', ']'])
        .parse()
        .ok()
        .or_else(with_port)
        .map(|address: IpAddr| address.to_canonical())
}
