//! Readiness notices, the watchdog and socket activation, as `sd_notify(3)`, `sd_watchdog_enabled(3)` and
//! `sd_listen_fds(3)` describe them.

use std::io;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use forecourt_wire::Clock;

/// The environment variables that systemd sets for the keeper. They would mislead a child.
pub const VARIABLES: [&str; 6] =
    ["NOTIFY_SOCKET", "LISTEN_FDS", "LISTEN_PID", "LISTEN_FDNAMES", "WATCHDOG_USEC", "WATCHDOG_PID"];

/// Sends a notice such as `READY=1`, if a service manager has asked for notices.
pub fn notify(notice: &str) {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let send = || {
        let address = match name.as_bytes() {
            [b'@', rest @ ..] => SocketAddr::from_abstract_name(rest)?,
            _ => SocketAddr::from_pathname(&name)?,
        };
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        socket.send_to_addr(notice.as_bytes(), &address)
    };
    // The manager's own timeout reports it if this fails.
    let _ = send();
}

/// Tells the service manager again and again that the calling event loop is alive, if the unit has `WatchdogSec`.
pub async fn keep_feeding_watchdog() {
    let number = |name| std::env::var(name).ok()?.parse::<u64>().ok();
    let is_for_us = number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(std::process::id()));
    let Some(limit) = number("WATCHDOG_USEC").filter(|limit| is_for_us && *limit > 0) else { return };
    loop {
        notify("WATCHDOG=1");
        // Twice as often as systemd advises, which leaves more room for a busy machine.
        tokio::time::sleep(Duration::from_micros(limit / 4)).await;
    }
}

/// Tells the service manager that a reload has begun.
pub fn notify_reloading() {
    // The coarse clock may be a few milliseconds behind, and a time before the manager's signal would be ignored.
    notify(&format!("RELOADING=1\nMONOTONIC_USEC={}", (Clock::system().ticks() + 20) * 1000));
}

/// Clears the unit's `AmbientCapabilities`, which would pass to every program that this process runs. Call it before
/// any thread is started, since it holds for one thread. The keeper must not call it: its launchers need the
/// capabilities to open its descriptors.
pub fn keep_capabilities_from_children() {
    // This fails only on a kernel that has no such capabilities.
    let _ = rustix::thread::clear_ambient_capability_set();
}

/// Takes the sockets that the service manager has bound. Call it before any thread is started, since it edits the
/// environment.
pub fn inherited_sockets() -> io::Result<Vec<OwnedFd>> {
    let mut inherited = listenfd::ListenFd::from_env();
    let count = inherited.len();
    let take = |index| {
        let tcp = inherited.take_tcp_listener(index).map(|socket| socket.map(OwnedFd::from));
        let socket =
            tcp.or_else(|_| inherited.take_udp_socket(index).map(|socket| socket.map(OwnedFd::from)));
        socket.map_err(|_| io::Error::other(format!("the inherited socket {} is not TCP or UDP", index + 3)))
    };
    (0..count).map(take).filter_map(Result::transpose).collect()
}
