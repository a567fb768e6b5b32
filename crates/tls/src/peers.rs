//! The hook through which several fronts with the same names share ACME certificates and challenges.

use std::pin::Pin;
use std::time::Duration;

use crate::AcmeProof;

/// The future that the methods of [`AcmePeers`] return.
pub type PeerFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// The connection to the other fronts. An error says why they cannot be reached for now.
pub trait AcmePeers: Send + Sync {
    /// Reads a record that only the fronts can read and write. A record may be lost at any time.
    fn read<'a>(&'a self, name: &'a str) -> PeerFuture<'a, Result<Option<Vec<u8>>, String>>;

    /// Replaces a shared record.
    fn write<'a>(&'a self, name: &'a str, content: Vec<u8>) -> PeerFuture<'a, Result<(), String>>;

    /// Takes the lock with this name for `length`, and returns false if another front has it. Asking again sets how
    /// much longer it lasts, so zero releases it.
    fn take_turn<'a>(&'a self, name: &'a str, length: Duration) -> PeerFuture<'a, Result<bool, String>>;

    /// Sends a challenge's answer to the other fronts, and waits until every front that can be reached has it.
    fn announce<'a>(&'a self, proof: &'a AcmeProof) -> PeerFuture<'a, ()>;

    /// The newest matching answer that another front has announced. It does not wait.
    fn find_proof(&self, is_wanted: &dyn Fn(&AcmeProof) -> bool) -> Option<AcmeProof>;
}
