//! Work on a batch that is too large for a shard or a disk thread to decompress. The number of codec threads bounds the
//! memory that such batches take, and each connection has one job with them at a time.

use std::cell::RefCell;

use ringlog_protocol::batch::Scratch;

use super::Shard;

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

impl Shard {
    pub fn on_codec_thread<T: Send + 'static, J: FnOnce(&mut Scratch) -> T + Send + 'static>(
        &self,
        job: J,
    ) -> impl Future<Output = T> + use<T, J> {
        self.node.codecs.run(|| {
            SCRATCH.with_borrow_mut(|scratch| {
                let output = job(scratch);
                scratch.trim();
                output
            })
        })
    }
}
