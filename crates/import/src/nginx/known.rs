//! The nginx directives that need no translation, or have none.

use crate::report::Reporter;
use crate::source::{Directive, is_among};

/// Directives that other modules read, because their order or position matters.
const STRUCTURE: &str =
    "server location upstream map geo limit_req_zone user listen server_name ssl if set rewrite return break";

/// Directives for tuning and logging, and for what Forecourt does by itself.
const NEEDLESS: &str = "worker_* events pid daemon master_process error_log access_log log_format log_not_found log_subrequest \
    rewrite_log open_log_file_cache load_module env lock_file pcre_jit thread_pool timer_resolution \
    sendfile* tcp_* aio* directio* output_buffers postpone_output read_ahead keepalive_* lingering_* reset_timedout_connection \
    send_timeout client_body_* client_header_* large_client_header_buffers types_hash_* variables_hash_* map_hash_* \
    server_names_hash_* connection_pool_size request_pool_size open_file_cache* resolver resolver_timeout \
    types default_type charset charset_types source_charset etag if_modified_since server_tokens msie_* merge_slashes \
    port_in_redirect absolute_redirect server_name_in_redirect ignore_invalid_headers chunked_transfer_encoding max_ranges \
    gzip* gunzip brotli* zstd* http2 http2_* http3 http3_* quic_* uninitialized_variable_warn recursive_error_pages \
    ssl_protocols ssl_ciphers ssl_prefer_server_ciphers ssl_session_* ssl_dhparam ssl_ecdh_curve ssl_stapling* \
    ssl_trusted_certificate ssl_buffer_size ssl_early_data ssl_conf_command ssl_client_certificate ssl_verify_depth \
    real_ip_recursive limit_req_status limit_req_log_level limit_conn_zone limit_conn_status limit_conn_log_level flv \
    proxy_http_version proxy_buffer* proxy_busy_* proxy_temp_* proxy_max_temp_* proxy_request_buffering proxy_send_timeout \
    proxy_next_upstream* proxy_headers_hash_* proxy_socket_keepalive proxy_ignore_client_abort proxy_force_ranges \
    proxy_pass_header proxy_ssl_server_name proxy_ssl_protocols proxy_ssl_session_reuse proxy_ssl_verify_depth \
    fastcgi_buffer* fastcgi_busy_* fastcgi_temp_* fastcgi_max_temp_* fastcgi_request_buffering fastcgi_send_timeout \
    fastcgi_next_upstream* fastcgi_keep_conn fastcgi_index fastcgi_split_path_info fastcgi_pass_header \
    fastcgi_ignore_client_abort uwsgi_param uwsgi_temp_path scgi_param scgi_temp_path \
    proxy_cache_path proxy_cache_lock* proxy_cache_revalidate proxy_cache_background_update proxy_cache_min_uses \
    fastcgi_cache_path fastcgi_cache_lock* fastcgi_cache_revalidate fastcgi_cache_background_update fastcgi_cache_min_uses";

/// Features that Forecourt lacks, so that turning them off is needless.
const SWITCHES: &str = "autoindex ssi proxy_intercept_errors fastcgi_intercept_errors underscores_in_headers modsecurity \
    pagespeed ssl_reject_handshake proxy_store limit_req_dry_run";

/// Reports a directive that has not been translated.
pub fn report(directive: &Directive, report: &Reporter) {
    let (name, source) = (&*directive.name, &directive.source);
    match name {
        _ if is_among(STRUCTURE, name) => {}
        _ if is_among(NEEDLESS, name) || (is_among(SWITCHES, name) && directive.arg(0) == "off") => {
            report.needless(source)
        }
        "proxy_intercept_errors" | "fastcgi_intercept_errors" => {
            report.note(source, "an application's own error pages pass as they are")
        }
        "underscores_in_headers" => report.note(source, "such headers reach an HTTP server, but not PHP"),
        "proxy_redirect" | "proxy_cookie_domain" if matches!(directive.arg(0), "off" | "default") => {
            report.needless(source)
        }
        "proxy_cache_methods" | "fastcgi_cache_methods" if !directive.words().contains(&"POST") => {
            report.needless(source)
        }
        "proxy_ssl_verify" => report.note(source, "a server's certificate is always verified"),
        "proxy_cache_purge" | "fastcgi_cache_purge" => {
            report.note(source, "Forecourt takes PURGE from this machine and from `purge_from`")
        }
        "autoindex" => report.lost(source, "Forecourt never lists a folder"),
        "stream" | "mail" => report.lost(source, "Forecourt speaks only HTTP"),
        "limit_conn" | "limit_rate" | "limit_rate_after" => {
            report.lost(source, "Forecourt limits only requests, by `rate`")
        }
        _ => report.unknown(source),
    }
}

/// Whether the directive is an access check that Forecourt does not have.
pub fn is_foreign_guard(name: &str) -> bool {
    let names = "auth_request auth_jwt auth_ldap auth_pam auth_gss auth_digest auth_oidc ssl_verify_client \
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
