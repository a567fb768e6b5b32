//! Several fronts: real binaries around Debian's real Redis. Each reaches it by a cable that the test can cut.

mod absence;
mod access;
mod app;
mod bans;
mod certificates;
mod clock;
mod fixture;
mod front;
mod logged_in;
mod losses;
mod passes;
mod purges;
mod sticky;
mod valkey;
mod views;

use app::App;
use front::Front;
use valkey::Valkey;

/// For a front that is to lose its lease.
const SHORT: &str = "lease = '1s'";

/// Fronts named `a`, `b` and so on, each with these lines in `[cluster]`. They know of each other.
fn start<const N: usize>(lines: [&str; N]) -> (Valkey, App, [Front; N]) {
    start_with("", lines)
}

/// With these lines in each site.
fn start_with<const N: usize>(site: &str, lines: [&str; N]) -> (Valkey, App, [Front; N]) {
    let (valkey, app, mut names) = (Valkey::start(""), App::start(), 'a'..);
    let fronts =
        lines.map(|lines| Front::start(&names.next().unwrap().to_string(), &valkey, &app, lines, site));
    for front in &fronts {
        front.wait_for("it knows the others", |cluster| cluster["fronts"].as_array().unwrap().len() == N);
    }
    (valkey, app, fronts)
}
