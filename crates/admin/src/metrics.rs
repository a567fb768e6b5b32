//! `/metrics`, in Prometheus's text format. Label values come from the configuration or from a list of limited length,
//! and never from a visitor, so the number of series is bounded.

use std::fmt::{Display, Write};

use forecourt_server::cluster::{ClusterState, ClusterStatus, FrontState};
use forecourt_server::insight::{AuditCounts, FallbackCount, RefillCounts, WaitHistogram};
use forecourt_server::{ClassStatus, DemandStatus, PoolStatus, ServerStatus, Shared, StatusReport};

/// The upper bounds of the wait histogram's buckets, in microseconds.
const BUCKETS: [u64; 14] = [
    1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000, 5_000_000,
    10_000_000, 50_000_000,
];

type Labels<'a> = Vec<(&'a str, &'a str)>;

/// The text of the metrics, as far as it has been written.
#[derive(Default)]
struct MetricsText(String);

/// Writes all metrics as they are now.
pub fn render(shared: &Shared) -> String {
    let (mut page, report) = (MetricsText::default(), shared.report());
    page.process(&report);
    page.requests(shared);
    page.cache(&report);
    page.upkeep(&report);
    page.fallbacks(&shared.fallbacks.read());
    page.pools(&report.pools);
    page.demand(&report.pools);
    page.jobs(&report);
    report.cluster.iter().for_each(|cluster| page.cluster(cluster));
    let expiries = report.certificates.iter().filter_map(|certificate| {
        Some((vec![("host", &**certificate.hosts.first()?)], certificate.expires_at?))
    });
    page.family("certificate_expiry_timestamp_seconds", "When a certificate expires.", expiries);
    page.0
}

impl MetricsText {
    fn process(&mut self, report: &StatusReport) {
        self.family("build_info", "The server's version.", [(vec![("version", &*report.version)], 1)]);
        self.single("uptime_seconds", "The time since this server process started.", report.uptime_seconds);
        self.single("connections", "Visitors' open connections.", report.connections);
        let memory = &report.memory;
        let resident = memory.resident.map(|bytes| (Vec::new(), bytes));
        self.family("memory_bytes", "The server's resident memory.", resident);
        self.single("memory_limit_bytes", "The setting `memory`.", memory.limit);
        self.single("work_memory_bytes", "The memory of connections and requests in progress.", memory.work);
        self.single("work_memory_limit_bytes", "Their share of `memory`.", memory.max_work);
    }

    fn requests(&mut self, shared: &Shared) {
        let totals = shared.totals();
        let by_kind = totals.traffic.by_kind().map(|(kind, count)| (vec![("kind", kind.token())], count));
        self.family("requests_total", "Requests, by what the cache did.", by_kind);
        let classes = ["1xx", "2xx", "3xx", "4xx", "5xx"].map(|class| vec![("class", class)]);
        let by_class = classes.into_iter().zip(totals.by_class);
        self.family("responses_total", "Responses, by their status.", by_class);
        let reasons =
            totals.by_reason.iter().map(|(reason, count)| (vec![("reason", reason.token())], count));
        self.family("reasons_total", "Why responses were not plain hits.", reasons);
        self.single("sent_bytes_total", "The bodies of responses.", totals.traffic.bytes);
        self.waits(&totals.waits);

        let sites: Vec<_> =
            shared.plan.sites.iter().map(|site| (("site", site.name()), shared.traffic_of(site))).collect();
        let by_kind = sites.iter().flat_map(|(site, own)| {
            own.by_kind().map(|(kind, count)| (vec![*site, ("kind", kind.token())], count))
        });
        self.family("site_requests_total", "A site's requests, by what the cache did.", by_kind);
        let errors = sites.iter().map(|(site, own)| (vec![*site], own.errors));
        self.family("site_errors_total", "A site's responses with a status from 500 up.", errors);
        let bytes = sites.iter().map(|(site, own)| (vec![*site], own.bytes));
        self.family("site_sent_bytes_total", "The bodies of a site's responses.", bytes);
    }

    fn waits(&mut self, waits: &WaitHistogram) {
        let help = "The time until the response began, of requests that waited for an origin.";
        self.head("wait_seconds", "histogram", help);
        for micros in BUCKETS {
            let seconds = (micros as f64 / 1e6).to_string();
            self.sample("wait_seconds_bucket", &[("le", &seconds)], waits.count_up_to(micros));
        }
        self.sample("wait_seconds_bucket", &[("le", "+Inf")], waits.count());
        self.sample("wait_seconds_sum", &[], waits.micros as f64 / 1e6);
        self.sample("wait_seconds_count", &[], waits.count());
    }

    fn cache(&mut self, report: &StatusReport) {
        let cache = &report.cache;
        let tiers = |memory, disk| [(vec![("tier", "memory")], memory), (vec![("tier", "disk")], disk)];
        self.family("cache_urls", "Stored URLs.", tiers(cache.entries, cache.disk_entries));
        self.family("cache_bytes", "What they take.", tiers(cache.bytes, cache.disk_bytes));
        self.family("cache_limit_bytes", "What they may take.", tiers(cache.max_bytes, cache.max_disk_bytes));
        let is_failing = cache.disk_fault.is_some();
        self.single("cache_disk_failing", "1 while the disk cannot be written.", u8::from(is_failing));
        let help = "Purges that are in effect and not yet retired.";
        self.single("cache_pending_purges", help, cache.purges_pending);
        let help = "Purges that took a whole site with them, for lack of room.";
        self.single("cache_widened_purges_total", help, cache.purges_widened);
        self.single("cache_sessions", "Known sessions of logged-in visitors.", cache.sessions);
        self.single("cache_session_bytes", "Memory that those sessions take.", cache.session_bytes);
        self.single("cache_fetches", "Fetches under way that may be stored.", cache.fetching);
        self.single("cache_waiters", "Requests that wait for another's fetch.", cache.waiting);
    }

    fn upkeep(&mut self, report: &StatusReport) {
        let by_result = |(result, count)| (vec![("result", result)], count);
        let RefillCounts { waiting, stored, unneeded, failed, dropped } = report.refills;
        let refills = [("stored", stored), ("unneeded", unneeded), ("failed", failed), ("dropped", dropped)];
        let help = "Popular pages that were purged, by what became of their refill.";
        self.family("cache_refills_total", help, refills.map(by_result));
        self.single("cache_waiting_refills", "Purged pages that wait to be fetched again.", waiting);
        let AuditCounts { same, changed, random, inconclusive, .. } = report.audits;
        let audits =
            [("same", same), ("changed", changed), ("random", random), ("inconclusive", inconclusive)];
        let help = "Stored pages that were rendered again, by what the comparison showed.";
        self.family("cache_audits_total", help, audits.map(by_result));
    }

    fn fallbacks(&mut self, counts: &[FallbackCount]) {
        let samples = counts.iter().map(|FallbackCount { site, kind, reason, count, .. }| {
            (
                vec![
                    ("site", site.as_deref().unwrap_or_default()),
                    ("kind", kind.token()),
                    ("reason", &**reason),
                ],
                count,
            )
        });
        let help = "Pages and purges for which the application fell back to its whole site.";
        self.family("cache_fallbacks_total", help, samples);
    }

    fn pools(&mut self, pools: &[PoolStatus]) {
        let queued = pools.iter().map(|pool| (vec![("pool", &*pool.name)], pool.queued));
        self.family("pool_queued_requests", "Requests that wait for a server.", queued);
        let refusals = pools.iter().flat_map(|PoolStatus { name, refusals: own, .. }| {
            let causes = ["queue-full", "queue-timeout", "no-server", "client-left", "queue-too-long"];
            let counts =
                [own.queue_full, own.queue_timeout, own.no_server, own.client_left, own.queue_too_long];
            let by_cause = causes.into_iter().zip(counts);
            by_cause.map(|(cause, count)| (vec![("pool", &**name), ("reason", cause)], count))
        });
        self.family("pool_refusals_total", "Requests that got no server.", refusals);
        let mut of_servers = |name, help, value: fn(&ServerStatus) -> u64| {
            // Samples are summed by name: a host name may have several addresses, and a worker has two processes while
            // it is being replaced.
            let mut sums = std::collections::BTreeMap::<_, u64>::new();
            for pool in pools {
                for server in &pool.servers {
                    let labels = vec![("pool", &*pool.name), ("server", &server.name)];
                    *sums.entry(labels).or_default() += value(server);
                }
            }
            self.family(name, help, sums);
        };
        let help = "How many of a server's addresses take requests, or would as backups.";
        of_servers("server_up", help, |server| matches!(&*server.state, "up" | "backup").into());
        of_servers("server_active_requests", "Requests in progress at a server.", |server| server.active);
        of_servers("server_requests_total", "Requests sent to a server.", |server| server.requests);
        of_servers("server_connections_total", "Connections made to a server.", |server| server.connections);
        of_servers("server_failures_total", "Requests that a server has failed.", |server| server.failures);
    }

    fn demand(&mut self, pools: &[PoolStatus]) {
        let each = || pools.iter().map(|pool| (("pool", &*pool.name), &pool.demand));
        let mut of_pools = |name, help, value: fn(&DemandStatus) -> f64| {
            self.family(name, help, each().map(|(pool, demand)| (vec![pool], value(demand))));
        };
        of_pools("pool_overloaded", "1 while the pool is overloaded.", |own| u8::from(own.overloaded).into());
        of_pools("pool_overloads_total", "How often an overload has begun.", |own| own.overloads as f64);
        of_pools("pool_overloaded_seconds_total", "How long overloads have lasted.", |own| {
            own.overloaded_seconds
        });

        let mut of_classes = |name, help, value: fn(&ClassStatus) -> f64| {
            let samples = each().flat_map(|(pool, demand)| {
                demand.classes.iter().map(move |class| (vec![pool, ("class", &*class.name)], value(class)))
            });
            self.family(name, help, samples);
        };
        of_classes("pool_class_queued_requests", "A class's requests in the queue.", |own| own.queued as f64);
        of_classes("pool_class_requests_total", "A class's requests that had a server.", |own| {
            own.requests as f64
        });
        of_classes("pool_class_seconds_total", "The servers' time that a class has had.", |own| own.seconds);
        let help = "A class's requests for which the queue had no place or no time.";
        of_classes("pool_class_refusals_total", help, |own| own.refused as f64);

        let shapes = each().flat_map(|(pool, demand)| {
            demand.url_shapes.iter().map(move |url| (vec![pool, ("shape", &*url.kind)], url.seconds))
        });
        self.family(
            "pool_busy_seconds_total",
            "The servers' time while they were busy, by the shape of URL.",
            shapes,
        );
        let steps = |is_passed: bool| {
            each().flat_map(move |(pool, DemandStatus { challenges: own, .. })| {
                let counts = if is_passed {
                    [own.cookie_passed, own.work_passed]
                } else {
                    [own.cookie_sent, own.work_sent]
                };
                [(vec![pool, ("step", "cookie")], counts[0]), (vec![pool, ("step", "work")], counts[1])]
            })
        };
        self.family("pool_challenges_total", "Challenges that were sent.", steps(false));
        self.family("pool_challenges_passed_total", "Challenges that were passed.", steps(true));
    }

    fn jobs(&mut self, report: &StatusReport) {
        let jobs = report.queues.iter().flat_map(|queue| {
            let states = [
                ("queued", queue.queued),
                ("running", queue.running),
                ("done", queue.done),
                ("failed", queue.failed),
            ];
            states.map(|(state, count)| (vec![("queue", &*queue.name), ("state", state)], count))
        });
        self.family("jobs", "Background jobs that are kept, by their state.", jobs);
    }

    fn cluster(&mut self, cluster: &ClusterStatus) {
        let is_connected = cluster.state != ClusterState::CutOff;
        self.single("cluster_connected", "1 while Valkey answers.", u8::from(is_connected));
        let help = "0 while only newly fetched copies are used.";
        self.single("cluster_cache_trusted", help, u8::from(cluster.uses_cache));
        self.single("cluster_outbox_messages", "Messages that wait to be sent.", cluster.outbox);
        let messages = [("sent", cluster.sent), ("received", cluster.received)];
        let messages = messages.map(|(direction, count)| (vec![("direction", direction)], count));
        self.family("cluster_messages_total", "Purges and writes, to and from other fronts.", messages);
        let help = "How often purges may have been missed.";
        self.single("cluster_cache_drops_total", help, cluster.distrusted);
        let states =
            [("live", FrontState::Live), ("away", FrontState::Away), ("stopped", FrontState::Stopped)];
        let count = |state| cluster.fronts.iter().filter(|front| front.state == state).count();
        let fronts = states.map(|(name, state)| (vec![("state", name)], count(state)));
        self.family("cluster_fronts", "The fronts, this one too, as far as it knows.", fronts);
    }

    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help, [(Vec::new(), value)]);
    }

    /// Writes a metric with all its samples. It is a counter if its name ends in `_total`, and otherwise a gauge.
    fn family<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels<'a>, impl Display)>,
    ) {
        for (at, (labels, value)) in samples.into_iter().enumerate() {
            if at == 0 {
                self.head(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
            }
            self.sample(name, &labels, value);
        }
    }

    fn head(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP forecourt_{name} {help}\n# TYPE forecourt_{name} {kind}");
    }

    fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: impl Display) {
        let escaped = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels: Vec<_> =
            labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escaped(text))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        let _ = writeln!(self.0, "forecourt_{name}{labels} {value}");
    }
}
