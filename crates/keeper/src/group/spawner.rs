//! Starting the processes of a worker group: their command, user, environment and socket, directly or through a
//! preloader.

use std::cell::{Ref, RefCell};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Stdio;

use forecourt_config::{WorkerGroup, WorkerProtocol, placeholder};
use forecourt_control::ControlError;
use tokio::sync::Mutex;

use super::env_file::{EnvVars, read_env_file};
use super::preloader::Preloader;
use super::socket::WorkerSocket;
use crate::dir::CONTROL_SOCKET;
use crate::keeper::Keeper;
use crate::logs::LogSink;
use crate::process::{Child, ChildOutput, INHERITED, Launcher, StdinKind};
use crate::{Result, UnixUser};

/// Starts one generation of a group's workers. A restart makes a new spawner, and with it a new preloader.
pub struct Spawner {
    /// The group's settings. A reload may change all of them but `launch`.
    spec: RefCell<WorkerGroup>,
    pub user: Option<UnixUser>,
    /// What the `env_file` held when this spawner was made.
    pub secrets: EnvVars,
    /// The server's user, who must be able to connect to the workers.
    pub server_user: Option<UnixUser>,
    /// The directory for the workers' sockets.
    pub socket_dir: PathBuf,
    pub sink: LogSink,
    /// A random number that names this generation. Nodes fetch the application again when it changes.
    pub release: u64,
    /// Why this spawner can start nothing, as when its user or its `env_file` is missing.
    pub fault: Option<String>,
    preloader: Mutex<Option<Preloader>>,
}

impl Spawner {
    /// Looks up the user, makes the directory for sockets, and reads the `env_file`. It starts no process.
    pub fn new(
        keeper: &Keeper,
        spec: WorkerGroup,
        server_user: Option<UnixUser>,
        sink: LogSink,
    ) -> Result<Self> {
        if spec.needs_user && spec.launch.user.is_none() && rustix::process::geteuid().is_root() {
            return Err(ControlError::usage(format!(
                "the pool `{}` would run as root\ngive it or the file a `user`, such as \"www-data\"",
                spec.name
            )));
        }
        let user = UnixUser::other(spec.launch.user.as_deref())?;
        let socket_dir = keeper.dir.socket_dir(&spec.name, user.as_ref(), server_user.as_ref())?;
        let secrets = secrets_of(&spec)?;
        log_withheld_variables(keeper, &spec);
        let (release, preloader, spec) = (fastrand::u64(..), Mutex::default(), spec.into());
        Ok(Self { spec, user, secrets, server_user, socket_dir, sink, release, fault: None, preloader })
    }

    /// Like [`Spawner::new`], but what is wrong with this one pool becomes the spawner's `fault`.
    pub fn new_or_faulty(
        keeper: &Keeper,
        spec: WorkerGroup,
        server_user: Option<UnixUser>,
        sink: LogSink,
    ) -> Result<Self> {
        Self::new(keeper, spec.clone(), server_user.clone(), sink.clone()).or_else(|error| {
            Ok(Self {
                socket_dir: keeper.dir.socket_dir(&spec.name, None, server_user.as_ref())?,
                spec: spec.into(),
                user: None,
                secrets: EnvVars::default(),
                server_user,
                sink,
                release: fastrand::u64(..),
                fault: Some(error.message),
                preloader: Mutex::default(),
            })
        })
    }

    /// Whether this spawner starts workers just as a new one for `spec` would.
    pub fn is_current(&self, spec: &WorkerGroup) -> bool {
        self.fault.is_none()
            && self.spec().launch == spec.launch
            && secrets_of(spec).is_ok_and(|secrets| secrets == self.secrets)
    }

    /// The group's current settings.
    pub fn spec(&self) -> Ref<'_, WorkerGroup> {
        self.spec.borrow()
    }

    /// Takes over new settings whose `launch` is unchanged.
    pub fn amend(&self, spec: WorkerGroup) {
        self.sink.set_limits(spec.log);
        self.spec.replace(spec);
    }

    /// Whether the program takes no requests, like a database. Such a program cannot run beside its own replacement.
    pub fn is_exclusive(&self) -> bool {
        self.spec().launch.speaks == WorkerProtocol::Other
    }

    /// Whether the command says nothing of where it listens, and so must know systemd's convention.
    pub fn announces_socket(&self) -> bool {
        let (launch, ways) = (&self.spec().launch, [placeholder::PORT, placeholder::SOCKET, placeholder::FD]);
        !self.is_exclusive() && !launch.preload && !ways.into_iter().any(|way| launch.mentions(way))
    }

    /// Starts the process for a slot. The error is a phrase that goes after the worker's name.
    pub async fn start(
        &self,
        keeper: &Keeper,
        number: u32,
        socket: &mut WorkerSocket,
    ) -> Result<Child, String> {
        if let Some(fault) = &self.fault {
            return Err(format!("could not start: {fault}"));
        }
        let (name, listener) = (self.name_of(number), socket.listener.take());
        let output =
            ChildOutput::to(&self.sink, Some(&name)).map_err(|error| format!("could not start: {error}"))?;
        let (is_forked, speaks) = (self.spec().launch.preload, self.spec().launch.speaks);
        let input = match (listener, speaks) {
            (Some(listener), _) if is_forked => return self.fork(keeper, &name, listener, output).await,
            (Some(listener), _) if self.spec().launch.mentions(placeholder::FD) => {
                Some((StdinKind::Expected, listener))
            }
            (Some(listener), WorkerProtocol::FastCgi) => Some((StdinKind::FastCgiListener, listener)),
            (listener, _) => listener.map(|listener| (StdinKind::Listener, listener)),
        };
        let mut values = socket.values();
        values.push((placeholder::WORKER, number.to_string()));
        self.spawn(keeper, &name, &values, input, output).map_err(|error| format!("could not start: {error}"))
    }

    /// The name of the worker in a slot, such as `app-1`.
    pub fn name_of(&self, number: u32) -> String {
        format!("{}-{number}", self.spec().name)
    }

    /// Whether the server, as another user, serves what the workers write. PHP writes its uploads under `root`.
    fn shares_files(&self) -> bool {
        let users = self.user.as_ref().zip(self.server_user.as_ref());
        self.spec().php_children().is_some() && users.is_some_and(|(own, server)| own.id != server.id)
    }

    async fn fork(
        &self,
        keeper: &Keeper,
        name: &str,
        listener: OwnedFd,
        output: ChildOutput,
    ) -> Result<Child, String> {
        // The preloader is put back only when it has answered, so a cancelled call leaves no answer for the next
        // call.
        let mut kept = self.preloader.lock().await;
        let preloader = match kept.take().filter(Preloader::can_fork) {
            Some(preloader) => preloader,
            None => {
                let name = format!("{}-preloader", self.spec().name);
                let spawn = |channel| {
                    let output = ChildOutput::to(&self.sink, Some(&name))?;
                    self.spawn(keeper, &name, &[], Some((StdinKind::Expected, channel)), output)
                };
                let max_wait = self.spec().start_timeout;
                Preloader::start(spawn, max_wait).await?
            }
        };
        let worker = preloader.fork(name, listener, output, &keeper.reaper).await?;
        *kept = Some(preloader);
        Ok(worker)
    }

    fn spawn(
        &self,
        keeper: &Keeper,
        name: &str,
        values: &[(&str, String)],
        input: Option<(StdinKind, OwnedFd)>,
        output: ChildOutput,
    ) -> io::Result<Child> {
        let launch = &self.spec().launch;
        let fill = |text: &str| {
            let text = text.replace(placeholder::FD, &INHERITED.to_string());
            values.iter().fold(text, |text, (placeholder, value)| text.replace(placeholder, value))
        };
        let launcher = Launcher {
            command: launch.command.iter().map(|word| fill(word)).collect(),
            dir: fill(&launch.dir.to_string_lossy()).into(),
            user: self.user.as_ref().map(|user| user.name.clone()),
            input: input.as_ref().map_or(StdinKind::Nothing, |(kind, _)| *kind),
            ourselves: keeper.setup().program.path(),
            shares_files: self.shares_files(),
        };
        let mut command = launcher.command();
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| launch.inherits(name.as_bytes())));
        command.stdin(input.map_or(Stdio::null(), |(_, socket)| socket.into()));
        if let Some(user) = &self.user {
            command.env("HOME", &user.home).env("USER", &user.name).env("LOGNAME", &user.name);
        }
        command
            .env("FORECOURT_WORKER", name)
            .env("FORECOURT_RUN", &self.socket_dir)
            .env("FORECOURT_CONTROL", keeper.dir.path().join(CONTROL_SOCKET))
            // Without this, Python's last output before a crash would stay in a buffer.
            .env("PYTHONUNBUFFERED", "1")
            .envs(self.secrets.iter().map(|(name, value)| (Launcher::held_back(name), value)))
            .envs(launch.env.iter().map(|(name, value)| (Launcher::held_back(name), fill(value))));
        Child::spawn(command, output, &keeper.reaper)
    }
}

fn secrets_of(spec: &WorkerGroup) -> Result<EnvVars> {
    let secrets = spec
        .launch
        .env_file
        .as_deref()
        .map(|path| read_env_file(path, spec.launch.user.as_deref()))
        .transpose();
    secrets.map(Option::unwrap_or_default).map_err(ControlError::usage)
}

/// Logs the names of the variables that the pool does not inherit. An application that misses one rarely says so
/// clearly.
fn log_withheld_variables(keeper: &Keeper, spec: &WorkerGroup) {
    let names =
        std::env::vars_os().map(|(name, _)| name).filter(|name| !spec.launch.inherits(name.as_bytes()));
    let names: Vec<_> = names.map(|name| name.to_string_lossy().into_owned()).collect();
    if !names.is_empty() {
        keeper.log.info(format_args!(
            "the pool {} does not get these variables of Forecourt's, unless `inherit_env` names them: {}",
            spec.name,
            names.join(", ")
        ));
    }
}
