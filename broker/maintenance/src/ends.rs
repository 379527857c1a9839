//! Notes now and then where the logs end, so that one that vanishes after a crash is known to have lost records.

use std::rc::Rc;
use std::time::Duration;

use ringlog_protocol::Offset;

use super::Maintenance;

const INTERVAL: Duration = Duration::from_secs(10);

impl Maintenance {
    /// Each shard tells the node of its own logs, and the first one writes them all down.
    pub(super) async fn note_log_ends(self: Rc<Self>) {
        let mut stored = None;
        while self.rest(INTERVAL).await {
            let found =
                self.scan(|_, log| Some(log.end_offset()).filter(|&end| end > Offset(0))).await;
            let node = self.shard.node().clone();
            node.log_ends
                .note_recent(found.into_iter().map(|(partition, end)| (partition.key, end)));
            if self.shard.index() == 0 {
                let image = self.shard.image();
                let store = move || node.log_ends.store_recent(&image, stored);
                stored = self.shard.node().disks[0].background(store).await.unwrap_or_default();
            }
        }
    }
}
