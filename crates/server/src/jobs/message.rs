//! Requests and results as the jobs' database stores them. Any change here changes the stored format.

use forecourt_records::jobs::JobMessage;
use forecourt_wire::{Headers, Method, Request, ResponseHead, Status};
use serde::{Deserialize, Serialize};

use crate::client::ClientInfo;

/// A request that has passed its guards.
pub struct QueuedRequest {
    pub request: Request,
    pub client: ClientInfo,
    pub user: Option<String>,
    pub body: Option<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
struct RequestHead {
    method: String,
    target: String,
    fields: Vec<u8>,
    user: Option<String>,
    has_body: bool,
}

impl QueuedRequest {
    pub fn pack(self) -> JobMessage {
        let Request { method, target, mut headers, .. } = self.request;
        self.client.write_for_successor(&mut headers);
        let (method, fields) = (method.as_str().into(), headers.as_bytes().into());
        let head = RequestHead { method, target, fields, user: self.user, has_body: self.body.is_some() };
        let head = postcard::to_stdvec(&head).expect("a head is plain data");
        JobMessage { head, body: self.body.unwrap_or_default() }
    }

    pub fn unpack(message: JobMessage) -> Option<Self> {
        let RequestHead { method, target, fields, user, has_body } =
            postcard::from_bytes(&message.head).ok()?;
        let mut headers = Headers::from_lines(&fields);
        let client = ClientInfo::from_stored_headers(&mut headers);
        let request = Request { method: Method::new(&method), target, headers, ..Request::default() };
        Some(Self { request, client, user, body: has_body.then_some(message.body) })
    }
}

pub fn pack_result(head: &ResponseHead, body: Vec<u8>) -> JobMessage {
    JobMessage { head: [&head.status.0.to_be_bytes(), head.headers.as_bytes()].concat(), body }
}

pub fn unpack_result(message: JobMessage) -> Option<(ResponseHead, Vec<u8>)> {
    let (status, fields) = message.head.split_first_chunk()?;
    let head =
        ResponseHead { status: Status(u16::from_be_bytes(*status)), headers: Headers::from_lines(fields) };
    Some((head, message.body))
}
