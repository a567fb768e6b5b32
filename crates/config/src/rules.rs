//! The settings that apply to one request, and how those of routes and sites merge into them.

use std::sync::Arc;

use forecourt_wire::Status;

use crate::PoolId;
use crate::cache::{CachePolicy, CacheTable};
use crate::value::{Size, Statuses};

pub(crate) const MAX_BODY: Size = Size(10 << 30);

#[derive(Debug)]
pub struct Rules {
    pub pool: PoolId,
    pub cache: CachePolicy,
    pub max_body: u64,
    error_pages: Vec<(Statuses, Arc<ErrorPage>)>,
}

#[derive(Debug)]
pub struct ErrorPage {
    pub media_type: &'static str,
    pub content: Arc<[u8]>,
}

impl Rules {
    pub fn error_page(&self, status: Status) -> Option<&ErrorPage> {
        self.error_pages.iter().find(|(statuses, _)| statuses.covers(status)).map(|(_, page)| &**page)
    }
}

/// What one site or one route says.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layer {
    pub pool: Option<(PoolId, String)>,
    pub compress: Option<bool>,
    pub max_body: Option<Size>,
    pub error_pages: Vec<(Statuses, Arc<ErrorPage>)>,
    pub cache: CacheTable,
}

impl Layer {
    /// For each setting, the first layer that has it wins.
    pub fn merge<'a>(layers: impl IntoIterator<Item = &'a Layer>) -> Rules {
        let merged = layers.into_iter().fold(Self::default(), |first, next| Self {
            pool: first.pool.or_else(|| next.pool.clone()),
            compress: first.compress.or(next.compress),
            max_body: first.max_body.or(next.max_body),
            error_pages: [&first.error_pages[..], &next.error_pages].concat(),
            cache: first.cache.or(&next.cache),
        });
        let (pool, origin) = merged.pool.expect("every site was checked to have a pool");
        Rules {
            pool,
            cache: merged.cache.to_policy(merged.compress.unwrap_or(true), &origin),
            max_body: merged.max_body.unwrap_or(MAX_BODY).0,
            error_pages: merged.error_pages,
        }
    }
}
