//! How a node shows what it is doing. Shards count into their own meters, and copy out plain numbers in short turns
//! when a [`Survey`] asks. All the adding up, and the HTTP [`Endpoint`], run on other threads. See
//! `docs/reference/metrics.md`.

mod catalog;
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

use std::rc::Rc;

use ringlog_shard::Shard;

pub use http::Endpoint;
pub use monitor::Monitor;
pub use stopwatch::{Answered, Stopwatch};
pub use survey::Survey;

/// Makes the shard ready to be surveyed.
pub fn start(shard: &Rc<Shard>) {
    if shard.config().monitoring.listener.is_some() {
        shard.meter().switch_on();
    }
    shard.install(peers::Peers::default());
    shard.on_image(|shard, changes| {
        if !changes.deleted.is_empty() {
            // All are looked at, since a fetch that was under way may have brought back one deleted earlier.
            let image = shard.image();
            shard
                .meter()
                .count(|counts| counts.topics.retain(|&id, _| image.topic_by_id(id).is_some()));
        }
    });
}
