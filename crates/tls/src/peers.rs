//! Other front servers with the same names.

use std::pin::Pin;
use std::time::Duration;

use crate::AcmeProof;

pub type PeerFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// The way to them. An error says why it is closed for now.
pub trait AcmePeers: Send + Sync {
    /// A record that only the fronts can read and write. It may be lost at any time.
    fn read<'a>(&'a self, name: &'a str) -> PeerFuture<'a, Result<Option<Vec<u8>>, String>>;

    fn write<'a>(&'a self, name: &'a str, content: Vec<u8>) -> PeerFuture<'a, Result<(), String>>;

    /// False if another front has it. Asking again sets how much longer it lasts, so zero gives it up.
    fn take_turn<'a>(&'a self, name: &'a str, length: Duration) -> PeerFuture<'a, Result<bool, String>>;

    /// It ends when every front that can be reached will give this proof.
    fn announce<'a>(&'a self, proof: &'a AcmeProof) -> PeerFuture<'a, ()>;

    /// The newest of those that others have announced. It does not wait.
    fn find_proof(&self, is_wanted: &dyn Fn(&AcmeProof) -> bool) -> Option<AcmeProof>;
}
