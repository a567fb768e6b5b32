//! Answering a request that asks for a purge.

use forecourt_cache::Reason;
use forecourt_wire::{Request, Status};

use super::{Pipeline, Response, Visit};
use crate::purge;

impl Pipeline {
    pub(super) async fn answer_purge(
        &self,
        request: &Request,
        asked: purge::Asked,
        visit: Visit,
    ) -> Response {
        let (status, reason, message) = if !visit.may_purge(&self.shared.plan) {
            self.warn(
                request,
                Reason::PurgeForbidden,
                format_args!("{} is not in `purge_from`", visit.client),
            );
            (403, Reason::PurgeForbidden, Reason::PurgeForbidden.meaning().to_owned())
        } else {
            match purge::read(request, asked, &self.shared.plan) {
                Err(problem) => (400, Reason::BadRequest, problem),
                Ok(purges) => match self.purge(purges).await {
                    Ok(()) => (200, Reason::Purge, "Purged.".to_owned()),
                    Err(error) => (503, Reason::PurgeNotDurable, error),
                },
            }
        };
        if matches!(reason, Reason::BadRequest | Reason::PurgeNotDurable) {
            self.warn(request, reason, &message);
        }
        let (media_type, text) = purge::receipt(asked, status == 200, &message);
        self.own_response(Status(status), reason, media_type, text.into())
    }
}
