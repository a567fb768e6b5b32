//! Requesting each site's `cron` page when it is due. The pages are requested one at a time, so that many sites cause
//! no burst of load.

use std::rc::Rc;

use foldhash::HashMap;
use forecourt_cache::Reason;
use forecourt_config::Site;
use forecourt_runtime::event_loop;
use forecourt_wire::url::Url;
use forecourt_wire::{Method, Request};

use super::add_browser_headers;
use crate::client::ClientInfo;
use crate::pipeline::{Pipeline, Task, pass, resolve};

/// For each site, by its first host: the tick at which its page was last requested, or the site first seen.
type LastRuns = HashMap<String, u64>;

/// Requests the pages that are due, for ever.
pub async fn run(mut pipeline: Rc<Pipeline>) {
    let mut last_runs = LastRuns::default();
    loop {
        pipeline.catch_up();
        run_due_cron(&pipeline, &mut last_runs).await;
        tokio::time::sleep(event_loop::TICK * 2).await;
    }
}

async fn run_due_cron(pipeline: &Rc<Pipeline>, last_runs: &mut LastRuns) {
    let mut earlier = std::mem::take(last_runs);
    for (site, cron) in pipeline.shared.plan.sites.iter().filter_map(|site| Some((site, site.cron.as_ref()?)))
    {
        let (name, now) = (site.hosts[0].to_string(), pipeline.shared.clock.ticks());
        let mut last = earlier.remove(&name).unwrap_or(now);
        if u128::from(now - last) >= cron.every.as_millis() {
            last = now;
            run_cron(pipeline, site, &cron.url).await;
        }
        last_runs.insert(name, last);
    }
}

async fn run_cron(pipeline: &Rc<Pipeline>, site: &Site, url: &Url) {
    let mut request = Request::new(Method::Get, &url.authority, &url.target);
    add_browser_headers(&mut request.headers);
    // Log the host only, because the path may hold a key.
    let complain =
        |what: &str| pipeline.shared.log.warn(format_args!("the cron page of {} {what}", site.hosts[0]));
    let client = ClientInfo::internal(url.scheme);
    let Some(route) =
        resolve::route(pipeline, site, &request, &client).ok().filter(|route| route.asks_origin())
    else {
        return complain("is neither a script nor a page of a pool");
    };
    let task = Task::background(pipeline, &request, &client, &route);
    let mut response = pass::pass(&task, None, Reason::Bypass).await;
    if response.head.status.0 >= 300 {
        complain(&format!("answered {}", response.head.status));
    }
    // Read the body to its end, because hanging up could end the script.
    while let Ok(Some(_)) = response.body.piece().await {}
}
