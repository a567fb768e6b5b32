//! The HAProxy directives that need no translation, or have none.

use crate::differences::{self, Differences};
use crate::logic::regex;
use crate::report::Reporter;
use crate::source::{Directive, is_among};

/// The directives that other modules read. Here and below, a name is a directive's first word, or its first two joined
/// with `_`.
const STRUCTURE: &str = "mode bind acl use_backend default_backend server default-server balance cookie appsession stick retries \
    option_httpchk http-check http-request http-response http-after-response tcp-request redirect block monitor-uri disabled \
    reqadd rspadd req* rspdel rspidel timeout_connect timeout_server timeout_tunnel timeout_queue \
    user crt-base ca-base ssl-server-verify";

/// Directives that tune HAProxy, that only prepare for another directive, or whose work Forecourt does by itself.
const NEEDLESS: &str = "log-* maxconn fullconn backlog description id unique-id-format capture declare compression \
    filter_compression hash-type http-reuse stick-table tcp-request_inspect-delay enabled redispatch \
    timeout_http-keep-alive timeout_client-fin timeout_server-fin timeout_tarpit \
    option_httplog option_httpslog option_tcplog option_dontlog* option_log* option_http-server-close \
    option_httpclose option_forceclose option_http-keep-alive option_http-pretend-keepalive option_redispatch option_abortonclose \
    option_tcpka option_clitcpka option_srvtcpka option_splice-* option_contstats option_tcp-smart-* \
    option_allbackups option_prefer-last-server option_http-use-htx option_socket-stats option_nolinger option_http-no-delay \
    option_http-ignore-probes \
    daemon master-worker pidfile chroot group uid gid nbproc nbthread cpu-map node ulimit-n tune.* spread-checks quiet debug \
    hard-stop-after ssl-dh-param-file maxsslconn maxpipes insecure-* expose-* set-var* userlist ring traces";

const DIFFERENCES: &Differences = &[
    ("log", differences::ACCESS_LOG),
    ("timeout_client timeout_http-request clitimeout", differences::CLIENT_TIMEOUTS),
    ("ssl-default-*", differences::TLS),
    ("resolvers", differences::RESOLVER),
    ("retry-on option_persist persist", differences::RETRIES),
    ("stats_enable stats_uri stats_socket", differences::STATUS_PAGE),
    ("contimeout srvtimeout", "set the pool's `connect_timeout` and `timeout`"),
    ("timeout_check", "a probe is waited for as long as the pool's `health.timeout` says"),
    (
        "tcp-check option_tcp-check",
        "only HTTP probes are made. A server that refuses connections is skipped anyway",
    ),
    ("email-alert mailers", "`[alerts]` tells you of a pool that is down"),
    ("peers", "several fronts share their state through `[cluster]`"),
    ("cache", "the application's headers say what is stored and for how long, within `memory` and `disk`"),
    (
        "load-server-state-from-file server-state-* grace",
        "`forecourt reload` and `upgrade` keep connections and the servers' state",
    ),
    ("unique-id-header", "the request's ID is sent as X-Request-ID"),
    ("option_forwarded", "the application gets X-Forwarded-For, -Host and -Proto, but no `Forwarded`"),
    (
        "option_http-buffer-request",
        "an upload is passed on as it arrives, unless the pool has `spool = true`",
    ),
];

/// Reports a directive or a section, unless another module translates it.
pub fn report(directive: &Directive, report: &Reporter) {
    // `no option` is harmless wherever the option is.
    let words = [vec![&*directive.name], directive.words()].concat();
    let words = words.strip_prefix(&["no"]).filter(|rest| rest.first() == Some(&"option")).unwrap_or(&words);
    let (name, source, pair) = (words[0], &directive.source, words[..words.len().min(2)].join("_"));
    let is = |names: &str| is_among(names, name) || is_among(names, &pair);
    match (name, differences::listed(DIFFERENCES, &pair).or(differences::listed(DIFFERENCES, name))) {
        _ if is(NEEDLESS) => report.needless(source),
        _ if is(STRUCTURE) && directive.name != "no" => {}
        ("unique-id-header", _) if directive.arg(0).eq_ignore_ascii_case("x-request-id") => {
            report.needless(source)
        }
        (_, Some(reason)) => report.remark(source, reason),
        _ if pair == "option_forwardfor" => match words.iter().skip_while(|word| **word != "header").nth(1) {
            Some(header) if !is_among("x-forwarded-for x-real-ip", &header.to_lowercase()) => {
                report.lost(source, "the client's address is sent only as X-Forwarded-For and X-Real-IP")
            }
            _ => report.needless(source),
        },
        ("errorfile", _) if regex!(r"/haproxy/error(s|files)/\d+\.http$").is_match(directive.arg(1)) => {
            report.needless(source)
        }
        ("errorfile", _) => report.lost(source, "name the page, without its HTTP head, in `error_page`"),
        _ if name.starts_with("errorloc") => report.lost(source, "name a page of your own in `error_page`"),
        // These only adjust the page or the socket, which is reported.
        ("stats", _) => report.needless(source),
        _ => report.unknown(source),
    }
}
