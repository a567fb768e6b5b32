//! Checks the guard keys of a site or a route, and turns each into a [`Guard`].

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use forecourt_wire::url::Url;

use super::handlers;
use super::sites::SiteChecker;
use crate::file::GuardKeys;
use crate::forward_auth::ForwardAuthTable;
use crate::guard::{AuthTable, SignedTable};
use crate::problem::Problem;
use crate::secret_file::SecretFile;
use crate::{ForwardAuth, Guard, Networks, PoolId, PoolPlan, Secret, Users};

/// The shortest secret. Anyone with one signed link can guess secrets offline against it.
const MIN_SECRET: usize = 16;
const AUTH_TIMEOUT: Duration = Duration::from_secs(10);

impl SiteChecker<'_> {
    /// The guards of one site or route.
    pub(super) fn guards(&mut self, keys: GuardKeys) -> Result<Vec<Arc<Guard>>, Problem> {
        let GuardKeys { auth, forward_auth, allow, deny, referrers, signed, rate } = keys;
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
            forward_auth
                .as_ref()
                .map(|table| self.forward_auth(table.get_ref(), table.span()))
                .transpose()?,
        ];
        Ok(guards.into_iter().flatten().map(Arc::new).collect())
    }

    fn signed(&mut self, table: &SignedTable, span: Range<usize>) -> Result<Guard, Problem> {
        let secret = match (&table.secret, &table.secret_file) {
            (Some(secret), None) => Secret(secret.clone().into()),
            (None, Some(path)) => {
                let path = self.folder.join(path);
                let file = SecretFile::read(&path);
                self.private_paths.push(path);
                match file {
                    Ok(file) => file.secret(),
                    Err(cause) => return self.lacking(Problem::at(span, cause)),
                }
            }
            _ => return Err(Problem::at(span, "`signed` needs either `secret` or `secret_file`")),
        };
        if secret.0.len() < MIN_SECRET {
            return Err(Problem::at(span, format!("a secret must be at least {MIN_SECRET} bytes long"))
                .help("`openssl rand -hex 24` makes a good one"));
        }
        Ok(Guard::Signed(secret))
    }

    fn forward_auth(&mut self, table: &ForwardAuthTable, span: Range<usize>) -> Result<Guard, Problem> {
        let wrong = |cause: &str| Problem::at(span.clone(), format!("cannot ask `{}`: {cause}", table.url));
        let url = Url::parse(&table.url).map_err(|error| wrong(&error.to_string()))?;
        if table.url.contains('$') {
            return Err(wrong("nothing is filled in, since the service learns of the request from headers"));
        }
        let server = format!("{}://{}", url.scheme.as_str(), url.authority);
        let address = server.parse().map_err(|_| wrong("its port is not valid"))?;
        let headers = table.headers.clone().unwrap_or_default();
        headers.check().map_err(|message| Problem::at(span.clone(), message))?;
        if let Some(page) = &table.sign_in {
            let filled = page.replace("$url", "");
            let is_address = filled.starts_with('/') || Url::parse(&filled).is_ok();
            if page != "$location" && (filled.contains('$') || !is_address) {
                return Err(Problem::at(span, format!("`{page}` is not a page for `sign_in`"))
                    .help("write a path or a URL, such as \"/oauth2/start?rd=$url\", or \"$location\""));
            }
        }
        let pool = PoolPlan {
            timeout: handlers::timeout(table.timeout, AUTH_TIMEOUT, span)?,
            ca: table.ca.as_ref().map(|path| self.folder.join(path)),
            ..PoolPlan::of(format!("forward_auth {server}"), address)
        };
        // Many sites may ask one service, and they share their connections to it.
        let is_same =
            |own: &PoolPlan| (&own.name, own.timeout, &own.ca) == (&pool.name, pool.timeout, &pool.ca);
        let index = self.pools.iter().position(is_same).unwrap_or(self.pools.len());
        if index == self.pools.len() {
            self.pools.push(pool);
        }
        let sign_in = table.sign_in.clone();
        Ok(Guard::ForwardAuth(Arc::new(ForwardAuth { url, pool: PoolId(index), headers, sign_in })))
    }

    /// For a guard whose file cannot be used. In a site that may be broken, it lets nobody through.
    fn lacking(&self, problem: Problem) -> Result<Guard, Problem> {
        self.tolerate(problem).map(|()| Guard::Allow(Networks::default()))
    }

    fn auth(&mut self, table: &AuthTable, span: Range<usize>) -> Result<Guard, Problem> {
        let path = self.folder.join(&table.htpasswd);
        let known = self.password_files.iter().position(|known| *known == path);
        if known.is_none() {
            let unreadable = |error| format!("cannot read the password file {}: {error}", path.display());
            let problem = Users::read(&path)
                .map_or_else(|error| Some(unreadable(error)), |(_, problems)| problems.into_iter().next());
            if let Some(message) = problem {
                self.private_paths.push(path);
                return self.lacking(Problem::at(span, message));
            }
            self.password_files.push(path);
        }
        Ok(Guard::Auth {
            users: known.unwrap_or(self.password_files.len() - 1),
            realm: table.realm.clone().unwrap_or_else(|| "Restricted".into()),
            forward: table.forward.unwrap_or(true),
        })
    }
}
