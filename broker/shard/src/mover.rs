//! The work of moving partitions from one disk to another. It waits for both, so each pair of disks has threads of its
//! own, and a hang of either takes no thread that other work needs.

use std::sync::Arc;

use ringlog_storage::Error;

use super::disk::{Disk, unless_hung};
use super::workers::{MAINTENANCE_NICE, Workers};

const COPYING_THREADS: usize = 3;

/// The other steps are short, and mostly wait for syncs.
const STEP_THREADS: usize = 8;

pub struct Mover {
    source: Arc<Disk>,
    destination: Arc<Disk>,
    copies: Workers,
    steps: Workers,
}

impl Mover {
    pub(super) fn new(source: &Arc<Disk>, destination: &Arc<Disk>) -> Self {
        Self {
            source: source.clone(),
            destination: destination.clone(),
            copies: Workers::new("move-copy", COPYING_THREADS, MAINTENANCE_NICE),
            steps: Workers::new("move", STEP_THREADS, 0),
        }
    }

    /// Runs a part of the bulk copy, at a lower priority. It is given up if either disk hangs.
    pub async fn copy<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.unless_hung(async { self.copies.run(job).await }).await
    }

    /// Runs a step that appends may be waiting for, however long that takes. It starts once it is polled.
    pub async fn step<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        self.steps.run(job).await
    }

    /// Stops waiting for `work` if either disk hangs. A job that it has started still runs.
    pub async fn unless_hung<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        let check = || self.source.check_hang().and_then(|()| self.destination.check_hang());
        unless_hung(check, std::pin::pin!(work)).await
    }
}
