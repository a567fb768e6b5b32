//! The headers by which an application lets logged-in visitors share pages. `docs/logged-in.md` describes them for the
//! authors of applications.
//!
//! [`SharingReport::take`] removes them from a response as soon as it arrives, so nothing later can send or log one.

use std::time::Duration;

use forecourt_esi::{MAX_NAMES, Marker};
use forecourt_wire::{Headers, Name, ResponseHead, Status, name, syntax, url};

use super::{identity, reports, tags};

/// The request header that says which answers the server can use.
pub const SHARE: Name = Name::new("Forecourt-Share");

const SESSION: Name = Name::new("Forecourt-Session");
const SESSION_TAGS: Name = Name::new("Forecourt-Session-Tags");
const VALUES: Name = Name::new("Forecourt-Values");
const MARKERS: Name = Name::new("Forecourt-Markers");
const AUDIENCE: Name = Name::new("Forecourt-Audience");
pub(crate) const EXCEPT: Name = Name::new("Forecourt-Except");
/// Why a view is personal, as a phrase for `explain`.
pub const PERSONAL: Name = Name::new("Forecourt-Personal");

/// All of the response headers.
pub const FIELDS: [Name; 7] = [SESSION, SESSION_TAGS, VALUES, MARKERS, AUDIENCE, EXCEPT, PERSONAL];

/// A session is asked for again after this long, whatever the application says.
const MAX_AGE: Duration = Duration::from_secs(3600);
const MAX_ID: usize = 64;
const MAX_PHRASE: usize = 200;
const MAX_COOKIES: usize = 16;
/// The limit on a session's tags, and again on its values.
const MAX_BYTES: usize = 4096;
const MAX_EXCEPTED: usize = 64;
const EVERYBODY: &[u8] = b"*";

/// What one response says about sharing. It has no `Debug`, since it holds a visitor's values.
#[derive(Default)]
pub struct SharingReport {
    /// `None` if the response has no session headers. The error says what is wrong with them.
    pub session: Option<Result<SessionFacts, &'static str>>,
    /// `None` for the ordinary response to one person.
    pub audience: Option<Audience>,
    /// `None` for a body that is sent as it is.
    pub markers: Option<Result<Vec<Marker>, &'static str>>,
    /// The IDs of the persons who must not get a class's response, with spaces between them.
    pub(crate) except: Vec<u8>,
    /// The value of [`PERSONAL`], still encoded.
    pub(crate) personal: Vec<u8>,
}

/// Whom a response is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Nobody. The response only describes the session.
    Session,
    Class,
    Own,
    /// A word that this version does not know, or several words.
    Unknown,
}

/// A session as its application describes it.
pub struct SessionFacts {
    pub(crate) class: Box<str>,
    pub(crate) person: Box<str>,
    pub(crate) max_age: Duration,
    pub(crate) about: Box<str>,
    /// The names of further cookies on which the class depends.
    pub(crate) cookies: Vec<Box<[u8]>>,
    /// The tags, with spaces between them.
    pub(crate) tags: Box<[u8]>,
    pub(crate) values: Vec<NamedValue>,
}

type NamedValue = (Box<[u8]>, Box<[u8]>);

impl SharingReport {
    /// Removes the headers from a response, and returns what they say. Only `Forecourt-Audience: everybody` stays, to be
    /// stored with a stranger's response.
    #[inline]
    pub fn take(response: &mut Headers) -> Option<Box<Self>> {
        response.has_any(&FIELDS).then(|| Self::read_and_remove(response))
    }

    #[cold]
    fn read_and_remove(response: &mut Headers) -> Box<Self> {
        let audience = response.joined(AUDIENCE).map(|word| word.to_ascii_lowercase());
        let is_for_everybody = audience.as_deref() == Some(b"everybody");
        let personal = response.get(PERSONAL).unwrap_or_default();
        let report = Self {
            session: response.has(SESSION).then(|| SessionFacts::read(response)),
            audience: audience.filter(|_| !is_for_everybody).map(|word| match &word[..] {
                b"session" => Audience::Session,
                b"class" => Audience::Class,
                b"own" => Audience::Own,
                _ => Audience::Unknown,
            }),
            markers: response.has(MARKERS).then(|| read_markers(response)),
            except: read_except(response),
            personal: personal[..personal.len().min(MAX_PHRASE)].to_vec(),
        };
        response.remove_all(&FIELDS);
        if is_for_everybody && report.markers.is_none() && report.except.is_empty() {
            response.append_constant(AUDIENCE, "everybody");
        }
        Box::new(report)
    }

    /// Whether the response was not simply made for the person who asked.
    pub fn is_special(&self) -> bool {
        self.audience.is_some() || self.markers.is_some() || !self.except.is_empty()
    }

    /// Why the view is personal, safe to print.
    pub fn why_personal(&self) -> Option<String> {
        (!self.personal.is_empty()).then(|| reports::decode(&self.personal))
    }
}

impl SessionFacts {
    fn read(response: &Headers) -> Result<Self, &'static str> {
        let field = |wanted: &[u8]| {
            let mut named = pairs(response, SESSION).filter(|(name, _)| **name == *wanted);
            match (named.next(), named.next()) {
                (first, None) => Ok(first.map(|(_, value)| value).unwrap_or_default()),
                _ => Err("`Forecourt-Session` has a name twice"),
            }
        };
        let id = |wanted| {
            let text = Some(field(wanted)?).filter(|text| is_id(text));
            let text = text.ok_or(
                "`Forecourt-Session` needs a `class` and a `person` of up to 64 URL-safe characters",
            )?;
            Ok::<_, &str>(String::from_utf8_lossy(&text).into())
        };
        let seconds = syntax::number(&field(b"max-age")?).filter(|seconds| *seconds > 0);
        let seconds = seconds.ok_or("`Forecourt-Session` needs a `max-age` above zero")?;
        let cookies: Vec<Box<[u8]>> = tags::split(&field(b"cookies")?).map(Into::into).collect();
        if cookies.len() > MAX_COOKIES || cookies.iter().any(|name| name.len() > 2 * MAX_ID) {
            return Err("`Forecourt-Session` names more than 16 cookies, or one of over 128 bytes");
        }
        let tags = response.all(SESSION_TAGS).flat_map(tags::split).collect::<Vec<_>>().join(&b' ');
        if tags.len() > MAX_BYTES {
            return Err("`Forecourt-Session-Tags` is longer than 4 kB");
        }
        let values: Vec<_> = pairs(response, VALUES).collect();
        let size: usize = values.iter().map(|(name, value)| name.len() + value.len()).sum();
        if values.len() > MAX_NAMES || size > MAX_BYTES {
            return Err("`Forecourt-Values` has more than 16 names, or more than 4 kB");
        }
        let about = field(b"about")?;
        Ok(Self {
            class: id(b"class")?,
            person: id(b"person")?,
            max_age: Duration::from_secs(seconds).min(MAX_AGE),
            about: syntax::printable(&about[..about.len().min(MAX_PHRASE)]).into(),
            cookies,
            tags: tags.into(),
            values,
        })
    }
}

/// Whether the origin means its response to a stranger for logged-in visitors as well (`cache.anonymous_first`).
pub fn is_for_everybody(head: &ResponseHead) -> bool {
    let headers = &head.headers;
    let is_public_file = identity::is_declared_public(headers)
        && is_file_type(headers.media_type())
        && !headers.lists(name::VARY, "cookie")
        && !headers.lists(name::VARY, "authorization");
    head.status == Status::OK
        && !headers.has(name::SET_COOKIE)
        && !forecourt_esi::is_requested(headers)
        && (headers.has(AUDIENCE) || is_public_file)
}

/// Whether a `Content-Type` is there, and is none of HTML, JSON and plain XML.
pub(crate) fn is_file_type(content_type: &[u8]) -> bool {
    let media_type = syntax::split_once(content_type, b';').0.to_ascii_lowercase();
    let is_page = [&b"html"[..], b"json", b"xml"].iter().any(|end| media_type.ends_with(end));
    !media_type.is_empty() && (!is_page || media_type.starts_with(b"image/"))
}

/// Whether a list from [`EXCEPT`] covers this person.
#[inline]
pub(crate) fn excepts(list: &[u8], person: &str) -> bool {
    list == EVERYBODY || tags::split(list).any(|id| id == person.as_bytes())
}

/// A list that is too long or cannot be read excepts everybody, since leaving somebody out could give them a wrong page.
fn read_except(response: &Headers) -> Vec<u8> {
    let ids: Vec<_> = response.all(EXCEPT).flat_map(tags::split).collect();
    if ids.len() <= MAX_EXCEPTED && ids.iter().all(|id| is_id(id)) {
        ids.join(&b' ')
    } else {
        EVERYBODY.into()
    }
}

fn read_markers(response: &Headers) -> Result<Vec<Marker>, &'static str> {
    let markers: Vec<_> = pairs(response, MARKERS).map(|(name, text)| Marker { name, text }).collect();
    let is_valid = |marker: &Marker| {
        (16..=64).contains(&marker.text.len()) && marker.text.iter().all(u8::is_ascii_alphanumeric)
    };
    if markers.len() <= MAX_NAMES && markers.iter().all(is_valid) {
        Ok(markers)
    } else {
        Err("`Forecourt-Markers` may have up to 16 markers, each of 16 to 64 letters and digits")
    }
}

/// The members of a list of `name=value`, with their values decoded. Quotes mean nothing here.
fn pairs<'a>(response: &'a Headers, field: Name<'static>) -> impl Iterator<Item = NamedValue> + 'a {
    let members = response.all(field).flat_map(|line| line.split(|byte| *byte == b','));
    members.filter(|member| !member.trim_ascii().is_empty()).map(|member| {
        let (name, value) = syntax::split_once(member, b'=');
        (name.into(), url::percent_decode(value.unwrap_or_default()).into())
    })
}

fn is_id(text: &[u8]) -> bool {
    (1..=MAX_ID).contains(&text.len())
        && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-._~".contains(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(fields: &[(&str, &str)]) -> Box<SharingReport> {
        let mut headers: Headers = fields.iter().copied().collect();
        let report = SharingReport::take(&mut headers).unwrap();
        assert_eq!(headers.as_bytes(), b"");
        report
    }

    #[test]
    fn a_session_is_decoded_and_its_lifetime_is_capped() {
        let fields = [
            (
                "Forecourt-Session",
                "class=a, person=b, max-age=999999, about=x%2C%20y%1B, cookies=c%20d, new=1",
            ),
            ("Forecourt-Values", "name=A%26amp%3B\"B, empty="),
        ];
        let session = report(&fields).session.unwrap().unwrap();
        assert_eq!((session.max_age, &*session.about, session.cookies.len()), (MAX_AGE, "x, y\u{fffd}", 2));
        assert_eq!([&*session.values[0].1, &*session.values[1].1], [&b"A&amp;\"B"[..], b""]);
    }

    #[test]
    fn a_session_that_leaves_a_doubt_is_refused() {
        let long = format!("class={}, person=b, max-age=9", "a".repeat(65));
        for line in [
            "",
            "class=a, max-age=9",
            "class=a, person=b",
            "class=a, person=b, max-age=0",
            "class=a, person=b, max-age=-1",
            "class=a%20b, person=b, max-age=9",
            "class=a, class=c, person=b, max-age=9",
            &long,
        ] {
            assert!(report(&[("Forecourt-Session", line)]).session.unwrap().is_err(), "{line}");
        }
        let (session, long) = (("Forecourt-Session", "class=a, person=b, max-age=9"), "x".repeat(4097));
        for name in ["Forecourt-Session-Tags", "Forecourt-Values"] {
            assert!(report(&[session, (name, &long)]).session.unwrap().is_err(), "{name}");
        }
    }

    #[test]
    fn a_list_of_exceptions_that_cannot_be_kept_excepts_everybody() {
        let is_excepted = |list: &str| excepts(&report(&[("Forecourt-Except", list)]).except, "ann");
        assert!(is_excepted("bob ann") && is_excepted("*") && is_excepted("bob *") && is_excepted("b%6Fb"));
        assert!(is_excepted(&"bob ".repeat(65)));
        assert!(!is_excepted(&"bob ".repeat(64)) && !is_excepted("anne") && !is_excepted(""));
    }
}
