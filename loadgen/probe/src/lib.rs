//! Finds out what a broker is, and what it uses while it is under load. It sees any broker as an
//! operator would: through its sockets, its metrics and `/proc`.

mod describe;
mod device;
mod doubts;
mod metrics;
mod monitor;
pub mod page_cache;
mod process;
mod source;
mod stages;

pub use describe::{describe, describe_topic};
pub use device::device_written_bytes;
pub use metrics::{Page, Scraper, Series};
pub use monitor::Monitor;
pub use process::{Process, proc_bytes, proc_field};
pub use source::Watched;
