//! Checks the guard keys of a site or a route, and turns each into a [`Guard`].

use std::ops::Range;
use std::sync::Arc;

use super::sites::SiteChecker;
use crate::file::GuardKeys;
use crate::guard::{AuthTable, SignedTable};
use crate::problem::Problem;
use crate::secret_file::SecretFile;
use crate::{Guard, Networks, Secret, Users};

/// The shortest secret. Anyone with one signed link can guess secrets offline against it.
const MIN_SECRET: usize = 16;

impl SiteChecker<'_> {
    /// The guards of one site or route.
    pub(super) fn guards(&mut self, keys: GuardKeys) -> Result<Vec<Arc<Guard>>, Problem> {
        let GuardKeys { auth, allow, deny, referrers, signed, rate } = keys;
        let rate = rate.as_ref().map(|rate| {
            self.rates += 1;
            let burst = rate.burst.map_or(rate.limit.count, u32::from);
            Guard::Rate { id: self.rates, interval: rate.limit.period.0 / rate.limit.count, burst }
        });
        let guards = [
            deny.as_ref().map(|networks| Guard::Deny(Networks(networks.to_vec()))),
            allow.as_ref().map(|networks| Guard::Allow(Networks(networks.to_vec()))),
            referrers.as_ref().map(|hosts| Guard::Referrers(hosts.to_vec())),
            rate,
            signed.as_ref().map(|signed| self.signed(signed.get_ref(), signed.span())).transpose()?,
            auth.as_ref().map(|auth| self.auth(auth.get_ref(), auth.span())).transpose()?,
        ];
        Ok(guards.into_iter().flatten().map(Arc::new).collect())
    }

    fn signed(&mut self, table: &SignedTable, span: Range<usize>) -> Result<Guard, Problem> {
        let secret = match (&table.secret, &table.secret_file) {
            (Some(secret), None) => Secret(secret.clone().into()),
            (None, Some(path)) => {
                let path = self.folder.join(path);
                let file = SecretFile::read(&path).map_err(|cause| Problem::at(span.clone(), cause))?;
                self.private_paths.push(path);
                file.secret()
            }
            _ => return Err(Problem::at(span, "`signed` needs either `secret` or `secret_file`")),
        };
        if secret.0.len() < MIN_SECRET {
            return Err(Problem::at(span, format!("a secret must be at least {MIN_SECRET} bytes long"))
                .help("`openssl rand -hex 24` makes a good one"));
        }
        Ok(Guard::Signed(secret))
    }

    fn auth(&mut self, table: &AuthTable, span: Range<usize>) -> Result<Guard, Problem> {
        let path = self.folder.join(&table.htpasswd);
        let known = self.password_files.iter().position(|known| *known == path);
        if known.is_none() {
            let unreadable = |error| format!("cannot read the password file {}: {error}", path.display());
            let problem = Users::read(&path)
                .map_or_else(|error| Some(unreadable(error)), |(_, problems)| problems.into_iter().next());
            problem.map_or(Ok(()), |message| Err(Problem::at(span, message)))?;
            self.password_files.push(path);
        }
        Ok(Guard::Auth {
            users: known.unwrap_or(self.password_files.len() - 1),
            realm: table.realm.clone().unwrap_or_else(|| "Restricted".into()),
            forward: table.forward.unwrap_or(true),
        })
    }
}
