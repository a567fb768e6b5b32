//! The server: listeners, one event loop for each core, and the pipeline that every request goes through.
//!
//! The modules form layers, and each imports only from those below it. A test keeps it so.
//!
//! 1. `server` and `loops` start the event loops. `accept` and `establish` take connections.
//! 2. `http1` and `multiplex` speak the protocols, and `exchange` is what they share. `background` and `explain` use the
//!    pipeline without a client.
//! 3. `pipeline` is the request sequence.
//!    Beside it, `troubles` judges what is wrong, and `alerts` reports that.
//! 4. `shared` holds the state of all loops.
//! 5. The rest are parts that know nothing of the pipeline, such as `guards`, `files`, `jobs` and `response`.

mod accept;
mod access_log;
mod alerts;
mod assets;
mod background;
mod broken_sites;
mod browse;
mod client;
mod compress;
mod error_log;
mod establish;
mod evidence;
mod exchange;
mod explain;
mod files;
mod guards;
mod http1;
pub mod insight;
mod jobs;
mod loops;
mod memory;
mod multiplex;
mod pending_purges;
mod pipeline;
mod proxy_header;
mod purge;
mod request_id;
mod response;
mod server;
mod shared;
mod slot;
mod stats;
mod strangers;
mod streams;
mod tls;
mod trouble;
mod troubles;
mod view_counts;
mod warnings;
mod weak_tags;

pub use alerts::send_test as send_test_alert;
pub use assets::minify_with;
pub use background::get_page;
pub use background::warm::warm_worker;
pub use browse::{CacheListing, CacheSearch};
pub use explain::{Explanation, explain};
pub use forecourt_cache::{PurgeCause, PurgeEvent, Tier};
pub use forecourt_cluster as cluster;
pub use forecourt_records::bans;
pub use forecourt_records::jobs::QueueStatus;
pub use forecourt_records::views;
pub use forecourt_tls::{Renewal, RenewalOutcome};
pub use forecourt_upstream::{ClassStatus, CurrentRequest, DemandStatus, PoolStatus, ServerStatus, UrlKind};
pub use guards::signed::sign;
pub use memory::give_back as give_back_memory;
pub use pipeline::Pipeline;
pub use pipeline::purging::{Purged, apply as apply_purges};
pub use purge::{PurgeItem, PurgeRequest, PurgeRequestError};
pub use response::Response;
pub use server::{PreparedServer, Server};
pub use shared::{PlanUpdates, ProcessState, Shared, StartError};
pub use stats::{MemoryReport, RequestCounts, StatusReport};
pub use tls::check_certificates;
pub use trouble::{Trouble, TroubleKind};
pub use troubles::{CertificateTrouble, current as current_troubles};
pub use view_counts::ViewCounter;
pub use warnings::warnings;
