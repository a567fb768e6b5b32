//! The demo's origin servers. Like a real application server, each has a few threads that answer one request at a time.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use forecourt_wire::http1::{self, Framing};
use forecourt_wire::{Method, Request, name};

use super::site::Kitchen;

const WORKERS: usize = 4;

/// Starts two origin servers, so that the user can drain one, and returns their addresses.
pub fn start() -> io::Result<[SocketAddr; 2]> {
    let kitchen = Arc::default();
    Ok([start_one(&kitchen)?, start_one(&kitchen)?])
}

fn start_one(kitchen: &Arc<Kitchen>) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    for _ in 0..WORKERS {
        let (listener, kitchen) = (listener.try_clone()?, kitchen.clone());
        // The proxy reports any exchange that fails.
        let work = move || listener.incoming().flatten().for_each(|stream| drop(answer(stream, &kitchen)));
        std::thread::Builder::new().name("demo-site".into()).spawn(work)?;
    }
    listener.local_addr()
}

fn answer(mut stream: TcpStream, kitchen: &Kitchen) -> io::Result<()> {
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    let (mut bytes, mut request, mut piece) = (Vec::new(), Request::default(), [0; 4096]);
    while http1::parse_request(&bytes, &mut request).map_err(io::Error::other)?.is_none() {
        match stream.read(&mut piece)? {
            0 => return Ok(()),
            count => bytes.extend_from_slice(&piece[..count]),
        }
    }
    let (mut head, body) = kitchen.respond(&request);
    head.headers.append(name::CONNECTION, "close");
    bytes.clear();
    http1::write_response(&mut bytes, &head, Framing::Length(body.len() as u64));
    if request.method != Method::Head {
        bytes.extend_from_slice(body.as_bytes());
    }
    stream.write_all(&bytes)
}
