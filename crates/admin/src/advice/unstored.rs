//! Finds pages that anonymous visitors request again and again but that are never stored, and the setting that would
//! store them.

use std::collections::BTreeSet;
use std::time::Duration;

use forecourt_cache::policy::Visitor;
use forecourt_config::CachePolicy;
use forecourt_wire::{Status, name, syntax};

use super::miss::SampledMiss;
use super::waste::{Waste, named};
use super::{Finding, snippet};

const MINUTE: Option<Duration> = Some(Duration::from_secs(60));
const HOUR: Option<Duration> = Some(Duration::from_secs(3600));

/// A change of the cache policy that may make responses storable, with the text of its finding.
struct Remedy {
    kind: &'static str,
    /// The finding's title. `{}` stands for the cookies that the responses set.
    title: &'static str,
    suits: fn(&SampledMiss) -> bool,
    /// The change overrules what may be the application's intention, so it is suggested only for pages whose bodies
    /// were seen not to change.
    needs_same_bodies: bool,
    /// The change as TOML. `change` must have the same effect.
    lines: &'static str,
    change: fn(&mut CachePolicy),
    advice: &'static str,
    risk: &'static str,
}

const SETS_COOKIE: Remedy = Remedy {
    kind: "set-cookie",
    title: "Setting the {} keeps pages out of the cache",
    suits: |_| true,
    needs_same_bodies: false,
    lines: "cache.drop_set_cookie = true",
    change: |policy| policy.drop_set_cookie = true,
    advice: "A response that sets a cookie is never shared. Have the application set it only where it is needed, or \
             store these pages without it.",
    risk: "Anonymous visitors will not get the cookie from these pages, and will share one copy. If a page holds anything \
           of its visitor's, such as a form's token or a basket, that becomes everybody's: private content could be exposed.",
};

const NO_LIFETIME: Remedy = Remedy {
    kind: "no-lifetime",
    title: "Pages have no lifetime, so they are made anew for every visitor",
    suits: |miss| miss.is_html(),
    needs_same_bodies: false,
    lines: "cache.default_ttl = \"60s\"",
    change: |policy| policy.default_ttl = MINUTE,
    advice: "Have the application send `Cache-Control`, or give them a lifetime for anonymous visitors. An edit then \
             takes that long to show, unless it is purged.",
    risk: "If the application tells visitors apart by anything but cookies and `Authorization`, such as their address, \
           private content could be exposed.",
};

/// The remedies in order of preference. A miss counts for the first that would have stored its response.
const REMEDIES: [Remedy; 7] = [
    SETS_COOKIE,
    Remedy {
        kind: "assets",
        title: "Assets have no lifetime, so the application serves them every time",
        suits: |miss| miss.is_asset() && extension(miss).is_some(),
        lines: "cache.min_ttl = \"1h\"\nexpires = \"1h\"",
        change: |policy| policy.min_ttl = HOUR,
        advice: "Give them a lifetime here and in browsers. A changed file then needs a purge, and up to an hour to reach \
                 everybody.",
        ..NO_LIFETIME
    },
    NO_LIFETIME,
    Remedy {
        title: "Answers that do not change have no lifetime",
        suits: |_| true,
        needs_same_bodies: true,
        ..NO_LIFETIME
    },
    Remedy {
        needs_same_bodies: true,
        lines: "cache.drop_set_cookie = true\ncache.default_ttl = \"60s\"",
        change: |policy| (policy.drop_set_cookie, policy.default_ttl) = (true, MINUTE),
        ..SETS_COOKIE
    },
    Remedy {
        kind: "zero-lifetime",
        title: "Pages that do not change are stale on arrival",
        suits: |_| true,
        needs_same_bodies: true,
        lines: "cache.min_ttl = \"60s\"",
        change: |policy| policy.min_ttl = MINUTE,
        ..NO_LIFETIME
    },
    Remedy {
        kind: "private",
        title: "Pages that are the same for all strangers are marked `private`",
        suits: |miss| miss.is_html(),
        needs_same_bodies: true,
        lines: "cache.ignore_private = true\ncache.min_ttl = \"60s\"",
        change: |policy| (policy.ignore_private, policy.min_ttl) = (true, MINUTE),
        advice: "If there is a profile for the application, use that. Otherwise overrule it for anonymous visitors.",
        risk: "This overrules the application's word that a page is private. If it tells visitors apart by anything but \
               cookies and `Authorization`, such as their address or a secret link, private content could be exposed.",
    },
];

/// Returns a finding for each remedy that would have avoided enough misses.
pub fn check(misses: &[SampledMiss]) -> Vec<Finding> {
    let is_open = |miss: &&SampledMiss| {
        miss.visitor == Visitor::Anonymous && miss.head.status == Status::OK && miss.lifetime.is_zero()
    };
    let mut open: Vec<_> = misses.iter().filter(is_open).collect();
    let try_out = |remedy: &Remedy| {
        let lifetime_with = |miss: &SampledMiss| {
            let mut policy = miss.policy().clone();
            (remedy.change)(&mut policy);
            miss.lifetime_for(&miss.request, &policy)
        };
        let (stored, rest): (Vec<_>, Vec<_>) = std::mem::take(&mut open)
            .into_iter()
            .map(|miss| {
                (miss, &miss.url, if (remedy.suits)(miss) { lifetime_with(miss) } else { Duration::ZERO })
            })
            .partition(|(.., lifetime)| !lifetime.is_zero());
        open = rest.into_iter().map(|(miss, ..)| miss).collect();
        // The remedy's settings would store these responses too, so its route must not match them.
        let spare = open.iter().copied().filter(|miss| !lifetime_with(miss).is_zero()).collect();
        remedy.finding(Waste::of_repeats(stored), spare)
    };
    REMEDIES.iter().filter_map(try_out).collect()
}

impl Remedy {
    fn finding<'a>(&self, mut waste: Waste<'a>, mut spare: Vec<&'a SampledMiss<'a>>) -> Option<Finding> {
        if self.needs_same_bodies {
            spare.extend(&waste.changed);
            waste = waste.without_changing();
        }
        let matcher = if self.kind == "assets" {
            let extensions: BTreeSet<_> = waste.misses.iter().filter_map(|miss| extension(miss)).collect();
            format!("extensions = {}", snippet::list(extensions.iter().map(String::as_str)))
        } else {
            snippet::matcher(&mut waste, &spare)
        };
        let set = waste.misses.iter().flat_map(|miss| miss.head.headers.all(name::SET_COOKIE));
        let names = set.map(|pair| String::from_utf8_lossy(syntax::split_once(pair, b'=').0).into_owned());
        let cookies = named("cookie", &Vec::from_iter(names.collect::<BTreeSet<_>>()));
        let mut finding = waste.to_finding(self.kind, self.title.replace("{}", &cookies))?;
        finding.evidence.extend(waste.misses[0].field(name::CACHE_CONTROL));
        if waste.misses.iter().all(|miss| miss.sampled.body.is_some()) {
            finding.evidence.push(waste.sameness());
        }
        let (advice, risk) = (self.advice.into(), Some(self.risk.into()));
        Some(Finding { advice, risk, toml: snippet::route(&matcher, self.lines), ..finding })
    }
}

/// The path's extension, if it is that of a static asset. A script's does not count, because a script may return an
/// image this time and a page the next.
fn extension(miss: &SampledMiss) -> Option<String> {
    const OF_ASSETS: [&str; 22] = [
        "css", "js", "mjs", "png", "jpg", "jpeg", "gif", "webp", "avif", "svg", "ico", "bmp", "woff",
        "woff2", "ttf", "otf", "eot", "mp3", "mp4", "ogg", "webm", "m4a",
    ];
    let last = miss.path.rsplit(|byte| *byte == b'.').next()?;
    OF_ASSETS.into_iter().find(|known| last.eq_ignore_ascii_case(known.as_bytes())).map(Into::into)
}
