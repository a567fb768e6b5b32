//! Asking for each site's `cron` page when it is due. One is asked for at a time, so that many sites make no rush.

use std::rc::Rc;

use foldhash::HashMap;
use forecourt_cache::Reason;
use forecourt_config::Site;
use forecourt_runtime::event_loop;
use forecourt_wire::url::Url;
use forecourt_wire::{Method, Request};

use super::background::add_browser_headers;
use super::{Pipeline, Task, Visit};

/// By the first host of a site, the tick at which each was last asked for, or first known.
type Times = HashMap<String, u64>;

impl Pipeline {
    pub(crate) async fn keep_running_cron(mut self: Rc<Self>) {
        let mut times = Times::default();
        loop {
            self.catch_up();
            self.run_due_cron(&mut times).await;
            tokio::time::sleep(event_loop::TICK * 2).await;
        }
    }

    async fn run_due_cron(self: &Rc<Self>, times: &mut Times) {
        let mut earlier = std::mem::take(times);
        for (site, cron) in self.shared.plan.sites.iter().filter_map(|site| Some((site, site.cron.as_ref()?)))
        {
            let (name, now) = (site.hosts[0].to_string(), self.shared.clock.ticks());
            let mut last = earlier.remove(&name).unwrap_or(now);
            if u128::from(now - last) >= cron.every.as_millis() {
                last = now;
                self.run_cron(site, &cron.url).await;
            }
            times.insert(name, last);
        }
    }

    async fn run_cron(self: &Rc<Self>, site: &Site, url: &Url) {
        let mut request = Request::new(Method::Get, &url.authority, &url.target);
        add_browser_headers(&mut request.headers);
        // The path may hold a key.
        let complain =
            |what: &str| self.shared.log.warn(format_args!("the cron page of {} {what}", site.hosts[0]));
        let Some(route) =
            self.route(site, &request, &Visit::internal(url.scheme)).ok().filter(|route| route.asks_origin())
        else {
            return complain("is neither a script nor a page of a pool");
        };
        let task = Task::unattended(self, &request, Visit::internal(url.scheme), &route);
        let mut response = task.pass(None, Reason::Bypass).await;
        if response.head.status.0 >= 300 {
            complain(&format!("answered {}", response.head.status));
        }
        // Hanging up could end the job.
        while let Ok(Some(_)) = response.body.piece().await {}
    }
}
