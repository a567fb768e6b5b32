//! Lets the fronts agree on the key that signs passes, so that a pass from one front is good on all.
//!
//! The key lies in Valkey as it is. It needs no `secret_file`, because a forged pass gains only a place in a queue.

use redis::cmd;

use crate::Cluster;

impl Cluster {
    /// Offers this front's key, and returns the one that all fronts are to use: the first that was offered.
    pub async fn agree_on_pass_key(&self, own: String) -> Result<Option<String>, String> {
        let name = self.core.valkey.key("pass-key:1");
        self.on_own_thread(async move |connection| {
            let _: Option<String> = connection.query(cmd("SET").arg(&name).arg(own).arg("NX")).await?;
            connection.query(cmd("GET").arg(&name)).await
        })
        .await
    }
}
