//! `forecourt dashboard`.

use std::io::IsTerminal;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use forecourt_keeper::DashboardAccess;
use serde_json::json;

use crate::Failure;
use crate::instance::FileArg;
use crate::output::{self, Format};

const NO_LISTENER: &str = "the dashboard has no address to listen on
add this to the file, and run `forecourt reload`:

[admin]
listen = \"127.0.0.1:8001\"";

#[derive(clap::Args)]
pub struct Args {
    /// Replace the token first, which signs every browser and script out
    #[arg(long)]
    new_token: bool,
    #[command(flatten)]
    config: FileArg,
    #[command(flatten)]
    pub format: Format,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let access = args.config.keeper()?.access(args.new_token)?;
    let access = access.ok_or_else(|| Failure::Usage(NO_LISTENER.into()))?;
    if args.format.json {
        output::json(&json!({ "url": link(&access), "listen": access.address, "token": access.token }));
        return Ok(());
    }
    output::line(link(&access));
    if std::io::stdout().is_terminal() {
        let address = reachable(access.address);
        output::note(format_args!(
            "\nWhoever has this link can purge pages and drain workers. From another machine, open it through a tunnel:\n  \
             ssh -L {}:{address} THIS-HOST",
            address.port()
        ));
    }
    Ok(())
}

/// The token is in the fragment, which a browser sends to nobody.
pub fn link(access: &DashboardAccess) -> String {
    format!("http://{}/#token={}", reachable(access.address), access.token)
}

/// Where a program on this machine finds a listener.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}
