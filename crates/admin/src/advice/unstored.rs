//! Pages that anonymous visitors ask for again and again, and that are never stored.

use std::collections::BTreeSet;
use std::time::Duration;

use forecourt_cache::policy::Visitor;
use forecourt_config::CachePolicy;
use forecourt_wire::{Status, name, syntax};

use super::case::Case;
use super::waste::{Waste, named};
use super::{Finding, paste};

const MINUTE: Option<Duration> = Some(Duration::from_secs(60));
const HOUR: Option<Duration> = Some(Duration::from_secs(3600));

struct Remedy {
    kind: &'static str,
    /// `{}` stands for the cookies that are set.
    title: &'static str,
    suits: fn(&Case) -> bool,
    /// It would overrule what may be the application's purpose, so it is only for pages that were seen not to change.
    needs_same_bodies: bool,
    /// `change` does what `lines` say.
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
    suits: |case| case.is_html(),
    needs_same_bodies: false,
    lines: "cache.default_ttl = \"60s\"",
    change: |policy| policy.default_ttl = MINUTE,
    advice: "Have the application send `Cache-Control`, or give them a lifetime for anonymous visitors. An edit then \
             takes that long to show, unless it is purged.",
    risk: "If the application tells visitors apart by anything but cookies and `Authorization`, such as their address, \
           private content could be exposed.",
};

/// A request belongs to the first that would have had its answer stored.
const REMEDIES: [Remedy; 7] = [
    SETS_COOKIE,
    Remedy {
        kind: "assets",
        title: "Assets have no lifetime, so the application serves them every time",
        suits: |case| case.is_asset() && extension(case).is_some(),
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
        suits: |case| case.is_html(),
        needs_same_bodies: true,
        lines: "cache.ignore_private = true\ncache.min_ttl = \"60s\"",
        change: |policy| (policy.ignore_private, policy.min_ttl) = (true, MINUTE),
        advice: "If there is a profile for the application, use that. Otherwise overrule it for anonymous visitors.",
        risk: "This overrules the application's word that a page is private. If it tells visitors apart by anything but \
               cookies and `Authorization`, such as their address or a secret link, private content could be exposed.",
    },
];

pub fn check(cases: &[Case]) -> Vec<Finding> {
    let is_open = |case: &&Case| {
        case.visitor == Visitor::Anonymous && case.head.status == Status::OK && case.lifetime.is_zero()
    };
    let mut open: Vec<_> = cases.iter().filter(is_open).collect();
    let try_out = |remedy: &Remedy| {
        let lifetime_with = |case: &Case| {
            let mut policy = case.policy().clone();
            (remedy.change)(&mut policy);
            case.lifetime_for(&case.request, &policy)
        };
        let (stored, rest): (Vec<_>, Vec<_>) = std::mem::take(&mut open)
            .into_iter()
            .map(|case| {
                (case, &case.url, if (remedy.suits)(case) { lifetime_with(case) } else { Duration::ZERO })
            })
            .partition(|(.., lifetime)| !lifetime.is_zero());
        open = rest.into_iter().map(|(case, ..)| case).collect();
        // Its lines would also store these, for which it is not meant.
        let spare = open.iter().copied().filter(|case| !lifetime_with(case).is_zero()).collect();
        remedy.finding(Waste::of_repeats(stored), spare)
    };
    REMEDIES.iter().filter_map(try_out).collect()
}

impl Remedy {
    fn finding<'a>(&self, mut waste: Waste<'a>, mut spare: Vec<&'a Case<'a>>) -> Option<Finding> {
        if self.needs_same_bodies {
            spare.extend(&waste.changed);
            waste = waste.without_changing();
        }
        let matcher = if self.kind == "assets" {
            let extensions: BTreeSet<_> = waste.cases.iter().filter_map(|case| extension(case)).collect();
            format!("extensions = {}", paste::list(extensions.iter().map(String::as_str)))
        } else {
            paste::matcher(&mut waste, &spare)
        };
        let set = waste.cases.iter().flat_map(|case| case.head.headers.all(name::SET_COOKIE));
        let names = set.map(|pair| String::from_utf8_lossy(syntax::split_once(pair, b'=').0).into_owned());
        let cookies = named("cookie", &Vec::from_iter(names.collect::<BTreeSet<_>>()));
        let mut finding = waste.to_finding(self.kind, self.title.replace("{}", &cookies))?;
        finding.evidence.extend(waste.cases[0].field(name::CACHE_CONTROL));
        if waste.cases.iter().all(|case| case.sighting.body.is_some()) {
            finding.evidence.push(waste.sameness());
        }
        let (advice, risk) = (self.advice.into(), Some(self.risk.into()));
        Some(Finding { advice, risk, toml: paste::route(&matcher, self.lines), ..finding })
    }
}

/// Not that of a script, which may make an image this time and a page the next.
fn extension(case: &Case) -> Option<String> {
    const OF_ASSETS: [&str; 22] = [
        "css", "js", "mjs", "png", "jpg", "jpeg", "gif", "webp", "avif", "svg", "ico", "bmp", "woff",
        "woff2", "ttf", "otf", "eot", "mp3", "mp4", "ogg", "webm", "m4a",
    ];
    let last = case.path.rsplit(|byte| *byte == b'.').next()?;
    OF_ASSETS.into_iter().find(|known| last.eq_ignore_ascii_case(known.as_bytes())).map(Into::into)
}
