//! `forecourt demo`: the real proxy in front of a built-in site that is slow on purpose.

mod cellar;
mod guest;
mod origin;
mod site;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use forecourt_config::Listen;

use crate::run::{self, DEFAULT_LISTEN};
use crate::{Failure, output};

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen [default: 127.0.0.1:8000, or the next free port]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Listen>,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let origin =
        origin::start().map_err(|error| Failure::Failed(format!("cannot start the demo's site: {error}")))?;
    let listen = args.listen.unwrap_or_else(free_port);
    let settings = include_str!("settings.toml")
        .replace("{listen}", &listen.to_string())
        .replace("{origin}", &origin.to_string());
    let settings = settings.parse().expect("the demo's own settings are valid");
    run::with_table(settings, |addresses| suggest(addresses[0]))
}

fn free_port() -> Listen {
    let Listen(first) = DEFAULT_LISTEN;
    let mut candidates = (first.port()..first.port() + 20).map(|port| SocketAddr::new(first.ip(), port));
    Listen(
        candidates
            .find(|address| TcpListener::bind(address).is_ok())
            .unwrap_or(SocketAddr::new(first.ip(), 0)),
    )
}

fn suggest(mut address: SocketAddr) {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    output::line(format_args!(
        "
The Slow Kitchen is open at http://{address}/
Each of its pages takes a second to make. Things to try:

  Open it in a browser, and reload. Only the first visit waits.
  Watch the Cache-Status header turn from a miss into a hit:
      curl -sI http://{address}/bread
  Purge that page, and it is made anew:
      curl -X PURGE http://{address}/bread
  Send fifty visitors to a cold page. The kitchen makes it once:
      seq 50 | xargs -P 50 -I@ curl -s http://{address}/soup | grep -o 'dish no. [0-9]*' | uniq -c
  Take a seat. The page still comes from the cache, with a greeting of your own in it:
      curl -si -b guest=Olive http://{address}/bread | grep -i 'cache-status\\|welcome'
  Press \"Cut the power\" on any page. The ones that you have seen stay up.
  Ask the slow cellar in the background, and fetch the answer from the Location that you get:
      curl -i -H 'Prefer: respond-async' 'http://{address}/cellar?for=soup'
  See the totals with `forecourt status`, and the most viewed recipes with `forecourt views`.

Ctrl-C stops it."
    ));
}
