vcl 4.1;
import directors;

backend one { .host = "{address}"; .port = "{one.port}"; }
backend two { .host = "{address}"; .port = "{two.port}"; }

acl office { "127.0.0.0"/30; ! "127.0.0.3"; }
acl purgers { "127.0.0.1"; "127.0.0.2"; }

sub vcl_init {
    new app = directors.fallback();
    app.add_backend(one);
    app.add_backend(two);
}

sub vcl_recv {
    set req.backend_hint = app.backend();
    if (req.http.host == "api.example.test" || req.url ~ "^/api/") {
        set req.backend_hint = two;
    }
    if (req.method == "PURGE") {
        if (client.ip !~ purgers) { return (synth(403)); }
        return (purge);
    }
    if (req.http.host ~ "^www\.") {
        return (synth(750, "https://example.test" + req.url));
    }
    if (req.url ~ "^/admin" && client.ip !~ office) {
        return (synth(403, "Not for you"));
    }
    if (req.url ~ "^/(admin|cart)" || req.http.Cookie ~ "session=") {
        return (pass);
    }
    call tidy;
}

sub tidy {
    set req.url = regsuball(req.url, "\?(utm_source|utm_medium)=[^&]+$", "");
    if (req.url ~ "\.(css|png)(\?.*)?$") {
        unset req.http.Cookie;
    }
    set req.http.Cookie = regsuball(req.http.Cookie, "(^|; )_ga=[^;]*", "");
    if (req.http.Cookie == "") {
        unset req.http.Cookie;
    }
}

sub vcl_synth {
    if (resp.status == 750) {
        set resp.http.Location = resp.reason;
        set resp.status = 301;
        return (deliver);
    }
}

sub vcl_backend_response {
    set beresp.grace = 1h;
    if (bereq.url ~ "^/live") {
        set beresp.uncacheable = true;
        set beresp.ttl = 10m;
    } else if (bereq.url ~ "\.(css|png)$") {
        set beresp.ttl = 1d;
    }
}

sub vcl_deliver {
    unset resp.http.X-Secret;
    set resp.http.X-Frame-Options = "DENY";
    if (obj.hits > 0) { set resp.http.X-Cache = "HIT"; } else { set resp.http.X-Cache = "MISS"; }
}
