//! Reading the header of HAProxy's PROXY protocol, versions 1 and 2, with which a proxy names its client.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

const V1_START: &[u8] = b"PROXY ";
const V2_START: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// The specification's limit for the line of version 1, with its CRLF.
const MAX_V1: usize = 107;
/// The signature, the command, the address family, and the length of what follows.
const V2_FIXED_PART: usize = 16;

/// The client that a PROXY header names.
pub enum ProxiedClient {
    Client(IpAddr),
    /// The header is LOCAL or UNKNOWN, or its client has no IP address.
    Nobody,
}

/// Reads a PROXY header, and nothing after it. Returns `None` if the connection begins with something else.
pub async fn read(stream: &mut TcpStream) -> io::Result<Option<ProxiedClient>> {
    let mut start = [0; MAX_V1];
    loop {
        let count = stream.peek(&mut start).await?;
        let seen = &start[..count];
        let may_become = |signature: &[u8]| seen.iter().zip(signature).all(|(theirs, ours)| theirs == ours);
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        } else if seen.starts_with(V2_START) {
            return read_v2(stream).await.map(Some);
        } else if !may_become(V1_START) && !may_become(V2_START) {
            return Ok(None);
        } else if seen.starts_with(V1_START)
            && let Some(end) = seen.iter().position(|byte| *byte == b'\n')
        {
            let line = &mut start[..=end];
            stream.read_exact(line).await?;
            return parse_v1(line).map(Some);
        } else if count == MAX_V1 {
            return Err(invalid("its line is too long"));
        }
        // Peeking again would return at once with the same bytes.
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

fn parse_v1(line: &[u8]) -> io::Result<ProxiedClient> {
    // The specification has the receiver ignore the rest of such a line.
    if line.starts_with(b"PROXY UNKNOWN") && line.ends_with(b"\r\n") {
        return Ok(ProxiedClient::Nobody);
    }
    Ok(match ppp::v1::Header::try_from(line).map_err(invalid)?.addresses {
        ppp::v1::Addresses::Tcp4(addresses) => ProxiedClient::Client(addresses.source_address.into()),
        ppp::v1::Addresses::Tcp6(addresses) => ProxiedClient::Client(addresses.source_address.into()),
        ppp::v1::Addresses::Unknown => ProxiedClient::Nobody,
    })
}

/// `ppp` is not used here: it needs all of a header in memory, up to 64 kB, and insists on addresses in a LOCAL one.
async fn read_v2(stream: &mut TcpStream) -> io::Result<ProxiedClient> {
    const LOCAL: u8 = 0x20;
    const PROXY: u8 = 0x21;
    let mut fixed = [0; V2_FIXED_PART];
    stream.read_exact(&mut fixed).await?;
    let [.., command, family, high, low] = fixed;
    let length = u16::from_be_bytes([high, low]);
    let mut rest = stream.take(length.into());
    // The source address comes first. With the destination and both ports, IPv4 takes 12 bytes and IPv6 takes 36.
    let named = match (command, family) {
        (LOCAL, _) | (PROXY, 0x00..=0x02 | 0x31 | 0x32) => ProxiedClient::Nobody,
        (PROXY, 0x11 | 0x12) if length >= 12 => {
            ProxiedClient::Client(IpAddr::from(rest.read_u32().await?.to_be_bytes()))
        }
        (PROXY, 0x21 | 0x22) if length >= 36 => {
            ProxiedClient::Client(IpAddr::from(rest.read_u128().await?.to_be_bytes()))
        }
        (PROXY, _) => return Err(invalid("its addresses are cut short, or of an unknown kind")),
        _ => return Err(invalid("its version or command is unknown")),
    };
    let mut skipped = [0; 256];
    while rest.read(&mut skipped).await? > 0 {}
    Ok(named)
}

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}
