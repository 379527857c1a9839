//! Work on a batch that is too large for a shard or a disk thread to decompress. The number of codec threads bounds the
//! memory that such batches take, and each connection has one job with them at a time. Jobs that may take long have a pool
//! of their own, so that no ordinary batch waits behind one.

use std::cell::RefCell;

use ringlog_protocol::batch::{MAX_DECOMPRESSED_BYTES, Scratch};

use super::Shard;

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

impl Shard {
    /// For a job that takes some milliseconds, if nothing inflates beyond `max_inflated_bytes`.
    pub fn on_codec_thread<T: Send + 'static, J: FnOnce(&mut Scratch) -> T + Send + 'static>(
        &self,
        max_inflated_bytes: usize,
        job: J,
    ) -> impl Future<Output = T> + use<T, J> {
        self.node.codecs.run(move || with_scratch(max_inflated_bytes, job))
    }

    /// For a job on a batch of any size.
    pub fn on_slow_codec_thread<
        T: Send + 'static,
        J: FnOnce(&mut Scratch) -> T + Send + 'static,
    >(
        &self,
        job: J,
    ) -> impl Future<Output = T> + use<T, J> {
        self.node.slow_codecs.run(|| with_scratch(MAX_DECOMPRESSED_BYTES, job))
    }
}

fn with_scratch<T>(max_inflated_bytes: usize, job: impl FnOnce(&mut Scratch) -> T) -> T {
    SCRATCH.with_borrow_mut(|scratch| {
        scratch.set_limit(max_inflated_bytes);
        let output = job(scratch);
        scratch.trim();
        output
    })
}
