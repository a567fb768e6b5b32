//! `forecourt dashboard`, which gets the token from the keeper and prints a link that signs in.

use std::io::IsTerminal;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use forecourt_command::instance::CommonArgs;
use forecourt_command::{Failure, output};
use forecourt_keeper::DashboardAccess;
use serde_json::json;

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
    pub common: CommonArgs,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let access = args.common.config.keeper()?.access(args.new_token)?;
    let access = access.ok_or_else(|| Failure::Usage(NO_LISTENER.into()))?;
    let url = link(&access);
    args.common.format.print(json!({ "url": url, "listen": access.address, "token": access.token }), &url);
    if !args.common.format.json && std::io::stdout().is_terminal() {
        let address = reachable(access.address);
        output::note(format_args!(
            "\nWhoever has this link can purge pages and drain workers. From another machine, open it through a tunnel:\n  \
             ssh -L {}:{address} THIS-HOST",
            address.port()
        ));
    }
    Ok(())
}

/// The link that signs in to the dashboard. The token is in the fragment, which a browser never sends to a server.
pub fn link(access: &DashboardAccess) -> String {
    format!("http://{}/#token={}", reachable(access.address), access.token)
}

/// The address at which a program on this machine reaches a listener: loopback in place of a wildcard address.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        let loopback =
            if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
        address.set_ip(loopback);
    }
    address
}
