//! Ports for programs that cannot choose their own. Other crates' tests include this file by path.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

/// Ports that are free for TCP and UDP, and that nothing else takes before their programs listen.
///
/// They lie below the range from which the kernel hands out ports. Each is claimed by an abstract socket that stays
/// open until this process ends, so no other test in any process is given the same one.
pub fn free_ports<const N: usize>() -> [u16; N] {
    let claim = |port: &u16| {
        let name = SocketAddr::from_abstract_name(format!("forecourt-test-port-{port}")).unwrap();
        UnixListener::bind_addr(&name).map(std::mem::forget).is_ok()
            && TcpListener::bind(("127.0.0.1", *port)).is_ok()
            && UdpSocket::bind(("127.0.0.1", *port)).is_ok()
    };
    let mut ports = (12_000..19_000).filter(claim);
    std::array::from_fn(|_| ports.next().expect("no port is free"))
}
