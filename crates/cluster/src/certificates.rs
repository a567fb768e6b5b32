//! What the fronts need in order to get each certificate once: sealed records, a turn, and each other's proofs.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use forecourt_tls::{AcmePeers, AcmeProof, PeerFuture};
use redis::{Script, cmd};

use crate::Cluster;
use crate::change::Change;
use crate::cluster::{Core, PURGE_PATIENCE};
use crate::seal::Seal;
use crate::valkey::{Line, Unreachable};

/// A record that no front wants any more goes by itself. One that is wanted is written again.
const RECORD_SECONDS: u64 = 30 * 86_400;
/// As long as an order may take.
const PROOF_LIFE: Duration = Duration::from_secs(180);
const MAX_PROOFS: usize = 256;
const PROOF_LABEL: &str = "proof 1";

/// Takes or prolongs a turn, or with no time gives it up.
static TURN: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local holder, milliseconds = unpack(ARGV)
        if (redis.call('GET', KEYS[1]) or holder) ~= holder then return 0 end
        if milliseconds == '0' then return redis.call('DEL', KEYS[1]) end
        redis.call('SET', KEYS[1], holder, 'PX', milliseconds)
        return 1",
    )
});

/// Those that other fronts have offered, oldest first.
#[derive(Default)]
pub struct Proofs(VecDeque<(Instant, AcmeProof)>);

impl Core {
    /// It is sealed, or whoever can write to Valkey could have the fronts prove that the site is theirs.
    pub(crate) fn take_proof(&self, sealed: &[u8]) {
        let opened =
            self.seal.iter().chain(&self.former_seal).find_map(|seal| seal.open(PROOF_LABEL, sealed));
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
            if let Some(content) = self.read_sealed(self.seal()?, name).await? {
                return Ok(Some(content));
            }
            match &self.core.former_seal {
                Some(former) => self.read_sealed(former, name).await,
                None => Ok(None),
            }
        })
    }

    fn write<'a>(&'a self, name: &'a str, content: Vec<u8>) -> PeerFuture<'a, Result<(), String>> {
        Box::pin(async move {
            let seal = self.seal()?;
            let key = self.record_key(seal, name);
            let command =
                cmd("SET").arg(key).arg(seal.close(name, content)).arg("EX").arg(RECORD_SECONDS).clone();
            self.over_there(async move |line| line.ask(&command).await).await
        })
    }

    fn take_turn<'a>(&'a self, name: &'a str, length: Duration) -> PeerFuture<'a, Result<bool, String>> {
        let (key, holder) = (self.core.valkey.key(&format!("turn:{name}")), self.core.process.clone());
        Box::pin(self.over_there(move |line| async move {
            let mut call = TURN.key(key);
            call.arg(holder).arg(length.as_millis() as u64);
            line.run(&call).await
        }))
    }

    fn announce<'a>(&'a self, proof: &'a AcmeProof) -> PeerFuture<'a, ()> {
        Box::pin(async move {
            let Some(seal) = &self.core.seal else { return };
            let sealed = seal.close(PROOF_LABEL, serde_json::to_vec(proof).expect("a proof is plain data"));
            self.post([Change::Proof(sealed)], PURGE_PATIENCE).1.await;
        })
    }

    fn find_proof(&self, is_wanted: &dyn Fn(&AcmeProof) -> bool) -> Option<AcmeProof> {
        let proofs = &self.core.proofs.lock().0;
        let open = proofs.iter().rev().filter(|(since, _)| since.elapsed() < PROOF_LIFE);
        open.map(|(_, proof)| proof).find(|proof| is_wanted(proof)).cloned()
    }
}

impl Cluster {
    fn seal(&self) -> Result<&Seal, String> {
        Ok(self.core.seal.as_ref().ok_or("[cluster] has no `secret_file`")?)
    }

    /// Each secret has keys of its own, so while it is being changed, no front spoils what another can read.
    fn record_key(&self, seal: &Seal, name: &str) -> String {
        self.core.valkey.key(&format!("sealed:{}:{name}", seal.id))
    }

    async fn read_sealed(&self, seal: &Seal, name: &str) -> Result<Option<Vec<u8>>, String> {
        let command = cmd("GET").arg(self.record_key(seal, name)).clone();
        let sealed: Option<Vec<u8>> = self.over_there(async move |line| line.ask(&command).await).await?;
        Ok(sealed.and_then(|sealed| seal.open(name, &sealed)))
    }

    /// On the cluster's thread.
    async fn over_there<T: Send + 'static, F: Future<Output = Result<T, Unreachable>> + Send + 'static>(
        &self,
        work: impl FnOnce(Line) -> F,
    ) -> Result<T, String> {
        let runtime = self.core.runtime.get().filter(|_| self.core.is_connected());
        let runtime = runtime.ok_or("this front is cut off from Valkey")?;
        let outcome = runtime.spawn(work(self.line.clone())).await.map_err(|_| "this server has stopped")?;
        outcome.map_err(|error| error.to_string())
    }
}
