//! `forecourt run`.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use forecourt_admin::Control;
use forecourt_config::{Listen, Plan, ServerAddress, Source};
use forecourt_runtime::{Log, event_loop};
use forecourt_server::{Server, StartError};
use forecourt_wire::Clock;
use tokio::signal::unix::{SignalKind, signal};

use crate::Failure;
use crate::instance::{FileArg, TemporaryState};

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
}

pub const DEFAULT_LISTEN: Listen =
    Listen(SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 8000));

pub fn run(args: &Args) -> Result<(), Failure> {
    if !args.origin.is_empty() || args.root.is_some() {
        let listen = if args.listen.is_empty() { &[DEFAULT_LISTEN][..] } else { &args.listen };
        return without_file(listen, &args.origin, args.root.as_deref(), |_| {});
    }
    if args.config.is_absent() {
        return Err(Failure::Usage(
            "there is no forecourt.toml here\nname a file with `-c FILE`, or run without one: \
             `forecourt run --origin http://127.0.0.1:8080`"
                .into(),
        ));
    }
    serve(args.config.read()?.plan()?, |_| {})
}

/// Runs the smallest useful configuration, with a cache that lasts as long as the process.
pub fn without_file(
    listen: &[Listen],
    servers: &[ServerAddress],
    root: Option<&str>,
    on_ready: impl FnOnce(&[SocketAddr]),
) -> Result<(), Failure> {
    let listen: Vec<_> = listen.iter().map(Listen::to_string).collect();
    let servers: Vec<_> = servers.iter().map(ServerAddress::to_string).collect();
    let (mut file, mut site) = (toml::toml! { listen = listen }, toml::toml! { hosts = ["*"] });
    site.extend(root.map(|root| ("root".into(), root.into())));
    if !servers.is_empty() {
        file.extend(toml::toml! { pool.origin.servers = servers });
        site.insert("pool".into(), "origin".into());
    }
    file.insert("site".into(), vec![site].into());
    let plan = Source::new("the command line", Path::new(""), &file.to_string()).plan()?;
    let state = TemporaryState::create()?;
    serve(Plan { state_dir: state.0.clone(), ..plan }, on_ready)
}

fn serve(plan: Plan, on_ready: impl FnOnce(&[SocketAddr])) -> Result<(), Failure> {
    let log = Log::new(io::stderr()).map_err(StartError::from)?;
    let outcome = event_loop::run(Clock::system(), until_stopped(plan, &log, on_ready));
    log.flush();
    Ok(outcome.map_err(StartError::from)??)
}

async fn until_stopped(
    plan: Plan,
    log: &Log,
    on_ready: impl FnOnce(&[SocketAddr]),
) -> Result<(), StartError> {
    // Before the first client can connect, so that no signal cuts a request off.
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Passing a limit on file sizes must be an error from the write, not the end of the process.
    let _file_too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let mut stop_signal = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let server = Server::start(plan, Clock::system(), log.clone())?;
    let (shared, state_dir) = (server.shared(), server.state_dir().path());
    let control = Control::bind(state_dir).map_err(|error| StartError::StateDir(state_dir.into(), error))?;
    shared.addresses.iter().for_each(|address| log.info(format_args!("listening on http://{address}")));
    shared.tls_addresses.iter().for_each(|address| log.info(format_args!("listening on https://{address}")));
    log.flush();
    on_ready(&shared.addresses);
    let stop = async {
        stop_signal().await;
        log.info("stopping, once the open requests are finished");
        server.begin_stop();
        while !server.has_stopped() {
            if tokio::time::timeout(Duration::from_millis(10), stop_signal()).await.is_ok() {
                log.warn("stopping at once, on a second signal");
                log.flush();
                std::process::exit(1);
            }
        }
    };
    tokio::select! { () = control.serve(shared.clone()) => {}, () = stop => {} }
    Ok(())
}
