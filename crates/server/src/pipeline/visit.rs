//! Who sent a request, and the forwarding headers: those that we believe, and those that we set.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use forecourt_cache::policy::{SURROGATE_CAPABILITY, WITHOUT_ESI};
use forecourt_config::{Caller, Plan, Rules, Sought};
use forecourt_wire::url::{self, Scheme};
use forecourt_wire::{Headers, Name, Request, Version, name, syntax};

/// Where a connection came in.
#[derive(Clone, Copy)]
pub struct Listener {
    pub is_encrypted: bool,
    http3_port: Option<u16>,
}

/// The other end of a connection.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: IpAddr,
    is_this_machine: bool,
    is_trusted: bool,
    /// It is a server that has retired, and says with each request whose it is.
    is_relay: bool,
    listener: Listener,
}

/// The client of one request, who may be behind the peer.
#[derive(Clone, Copy)]
pub struct Visit {
    pub client: IpAddr,
    pub scheme: Scheme,
    peer: Peer,
    /// The request says that it has come through a proxy, whether we believe it or not.
    is_forwarded: bool,
    /// The server is asking for itself, so guards do not apply.
    pub is_internal: bool,
    /// It is an include of the page that the client has asked for.
    pub is_fragment: bool,
    /// The operator only wants to know what would happen, so its answer purges nothing.
    pub is_trial: bool,
}

const FORWARDING: [Name; 6] = [
    name::X_FORWARDED_FOR,
    name::X_FORWARDED_HOST,
    name::X_FORWARDED_PROTO,
    name::X_REAL_IP,
    name::FORWARDED,
    name::VIA,
];

/// Applications believe these, and a cache key does not hold them. Only a proxy has reason to send one.
const PROXY_ONLY: [&str; 6] =
    ["forwarded", "front-end-https", "surrogate-capability", "x-forwarded", "x-real-ip", "x-url-scheme"];
/// Applications believe these too, but a proxy in front of us passes them on as its client wrote them.
const NEVER_PASSED: [&str; 4] = ["proxy", "x-lscache", "x-original-url", "x-rewrite-url"];

/// For an HTTP/1.0 request that names none, as health checks do. Many origins refuse an empty `Host`.
const DEFAULT_HOST: &[u8] = b"localhost";
type Text = smallvec::SmallVec<[u8; 64]>;

const RELAYED_FOR: Name = Name::new("Forecourt-Relayed-For");
const VIA_NAME: &str = "forecourt";

impl Listener {
    pub const PLAIN: Self = Self { is_encrypted: false, http3_port: None };

    pub fn encrypted(port: u16, has_http3: bool) -> Self {
        Self { is_encrypted: true, http3_port: has_http3.then_some(port) }
    }
}

impl Peer {
    pub const RETIRED_SERVER: Self = Self { is_relay: true, ..Self::NOBODY };
    const NOBODY: Self = Self {
        address: IpAddr::V4(Ipv4Addr::LOCALHOST),
        is_this_machine: false,
        is_trusted: false,
        is_relay: false,
        listener: Listener::PLAIN,
    };

    /// A connection from a machine to itself has the same address at both ends.
    pub fn new(
        address: IpAddr,
        our_end: impl FnOnce() -> Option<IpAddr>,
        listener: Listener,
        plan: &Plan,
    ) -> Self {
        let is_this_machine = address.to_canonical().is_loopback() || our_end() == Some(address);
        Self {
            address: address.to_canonical(),
            is_this_machine,
            is_trusted: plan.trusted_proxies.contains(address),
            is_relay: false,
            listener,
        }
    }

    /// The client that a PROXY header names. It has come through a proxy, so it is not this machine, and HTTP/3 would
    /// not reach us the same way.
    pub fn standing_in_for(self, client: IpAddr, plan: &Plan) -> Self {
        let listener = Listener { http3_port: None, ..self.listener };
        Self { is_this_machine: false, ..Self::new(client, || None, listener, plan) }
    }

    /// After a reload.
    pub fn reassess(&mut self, plan: &Plan) {
        self.is_trusted = plan.trusted_proxies.contains(self.address);
    }

    pub fn is_relay(&self) -> bool {
        self.is_relay
    }

    pub fn is_trusted(&self) -> bool {
        self.is_trusted
    }

    pub fn is_encrypted(&self) -> bool {
        self.listener.is_encrypted
    }
}

impl Visit {
    /// Reads the forwarding headers of a trusted peer. The host that they name replaces `Host`.
    #[inline]
    pub fn of(request: &mut Request, peer: Peer, plan: &Plan) -> Self {
        let is_forwarded = request.headers.has_any(&FORWARDING);
        let scheme = if peer.is_encrypted() { Scheme::Https } else { Scheme::Http };
        let mut visit = Self::of_client(peer.address, scheme, peer, is_forwarded);
        if peer.is_relay {
            visit.read_from_predecessor(&mut request.headers);
        } else if peer.is_trusted && is_forwarded {
            visit.believe(&mut request.headers, plan);
        }
        if plan.sites.has_cdn() {
            receive_from_cdn(&mut request.headers, plan);
        }
        visit
    }

    /// For a request that the server makes for itself.
    pub fn internal(scheme: Scheme) -> Self {
        Self { is_internal: true, ..Self::of_client(Peer::NOBODY.address, scheme, Peer::NOBODY, false) }
    }

    #[inline]
    fn of_client(client: IpAddr, scheme: Scheme, peer: Peer, is_forwarded: bool) -> Self {
        Self { client, scheme, peer, is_forwarded, is_internal: false, is_fragment: false, is_trial: false }
    }

    /// The client has asked for this very URL.
    #[inline]
    pub fn is_direct(&self) -> bool {
        !self.is_internal && !self.is_fragment
    }

    pub fn for_fragment(self) -> Self {
        Self { is_fragment: true, ..self }
    }

    /// A retired server sends nothing else in its own name.
    pub fn brings_purges(&self) -> bool {
        self.peer.is_relay
    }

    /// The successor is of a later release, so the order stays, and new words go at the end.
    pub fn write_for_successor(&self, headers: &mut Headers) {
        let Peer { address, is_this_machine, is_trusted, listener, .. } = self.peer;
        let flags = [is_this_machine, is_trusted, self.is_forwarded, listener.is_encrypted]
            .map(|flag| if flag { 'y' } else { 'n' });
        let (scheme, port, flags) =
            (self.scheme.as_str(), listener.http3_port.unwrap_or(0), String::from_iter(flags));
        headers.set(RELAYED_FOR, format!("{} {address} {scheme} {port} {flags}", self.client));
    }

    /// The other end of [`Visit::write_for_successor`], for a request that has been stored.
    pub fn written_in(headers: &mut Headers) -> Self {
        let mut visit = Self { is_internal: false, ..Self::internal(Scheme::Http) };
        visit.read_from_predecessor(headers);
        visit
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
            let peer = Peer { address, is_this_machine, is_trusted, is_relay: false, listener };
            Some(Self::of_client(client, scheme, peer, is_forwarded))
        };
        *self = read().unwrap_or(Self { peer: Peer::NOBODY, ..*self });
        headers.remove(RELAYED_FOR);
    }

    /// Where to announce HTTP/3. A proxy in front of us has ports of its own.
    #[inline]
    pub fn http3_port(&self) -> Option<u16> {
        self.peer.listener.http3_port.filter(|_| !(self.peer.is_trusted && self.is_forwarded))
    }

    /// A page is no way to purge, whoever looks at it.
    pub fn may_purge(&self, plan: &Plan) -> bool {
        !self.is_fragment
            && ((self.peer.is_this_machine && !self.is_forwarded) || plan.purge_from.contains(self.client))
    }

    /// Removes what the origin must not get from this client.
    pub fn clean(&self, headers: &mut Headers) {
        headers.remove_hop_by_hop();
        let is_harmless = |name: Name| {
            name.is_common() && !FORWARDING.contains(&name) && name != name::SURROGATE_CAPABILITY
        };
        headers.retain(|name, _| {
            name != name::CONTENT_LENGTH && (is_harmless(name) || self.may_pass(name.as_bytes()))
        });
    }

    fn may_pass(&self, name: &[u8]) -> bool {
        // No proxy spells its own fields with an underscore.
        let is_peers_word = || self.peer.is_trusted && !name.contains(&b'_');
        !is_among(&NEVER_PASSED, name) && (!is_among(&PROXY_ONLY, name) || is_peers_word())
    }

    #[inline]
    pub fn seeking<'a>(&'a self, request: &'a Request) -> Sought<'a> {
        Sought::by(self, self.scheme, request)
    }

    /// Adds what tells the origin about the client, and about us.
    pub fn introduce(&self, request: &mut Request, version: Version, rules: &Rules) {
        let mut chain = Text::from_vec(request.headers.joined(name::X_FORWARDED_FOR).unwrap_or_default());
        let mut host = Text::from_slice(request.authority());
        let headers = &mut request.headers;
        if host.is_empty() {
            host.extend_from_slice(DEFAULT_HOST);
            headers.set(name::HOST, &host);
        } else if host.iter().any(u8::is_ascii_uppercase) {
            // Origins may echo the host, and the key has it in lower case.
            host.make_ascii_lowercase();
            headers.set(name::HOST, &host);
        }
        headers.remove_all(&FORWARDING[..5]);
        if chain.is_empty() && self.client != self.peer.address {
            push_address(&mut chain, self.client);
        }
        push_address(&mut chain, self.peer.address);
        headers.append(name::X_FORWARDED_FOR, &chain);
        chain.clear();
        push_address(&mut chain, self.client);
        headers.append(name::X_REAL_IP, &chain);
        headers.append(name::X_FORWARDED_PROTO, self.scheme.as_str());
        headers.append(name::X_FORWARDED_HOST, &host);
        let via = match version {
            Version::Http10 => "1.0 forecourt",
            Version::Http11 => "1.1 forecourt",
            Version::Http2 => "2 forecourt",
            Version::Http3 => "3 forecourt",
        };
        headers.append(name::VIA, via);
        headers.append(
            name::SURROGATE_CAPABILITY,
            if rules.cache.esi == Some(false) { WITHOUT_ESI } else { SURROGATE_CAPABILITY },
        );
        if rules.cache.litespeed {
            headers.set(Name::new("X-LSCACHE"), "on");
        }
    }

    /// Each proxy appends, so only the end of a list is the trusted peer's own word.
    fn believe(&mut self, headers: &mut Headers, plan: &Plan) {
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
            self.client = address;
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
            .filter(|host| url::is_authority(host) && Some(*host) != headers.get(name::HOST));
        if let Some(host) = host.map(<[u8]>::to_vec) {
            headers.set(name::HOST, host);
        }
    }
}

impl Caller for Visit {
    fn address(&self) -> IpAddr {
        self.client
    }

    fn may_send(&self, request: &Request, name: Name) -> bool {
        let is_for_this_hop =
            || request.headers.list(name::CONNECTION).any(|own| Name::from_bytes(own) == name);
        self.may_pass(name.as_bytes()) && (name == name::UPGRADE || name == name::HOST || !is_for_this_hop())
    }
}

/// A CDN that pulls under its own name gets what an anonymous visitor of the site gets. So the application need not know
/// that name, and a purge of the site covers both.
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

/// How many times the request has been through a Forecourt.
pub fn laps(headers: &Headers) -> usize {
    headers.list(name::VIA).filter(|hop| hop.ends_with(VIA_NAME.as_bytes())).count()
}

/// PHP and WSGI read an underscore in a name as a hyphen.
fn is_among(names: &[&str], name: &[u8]) -> bool {
    let same =
        |(theirs, ours): (&u8, u8)| theirs.to_ascii_lowercase() == ours || (*theirs, ours) == (b'_', b'-');
    names.iter().any(|known| {
        let fits = name.len() == known.len() || (*known == "x-forwarded" && name.len() > known.len());
        fits && name.iter().zip(known.bytes()).all(same)
    })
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

fn push_address(list: &mut Text, address: IpAddr) {
    if !list.is_empty() {
        list.extend_from_slice(b", ");
    }
    match address {
        // The formatter takes several times as long, on every request that is passed on.
        IpAddr::V4(address) => {
            let (mut text, mut length) = ([b'.'; 16], 0);
            for octet in address.octets() {
                for worth in [100, 10, 1].into_iter().filter(|worth| octet >= *worth || *worth == 1) {
                    text[length] = b'0' + octet / worth % 10;
                    length += 1;
                }
                length += 1;
            }
            list.extend_from_slice(&text[..length - 1]);
        }
        IpAddr::V6(address) => write!(list, "{address}").expect("a vector takes every write"),
    }
}
