//! Checks whether an application can read what is not its own: the server's keys and cache, or another pool's secrets.

use std::path::Path;

use forecourt_admin::Finding;
use forecourt_config::{Certificate, Plan, PoolPlan, WorkerGroup};
use forecourt_keeper::UnixUser;

use super::Installation;
use super::result::{self, CheckResult};

/// A variable whose name holds one of these is taken for a secret.
const SECRET_WORDS: [&str; 8] =
    ["SECRET", "PASS", "TOKEN", "KEY", "CREDENTIAL", "SALT", "DSN", "DATABASE_URL"];
const NEEDS_ROOT: &str = "Only root can start processes as different users, so root must start Forecourt.";

/// A pool whose workers take requests, and so run code that visitors can reach.
struct AppPool<'a> {
    pool: &'a PoolPlan,
    group: &'a WorkerGroup,
    user: UnixUser,
}

/// Works out which user each process runs as, and reports what the applications' users can read.
pub fn check(install: &Installation) -> CheckResult {
    let Some(plan) = &install.plan else { return CheckResult::default() };
    // A process without a `user` runs as the user who starts Forecourt, or as its `--default-user`. So does the server
    // if the file has none.
    let keeper = install.keeper.as_ref().map(|keeper| keeper.pid);
    let server_pid = install.server.as_ref().filter(|_| plan.user.is_none()).map(|server| server.pid);
    let starter = server_pid.or(keeper).and_then(super::ProcessUser::of_process).map(|user| user.id());
    let starter = starter.unwrap_or_else(|| rustix::process::geteuid().as_raw()).to_string();
    let user = |name: &Option<String>| UnixUser::named(name.as_ref().unwrap_or(&starter)).ok();
    let Some(server) = user(&plan.user) else {
        return CheckResult::reading("not checked: the server's user is unknown");
    };
    let applications: Vec<_> = (plan.pools.iter().filter(|pool| pool.takes_requests()))
        .filter_map(|pool| {
            let group = pool.group.as_ref()?;
            Some(AppPool { pool, group, user: user(&group.launch.user)? })
        })
        .collect();

    let mut readings = vec![format!("the server runs as {}", server.name)];
    readings.extend(applications.iter().map(AppPool::runs_as));
    // A trial of one application, without TLS and under the operator's own user, has no keys to lose.
    let is_trial = plan.user.is_none() && plan.listen_tls.is_empty() && applications.len() < 2;
    let findings = [
        if is_trial { None } else { server_user(&applications, &server) },
        shared_user(&applications),
        readable_secrets(plan, &install.file, &applications, &server),
        inherited_secrets(&applications, keeper),
    ];
    CheckResult { readings, findings: findings.into_iter().flatten().collect() }
}

impl AppPool<'_> {
    fn runs_as(&self) -> String {
        format!("the pool {} runs as {}", self.pool.name, self.user.name)
    }
}

/// A finding with this evidence, or `None` if there is no evidence.
fn finding(kind: &str, title: &str, evidence: Vec<String>, advice: &str) -> Option<Finding> {
    (!evidence.is_empty()).then(|| Finding { evidence, ..result::finding(kind, title, "", advice) })
}

fn server_user(applications: &[AppPool], server: &UnixUser) -> Option<Finding> {
    let is_exposed = |application: &&AppPool| [0, server.id].contains(&application.user.id);
    let exposed: Vec<_> = applications.iter().filter(is_exposed).collect();
    let advice = format!(
        "The server runs as {}. A faulty plug-in could take the keys, or plant pages in the cache. Give the server \
         a `user` that nothing else has, at the top of the file, and each pool another under its [pool.NAME]. \
         Then stop Forecourt and start it again. {NEEDS_ROOT}",
        server.name
    );
    let title = "An application can read the certificates' keys and the cache";
    let evidence = exposed.iter().map(|application| application.runs_as()).collect();
    let mut finding = finding("server-user", title, evidence, &advice)?;
    finding.risk = Some(if exposed.iter().any(|application| application.pool.plone.is_some()) {
        "the server's user must still be able to read each `root` and Plone's `var/reports`, and with nodes the \
         whole instance."
            .into()
    } else {
        "the server's user must still be able to read each `root`.".into()
    });
    Some(finding)
}

fn shared_user(applications: &[AppPool]) -> Option<Finding> {
    let is_shared = |one: &&AppPool| applications.iter().filter(|it| it.user.id == one.user.id).count() > 1;
    let evidence = applications.iter().filter(is_shared).map(AppPool::runs_as).collect();
    let advice = format!(
        "Processes of one user can read each other's variables and files. If these applications must not trust each \
         other, give each pool a `user` of its own. {NEEDS_ROOT}"
    );
    finding("shared-user", "Several pools run as one user", evidence, &advice)
}

/// Reports secret files that another pool's user can read. It leaves out pools that run as root or as the secret's
/// owner, because other findings cover those.
fn readable_secrets(
    plan: &Plan,
    configuration: &Path,
    applications: &[AppPool],
    server: &UnixUser,
) -> Option<Finding> {
    // Each entry is a file, a description of its secret, and the ID of the user who owns the secret.
    let mut files: Vec<(&Path, String, u32)> = Vec::new();
    for site in plan.sites.iter() {
        if let Certificate::Files(pair) = &site.certificate {
            files.push((&pair.key, "a certificate's key".into(), server.id));
        }
    }
    let state = ["cache", "certificates"].map(|name| plan.state_dir.join(name));
    files.extend(state.iter().map(|folder| (&**folder, "the server's state".into(), server.id)));
    for AppPool { pool, group, user } in applications {
        if let Some(file) = &group.launch.env_file {
            files.push((file, format!("the secrets of the pool {}", pool.name), user.id));
        }
        if let Some(name) = group.launch.env.keys().find(|name| is_secret(name)) {
            let file = pool.included_file.as_deref().unwrap_or(configuration);
            files.push((file, format!("{name} in the `env` of the pool {}", pool.name), user.id));
        }
    }
    let mut evidence = Vec::new();
    for AppPool { pool, user, .. } in applications.iter().filter(|it| it.user.id != 0) {
        for (path, what, _) in
            files.iter().filter(|(path, _, owner)| *owner != user.id && user.can_read(path))
        {
            evidence.push(format!("the pool {} can read {}, which holds {what}", pool.name, path.display()));
        }
    }
    evidence.sort();
    evidence.dedup();
    let advice = "Keep a pool's secrets in its `env_file`, which only root needs to read: `chmod 600` it. \
                  Only the server's user needs to read a key.";
    finding("readable-secret", "An application can read a secret that is not its own", evidence, advice)
}

fn inherited_secrets(applications: &[AppPool], keeper: Option<u32>) -> Option<Finding> {
    let environment = std::fs::read(format!("/proc/{}/environ", keeper?)).ok()?;
    let environment = String::from_utf8_lossy(&environment);
    let names = environment.split('\0').filter_map(|variable| Some(variable.split_once('=')?.0));
    let evidence = names.filter(|name| is_secret(name)).filter_map(|name| {
        let inheriting = applications.iter().filter(|it| it.group.launch.inherits(name.as_bytes()));
        let pools: Vec<_> = inheriting.map(|it| &*it.pool.name).collect();
        (pools.len() > 1).then(|| format!("{name} goes to the pools {}", pools.join(", ")))
    });
    let advice = "Move each secret to the `env_file` of the pool that needs it, and narrow `inherit_env`.";
    let title = "Several pools inherit a secret from Forecourt's environment";
    finding("inherited-secret", title, evidence.collect(), advice)
}

fn is_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
}
