//! HTTP messages, URLs, and the codecs for HTTP/1, CGI and FastCGI. Nothing here touches a socket.

pub mod cgi;
pub mod cookie;
pub mod fastcgi;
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

pub use coding::{Accepted, Coding};
pub use conditional::{if_range_holds, is_not_modified, preconditions_hold};
pub use headers::Headers;
pub use message::{Method, Request, ResponseHead, Status, Version};
pub use name::Name;
pub use time::{Clock, Timestamp};
