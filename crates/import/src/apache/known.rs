//! The Apache directives that need no translation, or have none.

use crate::differences::{self, Differences};
use crate::report::Reporter;
use crate::source::{Directive, is_among};

/// Directives that other modules read, because their order or position matters.
const STRUCTURE: &str = "listen user servername serveralias documentroot alias aliasmatch scriptalias redirect redirectmatch \
    redirectpermanent redirecttemp rewriteengine rewritebase rewritecond rewriterule proxypass proxypassmatch \
    proxypreservehost proxytimeout timeout balancermember proxyset sslengine sslcertificatefile sslcertificatekeyfile \
    sslproxyverify sslproxycacertificatefile customlog transferlog xsendfilepath \
    remoteipheader remoteipinternalproxy remoteiptrustedproxy remoteipproxyprotocol allowoverride accessfilename";

/// Directives that tune Apache, that only prepare for another directive, or whose work Forecourt does by itself.
const NEEDLESS: &str = "group pidfile defaultruntimedir mutex lockfile scoreboardfile scriptsock coredumpdirectory loadfile \
    keepalive* maxkeepaliverequests startservers serverlimit threadlimit threadsperchild minspare* \
    maxspare* maxrequest* maxconnections* maxclients listenbacklog gracefulshutdowntimeout enablesendfile enablemmap \
    errorlogformat loglevel logformat rewritelog* extendedstatus proxystatus \
    serveradmin servertokens serversignature namevirtualhost protocols* h2* limitinternalrecursion \
    deflate* brotli* mod_gzip_* filterdeclare filterprotocol filterchain \
    sslhonorcipherorder sslcompression sslsession* sslstapling* sslrandomseed sslcacertificate* sslverifydepth \
    sslproxyengine sslcryptodevice proxyvia proxyiobuffersize proxyreceivebuffersize authbasicauthoritative authgroupfile \
    cacheroot cachedir* cachelock* cachequickhandler cacheheader cachedetailheader cachemaxfilesize cacheminfilesize";

/// Switches that are needless in the position in which Forecourt always is.
const OFF: &str = "proxyrequests proxyerroroverride checkspelling secruleengine secfilterengine secfilterscanpost dav \
    modpagespeed userdir xbithack authmerging xsendfile hostnamelookups usecanonical* sslusestapling \
    sslstrictsnivhostcheck sslinsecurerenegotiation";
const ON: &str = "directoryslash traceenable acceptpathinfo cgipassauth proxyaddheaders allowencodedslashes sslproxycheckpeer*";

const DIFFERENCES: &Differences = &[
    ("errorlog", differences::ERROR_LOG),
    ("globallog", differences::ACCESS_LOG),
    ("requestreadtimeout", differences::CLIENT_TIMEOUTS),
    ("limitrequestfield* limitrequestline proxybadheader", differences::HEAD_LIMITS),
    ("fileetag", differences::VALIDATORS),
    ("typesconfig mimemagicfile", differences::MEDIA_TYPES),
    (
        "sslprotocol sslciphersuite sslopensslconfcmd sslstrictsnivhostcheck sslinsecurerenegotiation sslproxyprotocol",
        differences::TLS,
    ),
    ("sslusestapling", differences::STAPLING),
    ("sslproxycheckpeer*", differences::UNVERIFIED),
    ("proxyerroroverride", differences::OWN_ERROR_PAGES),
    (
        "indexoptions indexorderdefault indexstylesheet addicon* addalt* adddescription defaulticon readmename headername",
        differences::LISTING,
    ),
    (
        "addlanguage defaultlanguage removelanguage languagepriority forcelanguagepriority",
        "Forecourt does not choose a file by its language, and sends no `Content-Language` for it",
    ),
    ("ssloptions", "scripts get `HTTPS`, but no `SSL_` variables"),
    ("sslpassphrasedialog", "a certificate's key must have no pass phrase"),
    ("sslcertificatechainfile", "append this chain to the certificate's file"),
    ("hostnamelookups", "scripts and logs get a client's address, but not its name"),
    ("usecanonical*", "redirects and scripts get the name and the port that the visitor asked for"),
    ("traceenable", "a TRACE request is passed on to the application like any other"),
    ("acceptpathinfo", "a script always takes a path after its name, and a file never does"),
    ("allowencodedslashes", "a path with `%2F` is accepted, and an origin gets it as it was sent"),
    ("cgipassauth", "scripts always get the `Authorization` header"),
    ("proxyaddheaders", "an origin always gets X-Forwarded-For and its relatives"),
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
        ("rewriteoptions", _)
            if directive.args.iter().all(|word| word.to_lowercase().contains("inherit")) => {}
        ("php_value" | "php_flag" | "php_admin_value" | "php_admin_flag" | "passenv", _) => {
            report.lost(source, "set it in PHP-FPM's pool, or for the application itself");
        }
        _ => report.unknown(source),
    }
}

fn is_harmless(directive: &Directive) -> bool {
    let only_compress =
        |filters: &str| filters.split(';').all(|name| is_among("deflate brotli_compress", name));
    let [first, second] = [0, 1].map(|at| directive.arg(at).to_lowercase());
    match (&*directive.name, &*first) {
        ("addoutputfilterbytype" | "addoutputfilter" | "setoutputfilter", filters) => only_compress(filters),
        ("filterprovider", _) => only_compress(&second),
        ("allowoverridelist", "none")
        | ("allowencodedslashes", "nodecode")
        | ("acceptpathinfo", "default") => true,
        (name, "off" | "disabled") if is_among(OFF, name) => true,
        (name, "on") if is_among(ON, name) => true,
        (name, _) => is_among(NEEDLESS, name),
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
