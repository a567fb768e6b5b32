//! Asking for each site's `cron` page when it is due. One is asked for at a time, so that many sites make no rush.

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

/// By the first host of a site, the tick at which each was last asked for, or first known.
type Times = HashMap<String, u64>;

pub async fn keep_running_cron(mut pipeline: Rc<Pipeline>) {
    let mut times = Times::default();
    loop {
        pipeline.catch_up();
        run_due_cron(&pipeline, &mut times).await;
        tokio::time::sleep(event_loop::TICK * 2).await;
    }
}

async fn run_due_cron(pipeline: &Rc<Pipeline>, times: &mut Times) {
    let mut earlier = std::mem::take(times);
    for (site, cron) in pipeline.shared.plan.sites.iter().filter_map(|site| Some((site, site.cron.as_ref()?)))
    {
        let (name, now) = (site.hosts[0].to_string(), pipeline.shared.clock.ticks());
        let mut last = earlier.remove(&name).unwrap_or(now);
        if u128::from(now - last) >= cron.every.as_millis() {
            last = now;
            run_cron(pipeline, site, &cron.url).await;
        }
        times.insert(name, last);
    }
}

async fn run_cron(pipeline: &Rc<Pipeline>, site: &Site, url: &Url) {
    let mut request = Request::new(Method::Get, &url.authority, &url.target);
    add_browser_headers(&mut request.headers);
    // The path may hold a key.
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
    // Hanging up could end the job.
    while let Ok(Some(_)) = response.body.piece().await {}
}
