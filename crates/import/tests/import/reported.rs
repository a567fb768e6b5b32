//! What makes a difference and is not carried over is reported, and is never called needless.

use forecourt_import::{Import, Severity};

use crate::import;

/// The file with `line` as its third line, for each language.
fn around(name: &str, line: &str) -> Import {
    let text = match name {
        "nginx.conf" => format!("server {{\nlocation / {{ proxy_pass http://10.0.0.1;\n{line}\n}} }}"),
        "a.conf" => format!("DocumentRoot www\nProxyPass /app/ http://10.0.0.1/\n{line}"),
        "haproxy.cfg" => format!("listen app\n bind :80\n {line}\n server a 10.0.0.1:80"),
        _ => format!("backend a {{ .host = \"a\"; }}\n\n{line}"),
    };
    import(&[(name, &text)])
}

fn weight_of(name: &str, line: &str) -> Option<Severity> {
    around(name, line).findings.iter().filter(|finding| finding.line == 3).map(|finding| finding.weight).max()
}

#[test]
fn a_directive_that_makes_a_difference_is_reported() {
    for (name, lines) in [
        (
            "nginx.conf",
            "merge_slashes off;\netag off;\nlimit_req_status 503;\nproxy_next_upstream http_500;\nssl_protocols TLSv1.3;
            access_log off;\nerror_log a.log;\nclient_body_timeout 5m;\nunderscores_in_headers off;\nsource_charset koi8-r;
            proxy_set_header X-Real-IP $http_cf_connecting_ip;\nproxy_set_header X-Forwarded-Port $server_port;
            proxy_redirect ~^http://a(.*) $1;\nproxy_pass_request_body off;\nset $args a=1;\ngzip_static always;
            add_header X-Cache $upstream_cache_status;\nreal_ip_header X-Real-IP;",
        ),
        (
            "a.conf",
            "TraceEnable Off\nAcceptPathInfo Off\nUseCanonicalName On\nSSLOptions +StdEnvVars\nAddLanguage de .de
            SetOutputFilter INCLUDES;DEFLATE\nIndexIgnore *.key\nAllowOverrideList Redirect\nRemoteIPHeader CF-Connecting-IP
            SetEnvIf Host ^(.*)$ SITE=$1\nFallbackResource /index.php?a=1\nRewriteOptions AllowAnyURI\nCustomLog \"|rotatelogs a\" combined",
        ),
        (
            "haproxy.cfg",
            "option forwardfor header X-Client\nhttp-send-name-header X-Server\nretry-on 503\nno option httpchk
            unique-id-header X-Trace\ntimeout client 1h\nserver b 10.0.0.2:80 maxqueue 1\nlog global",
        ),
        (
            "a.vcl",
            r#"sub vcl_recv { set req.http.host = regsub(req.http.host, "^www\.", ""); }
            sub vcl_recv { set req.hash_always_miss = true; }
            sub vcl_backend_response { if (beresp.status == 503) { return (retry); } }
            sub vcl_backend_response { if (beresp.status != 200) { set beresp.uncacheable = true; } }
            sub vcl_backend_error { set beresp.http.Retry-After = "5"; }"#,
        ),
    ] {
        for line in lines.lines() {
            assert!(weight_of(name, line) > Some(Severity::Needless), "{line}");
        }
    }
}

#[test]
fn a_directive_that_makes_none_is_needless() {
    for (name, line) in [
        ("nginx.conf", "merge_slashes on;"),
        ("nginx.conf", "proxy_buffers 8 16k;"),
        ("nginx.conf", "proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;"),
        ("nginx.conf", "proxy_set_header X-Request-ID $request_id;"),
        ("a.conf", "AddOutputFilterByType DEFLATE text/html"),
        ("a.conf", "ProxyPassReverse /app/ http://10.0.0.1/"),
        ("haproxy.cfg", "option forwardfor"),
        ("haproxy.cfg", "no option http-server-close"),
        ("a.vcl", "sub vcl_deliver { unset resp.http.Via; }"),
    ] {
        assert_eq!(weight_of(name, line), Some(Severity::Needless), "{line}");
    }
}

#[test]
fn a_server_that_was_not_verified_gets_a_note_with_the_line_to_add() {
    for file in [
        ("nginx.conf", "location / { proxy_pass https://10.0.0.7; }"),
        ("a.conf", "DocumentRoot www\nSSLProxyEngine on\nProxyPass / https://10.0.0.7/"),
        ("haproxy.cfg", "listen a\n bind :80\n server a 10.0.0.7:443 ssl verify none"),
        ("haproxy.cfg", "global\n ssl-server-verify none\nlisten a\n bind :80\n server a 10.0.0.7:443 ssl"),
    ] {
        let import = import(&[file]);
        assert!(import.is_whole() && import.toml.contains("Add `tls_verify = false`"), "{}", import.toml);
    }
}

#[test]
fn a_certificate_that_certbot_renews_gets_a_note() {
    let live = "/etc/letsencrypt/live/a.org";
    let nginx = format!(
        "server {{ listen 443 ssl; ssl_certificate {live}/fullchain.pem; ssl_certificate_key {live}/privkey.pem; return 204; }}"
    );
    let apache =
        format!("<VirtualHost *:443>\nDocumentRoot www\nSSLCertificateFile {live}/both.pem\n</VirtualHost>");
    for file in [("nginx.conf", &*nginx), ("a.conf", &*apache)] {
        let import = import(&[file]);
        assert!(import.findings.iter().any(|finding| finding.reason.contains("certbot")), "{}", import.toml);
    }
}

#[test]
fn a_remark_on_many_lines_is_listed_for_a_few() {
    let import = around("a.conf", &"AddLanguage de .de\n".repeat(50));
    assert_eq!(import.findings.iter().filter(|finding| finding.text.starts_with("AddLanguage")).count(), 3);
}
