//! Taking the logs of a disk that hangs out of service. That ends every wait for them, and has other replicas lead. They
//! are opened again once the disk answers.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::Maintenance;

const INTERVAL: Duration = Duration::from_millis(500);

impl Maintenance {
    pub(super) async fn close_logs_that_hang(self: Rc<Self>) {
        while self.rest(INTERVAL).await {
            for disk in &self.shard.node().disks {
                let Err(cause) = disk.check_hang().map_err(Arc::new) else { continue };
                for (partition, ()) in self.scan_disk(disk, |_, _| Some(())).await {
                    self.shard.reopen(&partition, cause.clone());
                }
            }
        }
    }
}
