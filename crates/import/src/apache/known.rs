//! The Apache directives that need no translation, or have none.

use crate::report::Reporter;
use crate::source::{Directive, is_among};

/// Directives that other modules read, because their order or position matters.
const STRUCTURE: &str = "listen user servername serveralias documentroot alias aliasmatch scriptalias redirect redirectmatch \
    redirectpermanent redirecttemp rewriteengine rewritebase rewritecond rewriterule rewriteoptions proxypass proxypassmatch \
    proxypreservehost proxytimeout balancermember proxyset sslengine sslcertificatefile sslcertificatekeyfile \
    remoteipinternalproxy remoteiptrustedproxy remoteipproxyprotocol allowoverride accessfilename setenvif* browsermatch*";

/// Directives for tuning and logging, and for what Forecourt does by itself.
const NEEDLESS: &str = "group pidfile defaultruntimedir mutex lockfile scoreboardfile scriptsock coredumpdirectory loadfile \
    timeout keepalive* maxkeepaliverequests requestreadtimeout startservers serverlimit threadlimit threadsperchild minspare* \
    maxspare* maxrequest* maxconnections* maxclients listenbacklog gracefulshutdowntimeout enablesendfile enablemmap \
    hostnamelookups errorlog* loglevel logformat customlog transferlog globallog rewritelog* extendedstatus proxystatus \
    serveradmin servertokens serversignature traceenable usecanonical* namevirtualhost protocols* h2* fileetag \
    limitrequestfield* limitrequestline limitinternalrecursion allowoverridelist allowencodedslashes acceptpathinfo cgipassauth \
    typesconfig mimemagicfile defaulttype adddefaultcharset addcharset addencoding addlanguage defaultlanguage \
    removetype removelanguage removecharset removeencoding languagepriority forcelanguagepriority \
    indexoptions indexignore* indexorderdefault indexstylesheet addicon* addalt* adddescription defaulticon readmename headername \
    deflate* brotli* mod_gzip_* filterdeclare filterprotocol filterchain \
    sslprotocol sslciphersuite sslhonorcipherorder sslcompression sslsession* sslstapling* sslusestapling ssloptions \
    sslrandomseed sslpassphrasedialog sslopensslconfcmd sslcacertificate* sslverifydepth sslproxyengine sslcryptodevice \
    sslstrictsnivhostcheck sslinsecurerenegotiation remoteipheader \
    proxyvia proxyaddheaders proxyiobuffersize proxyreceivebuffersize proxybadheader authbasicauthoritative authgroupfile \
    cacheroot cachedir* cachelock* cachequickhandler cacheheader cachedetailheader cachemaxfilesize cacheminfilesize";

/// Features that Forecourt lacks, so that turning them off is needless.
const SWITCHES: &str = "proxyrequests proxyerroroverride checkspelling secruleengine secfilterengine secfilterscanpost dav \
    modpagespeed userdir xbithack authmerging xsendfile";

/// Reports a directive that has not been translated.
pub fn report(directive: &Directive, report: &Reporter) {
    let (name, source) = (&*directive.name, &directive.source);
    let has = |names: &str| {
        directive.args.iter().flat_map(|arg| arg.split(';')).any(|arg| is_among(names, &arg.to_lowercase()))
    };
    match name {
        _ if is_among(STRUCTURE, name) => {}
        _ if is_among(NEEDLESS, name) || (is_among(SWITCHES, name) && has("off disabled")) => {
            report.needless(source)
        }
        "addoutputfilterbytype" | "addoutputfilter" | "setoutputfilter" | "filterprovider"
            if has("deflate brotli_compress") =>
        {
            report.needless(source)
        }
        "setenv" | "unsetenv" if has("no-gzip dont-vary proxy-* force-proxy-* nokeepalive") => {
            report.needless(source)
        }
        "directoryslash" if has("on") => report.needless(source),
        "proxypassreverse"
            if directive.args.len() < 2
                || directive.arg(1).ends_with(directive.arg(0))
                    && directive.arg(1).matches('/').count() == 2 + directive.arg(0).matches('/').count() =>
        {
            report.needless(source)
        }
        "proxypassreverse" => {
            report.note(source, "the paths in the application's redirects are passed on as they are")
        }
        "proxyerroroverride" => report.note(source, "an application's own error pages pass as they are"),
        "sslcertificatechainfile" => report.note(source, "append this chain to the certificate's file"),
        "sslproxyverify" | "sslproxycheckpeercn" | "sslproxycheckpeername" | "sslproxycheckpeerexpire" => {
            report.note(source, "a server's certificate is always verified");
        }
        "php_value" | "php_flag" | "php_admin_value" | "php_admin_flag" | "setenv" | "passenv" => {
            report.lost(source, "set it in PHP-FPM's pool, or for the application itself");
        }
        _ => report.unknown(source),
    }
}

/// Whether the directive is an access check that Forecourt does not have.
pub fn is_foreign_guard(directive: &Directive) -> bool {
    match &*directive.name {
        "sslverifyclient" => directive.arg(0).eq_ignore_ascii_case("require"),
        name => is_among(
            "sslrequire luahookaccesschecker luahookauthchecker perlaccesshandler wsgiaccessscript",
            name,
        ),
    }
}

/// The extensions that stand for a media type.
pub fn extensions_of(media_type: &str) -> Option<&'static str> {
    let (_, subtype) = media_type.split_once('/')?;
    let name = subtype.trim_start_matches("x-").trim_start_matches("font-").trim_start_matches("vnd.");
    Some(match name {
        "*" if media_type.starts_with("image/") => "avif|bmp|gif|ico|jpeg|jpg|png|svg|webp",
        "*" if media_type.starts_with("font/") => "otf|ttf|woff|woff2",
        "*" if media_type.starts_with("video/") => "mp4|ogv|webm",
        "*" if media_type.starts_with("audio/") => "mp3|oga|ogg",
        "jpeg" | "jpg" => "jpeg|jpg",
        "javascript" | "js" | "ecmascript" => "js|mjs",
        "icon" | "microsoft.icon" | "ico" => "ico",
        "svg+xml" => "svg",
        "plain" => "txt",
        "mpeg" => "mp3|mpeg",
        "opentype" | "otf" => "otf",
        "truetype" | "ttf" => "ttf",
        "ms-fontobject" => "eot",
        "shockwave-flash" => "swf",
        "rss+xml" => "rss",
        "atom+xml" => "atom",
        "manifest+json" => "webmanifest",
        _ => "avif bmp css flv gif json mp4 ogg pdf png wasm webm webp woff woff2 xml zip"
            .split(' ')
            .find(|known| *known == name)?,
    })
}
