//! A limit on the connections whose callers have not yet said who they are.

use std::collections::VecDeque;
use std::net::IpAddr;

use tokio::sync::oneshot;

const MAX_UNKNOWN: usize = 1024;
const MAX_UNKNOWN_FROM_ONE: usize = 128;

/// The connections that are not identified yet, oldest first.
#[derive(Default)]
pub struct Handshakes(VecDeque<(IpAddr, oneshot::Sender<()>)>);

impl Handshakes {
    /// Counts a new connection, unless its address has too many. Dropping the returned ticket stops counting it, and
    /// the ticket resolves if the connection must be closed.
    ///
    /// A full table closes its oldest connection. A member needs its ticket only for one handshake, so strangers who
    /// hold the table full keep no member out.
    pub fn enter(&mut self, address: IpAddr) -> Option<oneshot::Receiver<()>> {
        self.0.retain(|(_, ticket)| !ticket.is_closed());
        if self.0.iter().filter(|(other, _)| *other == address).count() >= MAX_UNKNOWN_FROM_ONE {
            return None;
        }
        if self.0.len() >= MAX_UNKNOWN {
            self.0.pop_front();
        }
        let (held, ticket) = oneshot::channel();
        self.0.push_back((address, held));
        Some(ticket)
    }
}

#[cfg(test)]
mod tests {
    use oneshot::error::TryRecvError;

    use super::*;

    #[test]
    fn strangers_who_fill_it_keep_no_member_out() {
        let (mut handshakes, address) =
            (Handshakes::default(), |number: usize| IpAddr::from([10, 0, 0, number as u8]));
        let mut strangers: Vec<_> = (0..MAX_UNKNOWN)
            .map(|at| handshakes.enter(address(at / MAX_UNKNOWN_FROM_ONE)).unwrap())
            .collect();
        assert!(handshakes.enter(address(0)).is_none());
        let member = handshakes.enter(address(100)).unwrap();
        assert_eq!(strangers[0].try_recv(), Err(TryRecvError::Closed));
        drop(member);
        assert!(handshakes.enter(address(100)).is_some());
        assert_eq!(strangers[1].try_recv(), Err(TryRecvError::Empty));
    }
}
