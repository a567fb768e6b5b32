//! The nginx directives that need no translation, or have none.

use crate::differences::{self, Differences};
use crate::report::Reporter;
use crate::source::{Directive, is_among};

/// Directives that other modules read, because their order or position matters.
const STRUCTURE: &str = "server location upstream map geo limit_req_zone user listen server_name ssl if set rewrite return break access_log";

/// Directives that tune nginx, that only prepare for another directive, or whose work Forecourt does by itself.
const NEEDLESS: &str = "worker_* events pid daemon master_process log_format log_not_found log_subrequest \
    rewrite_log open_log_file_cache load_module env lock_file pcre_jit thread_pool timer_resolution \
    sendfile* tcp_* aio* directio* output_buffers postpone_output read_ahead keepalive_* lingering_* reset_timedout_connection \
    client_body_buffer_size client_body_temp_path client_body_in_single_buffer client_header_buffer_size \
    types_hash_* variables_hash_* map_hash_* server_names_hash_* connection_pool_size request_pool_size open_file_cache* \
    resolver_timeout charset_types server_tokens msie_* port_in_redirect absolute_redirect chunked_transfer_encoding \
    gzip_* gunzip brotli* zstd* http2 http2_* http3 http3_* quic_* uninitialized_variable_warn recursive_error_pages \
    ssl_prefer_server_ciphers ssl_session_* ssl_dhparam ssl_stapling_* ssl_trusted_certificate ssl_buffer_size ssl_early_data \
    ssl_client_certificate ssl_verify_depth real_ip_recursive limit_req_log_level limit_conn_zone limit_conn_status \
    limit_conn_log_level flv proxy_http_version proxy_buffer* proxy_busy_* proxy_temp_* proxy_max_temp_* proxy_headers_hash_* \
    proxy_socket_keepalive proxy_ssl_server_name proxy_ssl_session_reuse proxy_ssl_verify_depth \
    fastcgi_buffer* fastcgi_busy_* fastcgi_temp_* fastcgi_max_temp_* fastcgi_request_buffering fastcgi_keep_conn \
    uwsgi_param uwsgi_temp_path scgi_param scgi_temp_path \
    proxy_cache_path proxy_cache_lock* proxy_cache_revalidate proxy_cache_background_update proxy_cache_min_uses \
    fastcgi_cache_path fastcgi_cache_lock* fastcgi_cache_revalidate fastcgi_cache_background_update fastcgi_cache_min_uses";

/// Switches that are needless in the position in which Forecourt always is.
const OFF: &str = "ssi proxy_intercept_errors fastcgi_intercept_errors modsecurity pagespeed ssl_reject_handshake proxy_store \
    limit_req_dry_run server_name_in_redirect ssl_stapling proxy_request_buffering proxy_ignore_client_abort \
    fastcgi_ignore_client_abort proxy_force_ranges client_body_in_file_only";
const ON: &str = "etag merge_slashes ignore_invalid_headers proxy_pass_request_headers";

const DIFFERENCES: &Differences = &[
    ("error_log", differences::ERROR_LOG),
    ("send_timeout client_body_timeout client_header_timeout", differences::CLIENT_TIMEOUTS),
    ("large_client_header_buffers", differences::HEAD_LIMITS),
    ("resolver", differences::RESOLVER),
    ("etag if_modified_since", differences::VALIDATORS),
    (
        "ssl_protocols ssl_ciphers ssl_ecdh_curve ssl_conf_command proxy_ssl_protocols proxy_ssl_ciphers",
        differences::TLS,
    ),
    ("ssl_stapling", differences::STAPLING),
    ("autoindex_exact_size autoindex_localtime", differences::LISTING),
    ("proxy_next_upstream_timeout fastcgi_next_upstream_timeout", differences::RETRIES),
    ("proxy_intercept_errors fastcgi_intercept_errors", differences::OWN_ERROR_PAGES),
    ("proxy_cache_purge fastcgi_cache_purge", differences::PURGES),
    (
        "merge_slashes",
        "routes and files go by the path with its slashes merged. An origin gets it as it was sent",
    ),
    ("server_name_in_redirect", "a redirect to a path stays on the host that the visitor named"),
    (
        "underscores_in_headers ignore_invalid_headers",
        "headers with odd names reach an HTTP server, but not PHP",
    ),
    ("max_ranges proxy_force_ranges", "files and stored responses are served in ranges, and no others"),
    ("limit_req_status", "a request over its `rate` gets 429"),
    ("proxy_request_buffering", "an upload is passed on as it arrives, unless the pool has `spool = true`"),
    (
        "proxy_ignore_client_abort fastcgi_ignore_client_abort",
        "a request may be given up when its client leaves",
    ),
];

/// Reports a directive that has not been translated.
pub fn report(directive: &Directive, report: &Reporter) {
    let (name, source) = (&*directive.name, &directive.source);
    if is_among(STRUCTURE, name) {
        return;
    }
    match (name, differences::listed(DIFFERENCES, name)) {
        _ if is_harmless(directive) => report.needless(source),
        (_, Some(reason)) => report.remark(source, reason),
        ("stream" | "mail", _) => report.lost(source, "Forecourt speaks only HTTP"),
        ("limit_conn" | "limit_rate" | "limit_rate_after", _) => {
            report.lost(source, "Forecourt limits only requests, by `rate`")
        }
        _ => report.unknown(source),
    }
}

fn is_harmless(directive: &Directive) -> bool {
    match (&*directive.name, &directive.words()[..]) {
        ("gzip_static" | "brotli_static", ["always"]) => false,
        ("ssl_protocols", ["TLSv1.2", "TLSv1.3"] | ["TLSv1.3", "TLSv1.2"]) => true,
        ("limit_req_status", ["429"]) | ("autoindex_format", ["html"]) | ("error_log", ["stderr", ..]) => {
            true
        }
        ("proxy_cache_methods" | "fastcgi_cache_methods", methods) => !methods.contains(&"POST"),
        // Forecourt splits a path after its first `.php`.
        ("fastcgi_split_path_info", [pattern]) => pattern.contains(".php"),
        (name, ["off"]) if is_among(OFF, name) => true,
        (name, ["on"]) if is_among(ON, name) => true,
        (name, _) => is_among(NEEDLESS, name),
    }
}

/// Whether the directive is an access check that Forecourt does not have.
pub fn is_foreign_guard(name: &str) -> bool {
    let names = "auth_jwt auth_ldap auth_pam auth_gss auth_digest auth_oidc ssl_verify_client \
        access_by_lua access_by_lua_block access_by_lua_file rewrite_by_lua* js_access";
    is_among(names, name)
}

/// Whether the directive is a handler that Forecourt does not have.
pub fn is_foreign_handler(name: &str) -> bool {
    is_among(
        "uwsgi_pass scgi_pass grpc_pass memcached_pass content_by_lua* js_content perl stub_status echo empty_gif passenger_enabled",
        name,
    )
}
