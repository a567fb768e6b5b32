//! Giving a logged-in visitor the page or the fragment that everybody gets.

use forecourt_cache::policy;
use forecourt_wire::{Method, Request, Status, name};

use crate::pipeline::fetch::PARTIAL;
use crate::pipeline::{Response, Task};

impl Task<'_> {
    #[inline]
    pub(in crate::pipeline) fn wants_shell(&self) -> bool {
        let cache = &self.rules.cache;
        (if self.visit.is_fragment { cache.shared_fragment } else { cache.shell })
            && matches!(self.request.method, Method::Get | Method::Head)
            && !self.request.headers.has(name::UPGRADE)
            && policy::is_personal(&self.request.headers, cache)
    }

    /// `None` if a stranger would not get a 200, so that the visitor's own request has to go through.
    pub(in crate::pipeline) async fn shell(&self) -> Option<Response> {
        let mut headers = policy::without_credentials(&self.request.headers, &self.rules.cache);
        headers.remove_all(&PARTIAL);
        let request = Request { headers, ..self.request.clone() };
        let stranger = Task { request: &request, user: None, ..*self };
        let mut response = stranger.through_cache(&stranger.query().ok()?).await;
        // It is meant for a stranger, and would take the place of this visitor's session.
        response.head.headers.remove(name::SET_COOKIE);
        (response.head.status == Status::OK).then_some(response)
    }
}
