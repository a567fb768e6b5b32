//! Checking the guards of a site or a route.

use std::ops::Range;
use std::sync::Arc;

use super::sites::SiteChecker;
use crate::file::Settings;
use crate::guard::{AuthTable, SignedTable};
use crate::problem::Problem;
use crate::secret_file::SecretFile;
use crate::{Guard, Networks, Secret, Users};

/// Anyone with one signed link can try secrets against it, as fast as they like.
const MIN_SECRET: usize = 16;

impl SiteChecker<'_> {
    pub(super) fn guards(&mut self, settings: &Settings) -> Result<Vec<Arc<Guard>>, Problem> {
        let rate = settings.rate.as_ref().map(|rate| {
            self.rates += 1;
            let burst = rate.burst.map_or(rate.limit.count, u32::from);
            Guard::Rate { id: self.rates, interval: rate.limit.period.0 / rate.limit.count, burst }
        });
        let guards = [
            settings.deny.as_ref().map(|networks| Guard::Deny(Networks(networks.to_vec()))),
            settings.allow.as_ref().map(|networks| Guard::Allow(Networks(networks.to_vec()))),
            settings.referrers.as_ref().map(|hosts| Guard::Referrers(hosts.to_vec())),
            rate,
            settings
                .signed
                .as_ref()
                .map(|signed| self.signed(signed.get_ref(), signed.span()))
                .transpose()?,
            settings.auth.as_ref().map(|auth| self.auth(auth.get_ref(), auth.span())).transpose()?,
        ];
        Ok(guards.into_iter().flatten().map(Arc::new).collect())
    }

    fn signed(&mut self, table: &SignedTable, place: Range<usize>) -> Result<Guard, Problem> {
        let secret = match (&table.secret, &table.secret_file) {
            (Some(secret), None) => Secret(secret.clone().into()),
            (None, Some(path)) => {
                let path = self.folder.join(path);
                let file = SecretFile::read(&path).map_err(|cause| Problem::at(place.clone(), cause))?;
                self.private_paths.push(path);
                file.secret()
            }
            _ => return Err(Problem::at(place, "`signed` needs either `secret` or `secret_file`")),
        };
        if secret.0.len() < MIN_SECRET {
            return Err(Problem::at(place, format!("a secret must be at least {MIN_SECRET} bytes long"))
                .help("`openssl rand -hex 24` makes a good one"));
        }
        Ok(Guard::Signed(secret))
    }

    fn auth(&mut self, table: &AuthTable, place: Range<usize>) -> Result<Guard, Problem> {
        let path = self.folder.join(&table.htpasswd);
        let known = self.password_files.iter().position(|known| *known == path);
        if known.is_none() {
            let unreadable = |error| format!("cannot read the password file {}: {error}", path.display());
            let problem = Users::read(&path)
                .map_or_else(|error| Some(unreadable(error)), |(_, problems)| problems.into_iter().next());
            problem.map_or(Ok(()), |message| Err(Problem::at(place, message)))?;
            self.password_files.push(path);
        }
        Ok(Guard::Auth {
            users: known.unwrap_or(self.password_files.len() - 1),
            realm: table.realm.clone().unwrap_or_else(|| "Restricted".into()),
            forward: table.forward.unwrap_or(true),
        })
    }
}
