//! How a node shows what it is doing. Shards count into their own counters, and copy out plain numbers in short turns
//! when a [`Snapshot`] asks. All the adding up, and the HTTP [`Endpoint`], run on other threads. See
//! `docs/reference/metrics.md`.

mod catalog;
mod collector;
mod host;
mod http;
mod lag;
mod mirroring;
mod monitor;
mod page;
mod peers;
mod request_timer;
mod scrape;
mod snapshot;
mod stalls;
mod watchdog;

pub use collector::Collector;
pub use http::Endpoint;
pub use monitor::Monitor;
pub use request_timer::{Answered, RequestTimer};
pub use snapshot::Snapshot;
