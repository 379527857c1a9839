//! How a node shows what it is doing. Shards count into their own meters, and copy out plain numbers in short turns
//! when a [`Survey`] asks. All the adding up, and the HTTP [`Endpoint`], run on other threads. See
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
mod pulse;
mod scrape;
mod stopwatch;
mod survey;

pub use collector::Collector;
pub use http::Endpoint;
pub use monitor::Monitor;
pub use stopwatch::{Answered, Stopwatch};
pub use survey::Survey;
