//! What differs on a TLS listener: the handshake, and answers that are copied instead of leaving by `sendfile`.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_lock::Semaphore;
use ringlog_api::{Chunk, Client, SendBuffer};
use ringlog_authorizer::Principal;
use ringlog_config::ListenerTls;
use ringlog_runtime::{TLS_CHUNK_BYTES, timeout, yield_now};
use ringlog_shard::Shard;

use super::channel::Channel;
use super::disconnect::Disconnect;

/// For the whole handshake. It is as long as Kafka's clients wait for a connection at first.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// A shard's steps of handshakes that the threads may have at once. The others wait on the shard, where
/// those that run out of time cost nothing.
const STEPS_IN_FLIGHT_MAX: usize = 4;

thread_local! {
    /// Where a shard gathers framing and records, so that both are encrypted and sent in large pieces.
    static PLAIN: RefCell<Box<[u8]>> = RefCell::new(vec![0; TLS_CHUNK_BYTES].into());
}

/// The handshakes of one shard.
pub(super) struct Handshakes(Semaphore);

impl Handshakes {
    pub(super) fn new() -> Self {
        Self(Semaphore::new(STEPS_IN_FLIGHT_MAX))
    }

    /// Starts TLS on `channel`, and returns whom the certificate stands for, unless a login will say that.
    pub(super) async fn accept(
        &self,
        shard: &Shard,
        channel: &Channel,
        client: &Client,
        tls: &Arc<ListenerTls>,
    ) -> Result<Principal, Disconnect> {
        let handshake = async {
            let tls = tls.clone();
            let session = self.run(shard, move || tls.server.accept()).await?;
            channel.stream.secure(session, |step| self.run(shard, step)).await
        };
        let outcome = timeout(HANDSHAKE_TIMEOUT, handshake).await;
        let outcome = outcome.map_err(|_| Disconnect::SlowHandshake(HANDSHAKE_TIMEOUT))?;
        channel.note_progress();
        let Some(subject) = outcome?.filter(|_| !client.listener.protocol.uses_sasl()) else {
            return Ok(Principal::anonymous());
        };
        match tls.principal_rules.user_of(&subject) {
            Some(user) => Ok(Principal::user(&user)),
            None => Err(Disconnect::NoPrincipal(subject)),
        }
    }

    async fn run<T: Send + 'static>(
        &self,
        shard: &Shard,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let _turn = self.0.acquire().await;
        shard.node().crypto.run(job).await
    }
}

/// A position in a send buffer.
struct Cursor<'a, I> {
    chunks: I,
    chunk: Option<Chunk<'a>>,
    /// How much of the chunk lies behind.
    done_bytes: usize,
}

pub(super) async fn write(
    shard: &Shard,
    channel: &Channel,
    send_buffer: &SendBuffer,
) -> Result<(), Disconnect> {
    let mut chunks = send_buffer.chunks();
    let mut cursor = Cursor { chunk: chunks.next(), chunks, done_bytes: 0 };
    while cursor.chunk.is_some() {
        channel.note_progress();
        let unsent = PLAIN.with_borrow_mut(|plain| match cursor.gather(plain) {
            0 => Ok(None),
            length => channel.stream.encrypt_and_send(&plain[..length]).map(Some),
        });
        let unsent = match unsent? {
            Some(unsent) => unsent,
            None => channel.stream.encrypt_and_send(&cursor.read_cold(shard).await?)?,
        };
        channel.stream.socket().write_all(&unsent).await?;
        if cursor.chunk.is_some() {
            yield_now().await;
        }
    }
    Ok(())
}

impl<'a, I: Iterator<Item = Chunk<'a>>> Cursor<'a, I> {
    /// Fills `plain`, but stops at bytes that are not in the page cache. Returns how much it has filled.
    fn gather(&mut self, plain: &mut [u8]) -> usize {
        let mut filled = 0;
        while let Some(chunk) = &self.chunk
            && filled < plain.len()
        {
            let count = (chunk.len() - self.done_bytes).min(plain.len() - filled);
            let room = &mut plain[filled..][..count];
            match chunk {
                Chunk::Framing(bytes) | Chunk::Last(bytes) => {
                    room.copy_from_slice(&bytes[self.done_bytes..][..count]);
                }
                Chunk::Records(range) if range.try_read(self.done_bytes, room) => {}
                Chunk::Records(_) => break,
            }
            filled += count;
            self.advance(count);
        }
        filled
    }

    /// The fetch has warmed its ranges, but a slow reader gives the kernel time to evict them again.
    async fn read_cold(&mut self, shard: &Shard) -> io::Result<Vec<u8>> {
        let Some(Chunk::Records(range)) = self.chunk else { return Ok(Vec::new()) };
        let count = (range.len() - self.done_bytes).min(TLS_CHUNK_BYTES);
        let read = range.read(shard, self.done_bytes, count);
        self.advance(count);
        read.await
    }

    fn advance(&mut self, count: usize) {
        self.done_bytes += count;
        if self.chunk.as_ref().is_some_and(|chunk| chunk.len() == self.done_bytes) {
            (self.chunk, self.done_bytes) = (self.chunks.next(), 0);
        }
    }
}
