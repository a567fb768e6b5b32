//! Lets the fronts order each certificate only once. They share encrypted records, take turns through a lock
//! in Valkey, and answer each other's ACME challenges.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use forecourt_tls::{AcmePeers, AcmeProof, PeerFuture};
use redis::{Script, cmd};

use crate::Cluster;
use crate::change::Change;
use crate::cluster::{ClusterCore, PURGE_TIMEOUT};
use crate::seal::Cipher;
use crate::valkey::{LazyConnection, Unreachable};

/// How long a record lives in Valkey. A record that some front still needs is written again before then.
const RECORD_SECONDS: u64 = 30 * 86_400;
/// How long the answer to a challenge is kept, which is as long as an order may take.
const PROOF_LIFE: Duration = Duration::from_secs(180);
const MAX_PROOFS: usize = 256;
const PROOF_LABEL: &str = "proof 1";

/// Takes or extends a lock. With zero milliseconds, releases it.
static TURN: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local holder, milliseconds = unpack(ARGV)
        if (redis.call('GET', KEYS[1]) or holder) ~= holder then return 0 end
        if milliseconds == '0' then return redis.call('DEL', KEYS[1]) end
        redis.call('SET', KEYS[1], holder, 'PX', milliseconds)
        return 1",
    )
});

/// The answers to ACME challenges that other fronts have announced, oldest first.
#[derive(Default)]
pub struct Proofs(VecDeque<(Instant, AcmeProof)>);

impl ClusterCore {
    /// Keeps another front's answer to a challenge. Answers are encrypted, because otherwise anyone who can
    /// write to Valkey could make the fronts prove that a site is theirs.
    pub(crate) fn take_proof(&self, sealed: &[u8]) {
        let opened =
            self.cipher.iter().chain(&self.former_cipher).find_map(|cipher| cipher.open(PROOF_LABEL, sealed));
        let Some(proof) = opened.and_then(|json| serde_json::from_slice(&json).ok()) else {
            return self.log.warn("cannot answer another front's ACME challenge: its `secret_file` differs");
        };
        let proofs = &mut self.proofs.lock().0;
        proofs.retain(|(since, _)| since.elapsed() < PROOF_LIFE);
        proofs.drain(..(proofs.len() + 1).saturating_sub(MAX_PROOFS));
        proofs.push_back((Instant::now(), proof));
    }
}

impl AcmePeers for Cluster {
    fn read<'a>(&'a self, name: &'a str) -> PeerFuture<'a, Result<Option<Vec<u8>>, String>> {
        Box::pin(async move {
            if let Some(content) = self.read_sealed(self.cipher()?, name).await? {
                return Ok(Some(content));
            }
            match &self.core.former_cipher {
                Some(former) => self.read_sealed(former, name).await,
                None => Ok(None),
            }
        })
    }

    fn write<'a>(&'a self, name: &'a str, content: Vec<u8>) -> PeerFuture<'a, Result<(), String>> {
        Box::pin(async move {
            let cipher = self.cipher()?;
            let key = self.record_key(cipher, name);
            let command =
                cmd("SET").arg(key).arg(cipher.close(name, content)).arg("EX").arg(RECORD_SECONDS).clone();
            self.on_own_thread(async move |connection| connection.query(&command).await).await
        })
    }

    fn take_turn<'a>(&'a self, name: &'a str, length: Duration) -> PeerFuture<'a, Result<bool, String>> {
        let (key, holder) = (self.core.valkey.key(&format!("turn:{name}")), self.core.process.clone());
        Box::pin(self.on_own_thread(move |connection| async move {
            let mut call = TURN.key(key);
            call.arg(holder).arg(length.as_millis() as u64);
            connection.run(&call).await
        }))
    }

    fn announce<'a>(&'a self, proof: &'a AcmeProof) -> PeerFuture<'a, ()> {
        Box::pin(async move {
            let Some(cipher) = &self.core.cipher else { return };
            let sealed = cipher.close(PROOF_LABEL, serde_json::to_vec(proof).expect("a proof is plain data"));
            self.post([Change::Proof(sealed)], PURGE_TIMEOUT).receipt.await;
        })
    }

    fn find_proof(&self, is_wanted: &dyn Fn(&AcmeProof) -> bool) -> Option<AcmeProof> {
        let proofs = &self.core.proofs.lock().0;
        let open = proofs.iter().rev().filter(|(since, _)| since.elapsed() < PROOF_LIFE);
        open.map(|(_, proof)| proof).find(|proof| is_wanted(proof)).cloned()
    }
}

impl Cluster {
    fn cipher(&self) -> Result<&Cipher, String> {
        Ok(self.core.cipher.as_ref().ok_or("[cluster] has no `secret_file`")?)
    }

    /// The Valkey key of a record. Each secret has its own keys, so that while the secret is being changed,
    /// no front overwrites what another can read.
    fn record_key(&self, cipher: &Cipher, name: &str) -> String {
        self.core.valkey.key(&format!("sealed:{}:{name}", cipher.id))
    }

    async fn read_sealed(&self, cipher: &Cipher, name: &str) -> Result<Option<Vec<u8>>, String> {
        let command = cmd("GET").arg(self.record_key(cipher, name)).clone();
        let sealed: Option<Vec<u8>> =
            self.on_own_thread(async move |connection| connection.query(&command).await).await?;
        Ok(sealed.and_then(|sealed| cipher.open(name, &sealed)))
    }

    /// Runs a Valkey call on the cluster's thread.
    pub(crate) async fn on_own_thread<
        T: Send + 'static,
        F: Future<Output = Result<T, Unreachable>> + Send + 'static,
    >(
        &self,
        work: impl FnOnce(LazyConnection) -> F,
    ) -> Result<T, String> {
        let runtime = self.core.runtime.get().filter(|_| self.core.is_connected());
        let runtime = runtime.ok_or("this front is cut off from Valkey")?;
        let outcome =
            runtime.spawn(work(self.connection.clone())).await.map_err(|_| "this server has stopped")?;
        outcome.map_err(|error| error.to_string())
    }
}
