//! The demo's greeting, which differs for each visitor. It is included by ESI.

use forecourt_wire::Request;
use forecourt_wire::cookie::cookies;

const GUESTS: [&str; 3] = ["Basil", "Olive", "Saffron"];

/// The `Set-Cookie` value for `/sit?as=NAME`. An unknown name removes the cookie.
pub fn cookie(request: &Request) -> String {
    let asked = request.target.split_once("?as=").map(|(_, name)| name);
    match GUESTS.into_iter().find(|name| Some(*name) == asked) {
        Some(name) => format!("guest={name}; Path=/; SameSite=Lax"),
        None => "guest=; Path=/; Max-Age=0".into(),
    }
}

/// The guest whom the request's cookie names.
pub fn seated(request: &Request) -> Option<&'static str> {
    let is_seated = |name: &&str| {
        cookies(&request.headers).any(|cookie| cookie.pair == format!("guest={name}").as_bytes())
    };
    GUESTS.into_iter().find(is_seated)
}

/// The HTML that greets the visitor, or offers a seat to one without the cookie.
pub fn greeting(request: &Request) -> String {
    match seated(request) {
        Some(name) => format!("Welcome back, <b>{name}</b>. <a href=\"/sit\">Leave</a>"),
        None => {
            let links = GUESTS.map(|name| format!("<a href=\"/sit?as={name}\">{name}</a>"));
            format!("Take a seat as {}", links.join(", "))
        }
    }
}
