//! Taking the logs of a disk that hangs out of service. That ends every wait for them, and has other replicas lead. They
//! are opened again once the disk answers.

use std::rc::Rc;
use std::time::Duration;

use super::Maintenance;

const INTERVAL: Duration = Duration::from_millis(500);

impl Maintenance {
    pub(super) async fn close_logs_that_hang(self: Rc<Self>) {
        while self.rest(INTERVAL).await {
            for disk in &self.shard.node().disks {
                if disk.check_hang().is_ok() {
                    continue;
                }
                for (partition, hung) in self.scan_disk(disk, |_, _| disk.check_hang().err()).await
                {
                    self.shard.abandon_log(&partition, hung);
                }
            }
        }
    }
}
