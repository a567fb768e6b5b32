//! Checks the keys of a pool that runs its own workers, and turns them into a [`WorkerGroup`].

use std::collections::BTreeMap;
use std::path::Path;

use forecourt_wire::url::Url;

use super::pools::{is_path, with_absolute_path, within};
use super::{at_least, timeout};
use crate::apps::{Plone, php};
use crate::file::File;
use crate::placeholder::{FD, PORT, SOCKET, WORKER};
use crate::pool::PoolTable;
use crate::problem::{Problem, closest};
use crate::value::{List, Spanned};
use crate::{Health, Launch, PoolPlan, Size, Span, WorkerGroup, WorkerProtocol};

pub(super) const MAX_WORKERS: u32 = 256;
const MAX_WARM: usize = 100;
const MAX_NAME: usize = 32;

/// The pool's workers, or `None` for a pool of outside servers.
pub fn group(
    name: &str,
    pool: &Spanned<PoolTable>,
    (health, plone): (Option<&Health>, Option<&Plone>),
    file: &File,
    folder: &Path,
) -> Result<Option<WorkerGroup>, Problem> {
    let table = pool.get_ref();
    let php = php::command(table, file)?;
    let zope = plone.map(|plone| plone.command(table));
    let Some(command) = php.as_ref().or(zope.as_ref()).or(table.command.as_ref()) else {
        return refuse_worker_keys(table).map(|()| None);
    };
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    if !(1..=MAX_NAME).contains(&name.len()) || !name.bytes().all(is_plain) {
        return Err(Problem::at(pool.span(), format!("`{name}` cannot name a pool that runs workers")).help(
            format!("its files are named after it: use up to {MAX_NAME} letters, digits, `-` and `_`"),
        ));
    }
    let mut defaults = WorkerGroup::of(name.into(), launch(command, table, file, folder)?);
    if php.is_some() {
        php::adapt(&mut defaults);
    }
    plone.inspect(|plone| plone.adapt(&mut defaults, table));
    if let Some(ready) = &table.ready
        && defaults.launch.speaks != WorkerProtocol::Other
    {
        return Err(Problem::at(ready.span(), "`ready` is for a program with `protocol = \"other\"`")
            .help("a worker is ready when it answers `health.path`"));
    }
    let wait = |own: &Option<Spanned<Span>>, default| own.as_ref().map_or(Ok(default), timeout);
    let size = |own: &Option<Spanned<Size>>, key| {
        own.as_ref().map(|size| at_least(size, Size(1 << 20), key)).transpose()
    };
    let max_memory = size(&table.max_memory, "max_memory")?;
    if let Some(log) = &table.log {
        at_least(&Spanned::new(log.span(), log.get_ref().size), Size(1 << 10), "log.size")?;
    }
    let workers = table.workers.as_ref().map(|count| within(count, 1..=MAX_WORKERS, "workers"));
    let max_requests = table.max_requests.as_ref().map(|count| within(count, 1..=1 << 40, "max_requests"));
    Ok(Some(WorkerGroup {
        workers: workers.transpose()?.or(defaults.workers),
        worker_memory: size(&table.worker_memory, "worker_memory")?
            .or(max_memory)
            .unwrap_or(defaults.worker_memory),
        after: table.after.iter().flat_map(|names| names.get_ref().to_vec()).chain(defaults.after).collect(),
        probe: health.cloned().unwrap_or(defaults.probe),
        is_probed: health.is_some(),
        ready: table.ready.as_ref().map(|address| with_absolute_path(address.get_ref(), folder)),
        start_timeout: wait(&table.start_timeout, defaults.start_timeout)?,
        drain_timeout: wait(&table.drain_timeout, defaults.drain_timeout)?,
        stop_timeout: wait(&table.stop_timeout, defaults.stop_timeout)?,
        stop_signal: table.stop_signal.as_ref().map_or(defaults.stop_signal, |signal| *signal.get_ref()),
        max_memory,
        max_requests: max_requests.transpose()?,
        log: value_or_default(&table.log),
        ..defaults
    }))
}

fn launch(
    command: &Spanned<List<String>>,
    table: &PoolTable,
    file: &File,
    folder: &Path,
) -> Result<Launch, Problem> {
    let dir = table.dir.as_ref().map_or(folder.into(), |dir| folder.join(dir.get_ref()));
    check_command(command, "command", &dir)?;
    let wrong = |message: &str| Problem::at(command.span(), message);
    let launch = Launch {
        command: command.get_ref().to_vec(),
        dir,
        env: table.env.as_ref().map(environment).transpose()?.unwrap_or_default(),
        env_file: table.env_file.as_ref().map(|path| folder.join(path.get_ref())),
        inherit_env: inherit_env(table, file)?,
        user: table.user.as_ref().or(file.user.as_ref()).map(|user| user.get_ref().clone()),
        speaks: value_or_default(&table.protocol),
        preload: value_or_default(&table.preload),
    };
    let ways: Vec<_> = [PORT, SOCKET, FD].into_iter().filter(|way| launch.mentions(way)).collect();
    match ways[..] {
        [one, other, ..] => {
            Err(wrong(&format!("a worker listens in one way, but has both {one} and {other}")))
        }
        [way @ (PORT | SOCKET)] if launch.preload => {
            Err(wrong(&format!("with `preload`, a worker inherits its socket, so there is no {way}")))
        }
        _ if launch.preload && launch.speaks == WorkerProtocol::Other => {
            Err(wrong("`preload` is for workers that take requests"))
        }
        _ => Ok(launch),
    }
}

/// Checks the command under this key, which is to run in `dir`.
pub fn check_command(command: &Spanned<List<String>>, key: &str, dir: &Path) -> Result<(), Problem> {
    let wrong = |message: &str| Problem::at(command.span(), message);
    match &command.get_ref()[..] {
        [] => Err(wrong("the command is empty")),
        [program, ..] if program.is_empty() => Err(wrong("the command is empty")),
        words if words.iter().any(|word| word.contains('\0')) => Err(wrong("a command cannot hold NUL")),
        [line] if line.contains(' ') && !dir.join(line).exists() => {
            let words: Vec<_> = line.split_whitespace().collect();
            Err(wrong("a command is a list of words, since no shell reads it")
                .help(format!("did you mean `{key} = {words:?}`?")))
        }
        _ => Ok(()),
    }
}

/// Checks that the pool's `dir` and `env_file` are there. The server runs this check, and may lack permission to look.
/// So only a certain absence is an error.
pub fn check_paths(table: &PoolTable, folder: &Path) -> Result<(), Problem> {
    let is_absent = |path: &Path| path.try_exists().is_ok_and(|exists| !exists);
    if let Some(own) = &table.dir {
        let dir = folder.join(own.get_ref());
        if (dir.is_file() || is_absent(&dir)) && !dir.to_string_lossy().contains(WORKER) {
            return Err(Problem::at(own.span(), format!("there is no folder {}", dir.display())));
        }
    }
    if let Some(own) = &table.env_file {
        let file = folder.join(own.get_ref());
        if file.is_dir() || is_absent(&file) {
            return Err(Problem::at(own.span(), format!("there is no file {}", file.display())));
        }
    }
    Ok(())
}

/// The value of [`Launch::inherit_env`]. A single application gets the keeper's whole environment by default, as in a
/// container. With several applications, or once a pool has an `env_file`, it is unclear whom a variable is meant for,
/// so they get only the basic ones.
fn inherit_env(table: &PoolTable, file: &File) -> Result<Option<Vec<String>>, Problem> {
    if let Some(names) = &table.inherit_env {
        let is_wrong = |name: &&String| name.is_empty() || name.contains(['=', ' ', ',', '\0']);
        return match names.get_ref().iter().find(is_wrong) {
            Some(wrong) => Err(Problem::at(names.span(), format!("`{wrong}` is not a variable's name"))
                .help(
                    "write each name on its own, with `*` for any text, as in [\"DATABASE_URL\", \"AWS_*\"]",
                )),
            None => Ok(Some(names.get_ref().to_vec())),
        };
    }
    let pools = || file.pool.values().map(Spanned::get_ref);
    let is_application = |pool: &&PoolTable| {
        let runs_workers = pool.command.is_some() || pool.runner().is_some();
        runs_workers && value_or_default(&pool.protocol) != WorkerProtocol::Other
    };
    let is_shared = pools().filter(is_application).count() > 1 || pools().any(|pool| pool.env_file.is_some());
    Ok(is_shared.then(Vec::new))
}

/// The `env` table as text. Numbers and booleans may be written without quotes.
fn environment(table: &Spanned<BTreeMap<String, toml::Value>>) -> Result<BTreeMap<String, String>, Problem> {
    let variable = |(name, value): (&String, &toml::Value)| {
        let text = match value {
            toml::Value::String(text) => Some(text.clone()),
            toml::Value::Array(_) | toml::Value::Table(_) => None,
            other => Some(other.to_string()),
        };
        let is_sound =
            |text: &String| !name.is_empty() && !name.contains(['=', '\0']) && !text.contains('\0');
        text.filter(is_sound).map(|text| (name.clone(), text)).ok_or_else(|| {
            Problem::at(table.span(), format!("`{name}` cannot be passed as a variable"))
                .help("a name has no `=`, and a value is text or a number")
        })
    };
    table.get_ref().iter().map(variable).collect()
}

/// Checks the pages in `warm`.
pub fn warm(list: &Spanned<List<String>>) -> Result<Vec<String>, Problem> {
    if let Some(wrong) = list.get_ref().iter().find(|page| !is_path(page) && Url::parse(page).is_err()) {
        return Err(Problem::at(list.span(), format!("`{wrong}` is neither a path nor a URL")));
    }
    if list.get_ref().len() > MAX_WARM {
        return Err(Problem::at(list.span(), format!("`warm` takes up to {MAX_WARM} pages")));
    }
    Ok(list.get_ref().to_vec())
}

/// Checks that every name in `after` is another pool with workers, and that there is no cycle.
pub fn check_order(pools: &[PoolPlan], file: &File) -> Result<(), Problem> {
    let groups: BTreeMap<&str, &WorkerGroup> =
        pools.iter().filter_map(|pool| Some((&*pool.name, pool.group.as_ref()?))).collect();
    for (name, group) in &groups {
        let after = file.pool.get(*name).and_then(|table| table.get_ref().after.as_ref());
        let span = after.map_or(0..0, Spanned::span);
        if let Some(wanted) = group.after.iter().find(|wanted| !groups.contains_key(wanted.as_str())) {
            let problem = Problem::at(span, format!("no pool that runs workers is named `{wanted}`"));
            return Err(match closest(wanted, groups.keys().copied()) {
                Some(meant) => problem.help(format!("did you mean `{meant}`?")),
                None => problem,
            });
        }
        let (mut reached, mut next) = (Vec::new(), group.after.iter().collect::<Vec<_>>());
        while let Some(earlier) = next.pop() {
            if earlier == name {
                return Err(Problem::at(span, format!("the pool `{name}` would wait for itself")));
            }
            if !reached.contains(&earlier) {
                reached.push(earlier);
                next.extend(groups.get(earlier.as_str()).into_iter().flat_map(|group| &group.after));
            }
        }
    }
    Ok(())
}

fn refuse_worker_keys(table: &PoolTable) -> Result<(), Problem> {
    table.first_worker_key().map_or(Ok(()), |(key, span)| {
        Err(Problem::at(span, format!("`{key}` is for a pool that runs its own workers"))
            .help("add a `command`, or leave it out"))
    })
}

fn value_or_default<T: Copy + Default>(value: &Option<Spanned<T>>) -> T {
    value.as_ref().map(|value| *value.get_ref()).unwrap_or_default()
}
