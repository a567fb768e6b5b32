//! Serves the API and the dashboard over TCP, on `[admin] listen`. Each connection carries one request. Anybody may
//! connect, so connections are limited, and those that have shown no token are closed first.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use forecourt_runtime::{Body, Fault, Reader, Socket, within};
use forecourt_server::Pipeline;
use forecourt_wire::http1::Framing;
use forecourt_wire::{Method, Name, Request, ResponseHead, Status};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, spawn_local};

use crate::api::{self, ApiCaller, ErrorBody, json};
use crate::auth::{self, Authorized};
use crate::control::{STOP_TIMEOUT, TIMEOUT, head_for, read_body, read_head, send};
use crate::dashboard;

const MAX_CONNECTIONS: usize = 64;
const MAX_BODY: usize = 256 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection without a token may delay a stop or a close. Browsers open connections that they may never
/// use.
const LINGER: Duration = Duration::from_millis(500);

const SECURITY_HEADERS: [(&str, &str); 6] = [
    ("Cache-Control", "no-store"),
    ("Cross-Origin-Opener-Policy", "same-origin"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Referrer-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
    ("X-Frame-Options", "DENY"),
];

/// An accepted connection, and the task that serves it.
struct OpenConnection {
    task: JoinHandle<()>,
    has_token: Rc<Cell<bool>>,
}

/// Accepts connections on the current event loop until `end` completes, and then finishes the open requests.
pub async fn serve_web(listener: TcpListener, mut pipeline: Rc<Pipeline>, end: impl Future<Output = ()>) {
    let mut calls = VecDeque::<OpenConnection>::new();
    let accept = async {
        loop {
            let Ok((stream, _)) = pipeline.keeping_up(listener.accept()).await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            if evict_if_full(&mut calls) {
                let has_token = Rc::<Cell<bool>>::default();
                let task = spawn_local(take_call(pipeline.clone(), stream.into(), has_token.clone()));
                calls.push_back(OpenConnection { task, has_token });
            }
            // Let the new connection show its token before a burst of others can evict it.
            tokio::task::yield_now().await;
        }
    };
    tokio::select! { biased; () = end => {}, () = accept => {} }
    drop(listener);
    finish(&mut calls, LINGER).await;
    calls.iter().filter(|call| !call.has_token.get()).for_each(|call| call.task.abort());
    finish(&mut calls, STOP_TIMEOUT).await;
}

/// Returns whether another connection can be accepted. At the limit, the oldest connection without a token is closed,
/// so that idle connections cannot lock the operator out.
fn evict_if_full(calls: &mut VecDeque<OpenConnection>) -> bool {
    calls.retain(|call| !call.task.is_finished());
    if calls.len() == MAX_CONNECTIONS
        && let Some(oldest) = calls.iter().position(|call| !call.has_token.get())
    {
        calls.remove(oldest).inspect(|call| call.task.abort());
    }
    calls.len() < MAX_CONNECTIONS
}

async fn finish(calls: &mut VecDeque<OpenConnection>, timeout: Duration) {
    let all = async {
        while let Some(call) = calls.front_mut() {
            let _ = (&mut call.task).await;
            calls.pop_front();
        }
    };
    within(timeout, all).await;
}

async fn take_call(pipeline: Rc<Pipeline>, socket: Socket, has_token: Rc<Cell<bool>>) {
    let mut reader = Reader::new(socket.clone());
    let (mut head, body) = match within(HEAD_TIMEOUT, read_head(&mut reader)).await {
        Some(Ok((mut request, framing))) => {
            let is_head = request.method == Method::Head;
            request.method = if is_head { Method::Get } else { request.method };
            let (head, body) = answer(&pipeline, &request, (reader, framing), &has_token).await;
            (head, if is_head { Body::empty() } else { body })
        }
        Some(Err(Fault::Protocol(error))) => refusal(error.status().0, &error.to_string()),
        _ => return,
    };
    for (name, value) in
        SECURITY_HEADERS.into_iter().chain([("Content-Security-Policy", dashboard::POLICY.as_str())])
    {
        head.headers.append(Name::new(name), value);
    }
    if head.status.0 == 401 {
        head.headers.append(Name::new("WWW-Authenticate"), "Bearer realm=\"Forecourt\"");
    }
    let may_have_unread = head.status != Status::OK;
    send(socket.clone(), head, body).await;
    if may_have_unread {
        socket.shut_down();
        Reader::new(socket).linger(LINGER, LINGER).await;
    }
}

/// Authorises a request and answers it. The body is read only after the token has been checked.
async fn answer(
    pipeline: &Rc<Pipeline>,
    request: &Request,
    (reader, framing): (Reader, Framing),
    has_token: &Cell<bool>,
) -> (ResponseHead, Body) {
    let shared = pipeline.shared();
    let body = match auth::authorize(request, shared.admin_token().as_deref(), &shared.plan.admin.hosts) {
        Authorized::Refused(status, why) => return refusal(status, why),
        Authorized::SignIn { has_token } => {
            let status = if has_token { 200 } else { 401 };
            return (head(status, "text/html; charset=utf-8"), dashboard::sign_in_page().into());
        }
        Authorized::Session { folder } => {
            return (head_for(request, Status::OK), json(&json!({ "files": folder })));
        }
        Authorized::File(name) => {
            let found = dashboard::file(name)
                .map(|(media_type, text)| (head(200, media_type), text.to_owned().into()));
            return found.unwrap_or_else(|| refusal(404, "the dashboard has no such file"));
        }
        Authorized::Public => Vec::new(),
        Authorized::Operator => {
            has_token.set(true);
            match within(TIMEOUT, read_body(reader, framing, MAX_BODY)).await.unwrap_or(Err(Fault::TimedOut))
            {
                Ok(body) => body,
                Err(Fault::TooLarge) => {
                    return refusal(413, &format!("a call over TCP takes {} kB at most", MAX_BODY >> 10));
                }
                Err(fault) => return refusal(400, &format!("the body cannot be read: {fault}")),
            }
        }
    };
    let (status, body) = api::answer(pipeline, request, &body, ApiCaller::Operator).await;
    (head_for(request, status), body)
}

fn refusal(status: u16, why: &str) -> (ResponseHead, Body) {
    (head(status, "application/json"), json(&ErrorBody { error: why.into() }))
}

fn head(status: u16, media_type: &str) -> ResponseHead {
    ResponseHead { status: Status(status), headers: [("Content-Type", media_type)].into_iter().collect() }
}
