//! Giving a logged-in visitor the page or the fragment that everybody gets.

use forecourt_cache::{LookupMode, policy};
use forecourt_wire::{Method, Request, Status, name};

use crate::pipeline::{Task, cached, challenge};
use crate::response::Response;

/// Whether this is a personal request for which `cache.shell` or `cache.shared_fragment` is on.
#[inline]
pub fn wants_shell(task: &Task) -> bool {
    let cache = &task.rules.cache;
    (if task.client.is_fragment { cache.shared_fragment } else { cache.shell })
        && matches!(task.request.method, Method::Get | Method::Head)
        && !task.request.headers.has(name::UPGRADE)
        && policy::is_personal(&task.request.headers, cache)
}

/// Returns the anonymous visitor's response. It is `None` unless that is a 200 or a challenge, and the visitor's own
/// request then has to go through.
pub async fn shell(task: &Task<'_>) -> Option<Response> {
    let mut headers = policy::without_credentials(&task.request.headers, &task.rules.cache);
    headers.remove_all(&name::PARTIAL);
    let request = Request { headers, ..task.request.clone() };
    let anonymous = Task { request: &request, user: None, ..*task };
    let mut response = cached::answer(&anonymous, &anonymous.query().ok()?, LookupMode::Normal).await;
    if challenge::is_challenge(&response) {
        return Some(response);
    }
    // A cookie that is meant for an anonymous visitor would replace this visitor's session.
    response.head.headers.remove(name::SET_COOKIE);
    (response.head.status == Status::OK).then_some(response)
}
