//! HTTP messages, URLs, and the codecs for HTTP/1, CGI and FastCGI. Nothing here touches a socket: parsers
//! take bytes, and writers append to a buffer.
//!
//! [`Request`] and [`ResponseHead`] are the one form in which every other crate sees a message, whichever
//! HTTP version carried it.

pub mod cgi;
pub mod cookie;
pub mod fastcgi;
pub mod hand_over;
pub mod http1;
pub mod name;
pub mod range;
pub mod syntax;
pub mod url;

mod coding;
mod conditional;
mod headers;
mod message;
mod time;

pub use coding::{AcceptEncoding, Coding};
pub use conditional::{if_range_holds, is_not_modified, preconditions_hold};
pub use headers::Headers;
pub use message::{Method, Request, ResponseHead, Status, Version};
pub use name::Name;
pub use time::{Clock, Timestamp};
