//! `forecourt sign`, which makes an expiring link with the secret of a `signed` route. It needs no running server.

use forecourt_command::Failure;
use forecourt_command::instance::CommonArgs;
use forecourt_config::{Guard, Span};
use forecourt_wire::Clock;
use forecourt_wire::url::Url;
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// The link to sign
    #[arg(value_parser = Url::parse_typed)]
    url: Url,
    /// How long it is to work
    #[arg(long = "for", value_name = "DURATION", default_value = "1h")]
    lifetime: Span,
    #[command(flatten)]
    pub common: CommonArgs,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let (plan, url) = (args.common.config.tolerant_plan()?, &args.url);
    let site = plan.sites.find(url.host().as_bytes());
    let site = site.ok_or_else(|| Failure::Usage(format!("no site has the host `{}`", url.host())))?;
    if let Some(cause) = &site.fault {
        return Err(Failure::Usage(cause.clone()));
    }
    let rules = site.rules(url.host().as_bytes(), &url.target);
    let secret = rules
        .guards
        .iter()
        .find_map(|guard| if let Guard::Signed(secret) = &**guard { Some(secret) } else { None });
    let secret = secret.ok_or_else(|| Failure::Usage(format!("no route for {url} is `signed`")))?;
    let expires = Clock::system().now() + args.lifetime.0;
    let link =
        Url { target: forecourt_server::sign(secret, &url.target, expires), ..url.clone() }.to_string();
    args.common.format.print(json!({ "url": link, "expires": expires.to_iso_date() }), &link);
    Ok(())
}
