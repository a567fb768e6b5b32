//! `forecourt demo`: the real proxy in front of a built-in site that is slow on purpose.

mod cellar;
mod guest;
mod origin;
mod pantry;
mod regulars;
mod site;
mod visitors;

use std::net::{SocketAddr, TcpListener};

use forecourt_command::init::DEFAULT_LISTEN;
use forecourt_command::{Failure, output};
use forecourt_config::Listen;
use forecourt_keeper::KeeperClient;

use crate::dashboard;
use crate::run;

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen [default: 127.0.0.1:8000, or the next free port]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Listen>,
    /// Make up no traffic for the dashboard
    #[arg(long)]
    no_visitors: bool,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let [first, second] =
        origin::start().map_err(|error| Failure::Failed(format!("cannot start the demo's site: {error}")))?;
    let Listen(listen) = args.listen.unwrap_or_else(|| Listen(free_port(DEFAULT_LISTEN.0.port())));
    let admin = free_port(if listen.port() == 0 { 0 } else { listen.port().wrapping_add(1) });
    let places = [("{listen}", listen), ("{admin}", admin), ("{first}", first), ("{second}", second)];
    let fill = |text: String, (place, address): (&str, SocketAddr)| text.replace(place, &address.to_string());
    let settings = places.into_iter().fold(include_str!("settings.toml").into(), fill);
    let settings = settings.parse().expect("the demo's own settings are valid");
    run::with_table("the demo", settings, |addresses, state_dir| {
        let (address, keeper) = (dashboard::reachable(addresses[0]), KeeperClient::new(state_dir));
        if !args.no_visitors {
            visitors::start(address);
        }
        // This callback runs on the keeper's thread, which must be free to answer, so ask from another thread.
        std::thread::spawn(move || {
            keeper.access(false).ok().flatten().inspect(|access| suggest(address, &dashboard::link(access)));
        });
    })
}

/// The first free loopback port among the twenty from `first`, or else port 0, for the kernel to choose.
fn free_port(first: u16) -> SocketAddr {
    let at = |port| SocketAddr::new(DEFAULT_LISTEN.0.ip(), port);
    let mut addresses = (first..first.saturating_add(20)).map(at);
    addresses.find(|address| TcpListener::bind(address).is_ok()).unwrap_or(at(0))
}

fn suggest(address: SocketAddr, dashboard: &str) {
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
  Log in as three guests. The kitchen soon makes one page for all of them, and each gets it with their own name:
      for name in Olive Basil Saffron; do curl -si -b guest=$name http://{address}/table | grep -io 'cache-status.*\\|is ready, [a-z]*'; done
  Press \"Cut the power\" on any page. The ones that you have seen stay up.
  Ask the slow cellar in the background, and fetch the answer from the Location that you get:
      curl -i -H 'Prefer: respond-async' 'http://{address}/cellar?for=soup'
  See the figures with `forecourt top`, and the most viewed pages with `forecourt views`.

The dashboard shows all this live. After a minute of visitors, its doctor has some advice:
  {dashboard}

Ctrl-C stops it."
    ));
}
