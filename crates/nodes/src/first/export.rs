//! What the first machine gives a worker node of a pool: its settings, its files, and tunnels to its services.

use std::collections::BTreeMap;
use std::path::PathBuf;

use forecourt_config::{Endpoint, PoolExport};

use super::FirstMachine;
use crate::files::{self, Tree};
use crate::net::PeerConn;
use crate::protocol::ExportedApp;
use crate::store::in_thread;
use crate::{Error, Packager, Result};

impl FirstMachine {
    /// Answers a `Fetch` call with the pool's description and then its files.
    pub(super) async fn export(&self, pool: &str, mut conn: PeerConn) {
        let (application, trees) = match self.describe(pool).await {
            Ok(described) => described,
            Err(error) => return conn.refuse(error).await,
        };
        if conn.accept(&application).await.is_ok() {
            let mut private = self.plan.borrow().private_paths.clone();
            if application.python.is_some() {
                // A Plone's workers need the database's password.
                private.retain(|path| trees.iter().all(|tree| tree.source != *path));
            }
            let sent = files::run_over(conn, move |socket| files::send(socket, &trees, &private)).await;
            if let Err(error) = sent {
                let log = &self.machine.log;
                log.warn(format_args!("a node has not got the files of the pool {pool}: {error}"));
            }
        }
    }

    /// The local endpoint of one of the pool's services, such as its database.
    pub(super) fn service(&self, pool: &str, name: &str) -> Result<Endpoint> {
        let endpoint = services(&self.export_of(pool)?, self.packager).remove(name);
        endpoint.ok_or_else(|| Error::new(format!("{pool} has no service {name}")))
    }

    async fn describe(&self, pool: &str) -> Result<(ExportedApp, Vec<Tree>)> {
        let (export, release) =
            (self.export_of(pool)?, self.releases.borrow().get(pool).cloned().unwrap_or_default());
        let packager = self.packager;
        in_thread(move || {
            let tree = |name: &PathBuf| Tree { name: name.clone(), source: export.root.join(name) };
            let (python, trees) = match &export.files[..] {
                _ if export.is_plone => {
                    packager.describe(&export).map(|(python, trees)| (Some(python), trees))?
                }
                [] => (None, vec![Tree { name: PathBuf::new(), source: export.root.clone() }]),
                names => (None, names.iter().map(tree).collect()),
            };
            let services = services(&export, packager).into_keys().collect();
            Ok((ExportedApp { release, group: export.group, root: export.root, services, python }, trees))
        })
        .await
    }

    fn export_of(&self, pool: &str) -> Result<PoolExport> {
        let export = self.plan.borrow().exports.iter().find(|export| export.group.name == pool).cloned();
        export.ok_or_else(|| Error::new(format!("the pool {pool} has no workers on nodes")))
    }
}

fn services(export: &PoolExport, packager: &dyn Packager) -> BTreeMap<String, Endpoint> {
    let listed =
        export.services.iter().map(|address| (address.to_string(), Endpoint::Tcp(address.to_string())));
    listed.chain(export.is_plone.then(|| packager.services(export)).into_iter().flatten()).collect()
}
