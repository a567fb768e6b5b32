//! The demo's page for logged-in visitors. It is made once for all seated guests, with a marker in place of the name. This
//! is a small example of the application's side of `cache.logged_in`.

use forecourt_wire::{Name, Request, ResponseHead, name};

use super::site::head;

/// The page's path.
pub const PATH: &str = "/table";
pub const TITLE: &str = "The regulars’ table";

/// The answer to a request that only asks who a guest is. It costs no cooking.
pub fn session(request: &Request, guest: &str) -> Option<ResponseHead> {
    (share(request) == Some("session")).then(|| {
        let mut head = head(204, &[("Forecourt-Audience", "session")]);
        describe_session(&mut head, guest);
        head
    })
}

/// The page's content for a seated guest. If Forecourt has asked for a page to share, `head` is made to say that it is one.
pub fn content(request: &Request, guest: &str, head: &mut ResponseHead) -> String {
    describe_session(head, guest);
    let marker: String = std::iter::repeat_with(fastrand::alphanumeric).take(32).collect();
    let is_shared = share(request) == Some("page");
    if is_shared {
        head.headers.set(name::CDN_CACHE_CONTROL, "max-age=300");
        head.headers.set(name::CACHE_CONTROL, "private, no-cache");
        head.headers.append(Name::new("Forecourt-Audience"), "class");
        head.headers.append(Name::new("Forecourt-Markers"), format!("name={marker}"));
    }
    format!(
        "<p>Your usual place is ready, {}. Only seated guests see this page. The kitchen makes it once for all of them, \
         and Forecourt fills in each one’s name. Take another seat, and compare the number of the dish.</p>",
        if is_shared { &marker } else { guest }
    )
}

fn share(request: &Request) -> Option<&str> {
    request.headers.get_str(Name::new("Forecourt-Share"))
}

/// `guest` is one of three fixed names, so it needs no escaping.
fn describe_session(head: &mut ResponseHead, guest: &str) {
    let session = format!("class=regulars, person={guest}, max-age=300, about=seated%20guests");
    head.headers.append(Name::new("Forecourt-Login"), "guest");
    head.headers.append(Name::new("Forecourt-Session"), session);
    head.headers.append(Name::new("Forecourt-Values"), format!("name={guest}"));
}
