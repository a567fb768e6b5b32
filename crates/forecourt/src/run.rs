//! `forecourt run`, which makes this process the keeper. The configuration comes from a file, or is made up from the
//! options. `start`, `join` and `demo` run the keeper through this module too.

use std::ffi::{CStr, OsStr};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::error::{ContextKind, ContextValue};
use forecourt_command::Failure;
use forecourt_command::init::DEFAULT_LISTEN;
use forecourt_command::instance::{FileArg, TemporaryState};
use forecourt_config::{Listen, Profile, Runner, ServerAddress, Source};
use forecourt_keeper::{KeeperOptions, UnixUser};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("without_file").multiple(true).conflicts_with("file"))]
pub struct Args {
    #[command(flatten)]
    config: FileArg,
    /// Run without a file, in front of this server; repeat it for several
    #[arg(long, value_name = "URL", group = "without_file")]
    origin: Vec<ServerAddress>,
    /// Run without a file, serving the files in this folder
    #[arg(long, value_name = "DIR", group = "without_file")]
    root: Option<String>,
    /// Where to listen, with --origin or --root [default: 127.0.0.1:8000]
    #[arg(long, value_name = "ADDR", requires = "without_file")]
    listen: Vec<Listen>,
    /// The application, or a profile's .toml file; a PHP one with --root alone gets a PHP-FPM of its own
    #[arg(long, value_name = "NAME", requires = "without_file", value_parser = ProfileName)]
    profile: Option<String>,
    /// The user for the server and the workers, if the file has no top-level `user`
    #[arg(long, value_name = "NAME", conflicts_with = "without_file")]
    default_user: Option<String>,
}

/// Accepts the name of a built-in profile, which the help and the completions list, or the path of a profile file.
#[derive(Clone)]
struct ProfileName;

impl TypedValueParser for ProfileName {
    type Value = String;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<String, clap::Error> {
        match value.to_str() {
            Some(path) if Profile::is_file(path) => Ok(path.into()),
            _ => PossibleValuesParser::new(Profile::names()).parse_ref(command, arg, value).map_err(
                |mut error| {
                    let tip = "for a profile of your own, name a file that ends in .toml";
                    error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
                    error
                },
            ),
        }
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue>>> {
        Some(Box::new(Profile::names().map(PossibleValue::new)))
    }
}

pub fn run(args: &Args) -> Result<(), Failure> {
    if !args.origin.is_empty() || args.root.is_some() {
        let listen = if args.listen.is_empty() { &[DEFAULT_LISTEN][..] } else { &args.listen };
        return without_file(listen, &args.origin, args.root.as_deref(), args.profile.as_deref());
    }
    if args.config.is_absent() {
        return Err(Failure::Usage(
            "there is no forecourt.toml here\nname a file with `-c FILE`, or run without one: \
             `forecourt run --origin http://127.0.0.1:8080`"
                .into(),
        ));
    }
    let mut source = args.config.read()?;
    source.default_user.clone_from(&args.default_user);
    run_keeper(source, Some(args.config.absolute_path()?), false, |_| {})
}

/// Runs the keeper on a configuration file until it stops. `on_ready` gets the listeners' addresses.
pub fn with_file(
    config: &FileArg,
    in_background: bool,
    on_ready: impl FnOnce(&[SocketAddr]),
) -> Result<(), Failure> {
    run_keeper(config.read()?, Some(config.absolute_path()?), in_background, on_ready)
}

/// Runs the smallest useful configuration.
fn without_file(
    listen: &[Listen],
    servers: &[ServerAddress],
    root: Option<&str>,
    profile: Option<&str>,
) -> Result<(), Failure> {
    let listen: Vec<_> = listen.iter().map(Listen::to_string).collect();
    let servers: Vec<_> = servers.iter().map(ServerAddress::to_string).collect();
    let (mut file, mut site) = (toml::toml! { listen = listen }, toml::toml! { hosts = ["*"] });
    site.extend(root.map(|root| ("root".into(), root.into())));
    if !servers.is_empty() {
        file.extend(toml::toml! { pool.origin.servers = servers });
        site.insert("pool".into(), "origin".into());
    } else if let Some(name) = profile
        && let Some(runner) = Profile::runner_of(name)?
    {
        file.extend(own_pool(name, runner)?);
        site.insert("pool".into(), "php".into());
    }
    site.extend(profile.map(|name| ("profile".into(), name.into())));
    file.insert("site".into(), vec![site].into());
    with_table("the command line", file, |_, _| {})
}

/// Runs the keeper on settings that are in no file, with a temporary state directory. `on_ready` gets the listeners'
/// addresses and that directory.
pub fn with_table(
    name: &str,
    mut file: toml::Table,
    on_ready: impl FnOnce(&[SocketAddr], &Path),
) -> Result<(), Failure> {
    let state = TemporaryState::create()?;
    file.insert("state_dir".into(), state.0.to_string_lossy().into_owned().into());
    run_keeper(Source::made_up(name, &file), None, false, |addresses| on_ready(addresses, &state.0))
}

/// For a profile that has been given no origin.
fn own_pool(profile: &str, runner: Runner) -> Result<toml::Table, Failure> {
    let refuse =
        |why: &str| Err(Failure::Usage(format!("{why}\nname the application's server with `--origin URL`")));
    if runner != Runner::Php {
        return refuse(&format!("`{profile}` cannot be run without a file"));
    }
    if rustix::process::geteuid().is_root() {
        return refuse("PHP would run as root, and only a file can name another `user`");
    }
    Ok(toml::toml! { pool.php = { php = {}, dir = "." } })
}

fn run_keeper(
    source: Source,
    file: Option<PathBuf>,
    in_background: bool,
    on_ready: impl FnOnce(&[SocketAddr]),
) -> Result<(), Failure> {
    source.check_for_start()?;
    let node = source.worker_node()?;
    if let Some(node) = &node
        && let Some(user) = UnixUser::other(source.default_user.as_deref())?
    {
        forecourt_keeper::give_up_root(&node.state_dir, &user)?;
    }
    let check = || node.as_ref().map_or(Ok(()), |node| crate::nodes::check_membership(node, in_background));
    check()?;
    let on_ready = |addresses: &[SocketAddr]| {
        // Checking a long file takes a lot of memory that the keeper no longer needs.
        forecourt_server::give_back_memory();
        on_ready(addresses);
    };
    forecourt_keeper::run(KeeperOptions { source, file, in_background, installed: installed()? }, on_ready)?;
    // A revoked node stops by itself, so check again to tell the user why.
    if in_background { Ok(()) } else { check() }
}

/// The path that this program was started by. Symbolic links are not followed, because installing a release may mean
/// pointing a link elsewhere.
#[allow(unsafe_code)]
pub fn installed() -> std::io::Result<PathBuf> {
    // SAFETY: the kernel gives every process this entry, a string that ends in NUL and lasts as long as the process.
    let name = unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const _) };
    let path = std::path::absolute(OsStr::from_bytes(name.to_bytes()))?;
    if path.starts_with("/proc") || path.starts_with("/dev") { std::env::current_exe() } else { Ok(path) }
}
