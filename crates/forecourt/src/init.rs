//! `forecourt init`, which passes the work to the crate of the application that it sets up.

use forecourt_command::Failure;
use forecourt_command::output::Format;
use forecourt_php::wordpress::init as wordpress;
use forecourt_plone::init as plone;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    application: Application,
}

#[derive(clap::Subcommand)]
enum Application {
    /// Install Plone, and create a site or take one over
    Plone(plone::Args),
    /// Adopt a WordPress folder and its database
    Wordpress(wordpress::Args),
}

impl Args {
    pub fn format(&self) -> &Format {
        match &self.application {
            Application::Plone(args) => &args.format,
            Application::Wordpress(args) => &args.format,
        }
    }
}

pub fn run(args: &Args) -> Result<(), Failure> {
    match &args.application {
        Application::Plone(args) => plone::run(args),
        Application::Wordpress(args) => wordpress::run(args),
    }
}
