//! From a socket to whole frames. Reads land in one buffer that all of a shard's connections share,
//! so an idle connection holds no memory and a busy one gets many requests from each read. Only a
//! frame that has partly arrived gets a buffer of its own.

use std::cell::{RefCell, RefMut};
use std::future::poll_fn;
use std::mem;
use std::task::{Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use ringlog_protocol::frame::{SIZE_BYTES, frame_size};
use ringlog_security::tls::looks_like_tls;

use super::channel::{Channel, Waiting};
use super::disconnect::Disconnect;

/// The most that one read takes: enough to spread the cost of system calls, and little enough to
/// be still in the core's cache when it is checksummed and appended.
const READ_BYTES: usize = 256 * 1024;

/// A frame's declared size is believed up to this much. Beyond it, its buffer grows as bytes arrive.
const TRUSTED_SIZE_BYTES: usize = 2 * 1024 * 1024;

/// Room behind a large frame, to learn the size of the next without another read.
const LOOKAHEAD_BYTES: usize = 1024;

/// With less room than this left, the shared buffer is replaced rather than read into.
const READ_MIN_BYTES: usize = 64 * 1024;

/// The buffer that a shard's connections read into.
#[derive(Default)]
pub(super) struct SharedBuffer(RefCell<BytesMut>);

impl SharedBuffer {
    /// Frames of earlier reads may still be in use. Once all are dropped, the same memory is reused.
    fn borrow(&self) -> RefMut<'_, BytesMut> {
        let mut buffer = self.0.borrow_mut();
        if !buffer.try_reclaim(READ_BYTES) && buffer.capacity() < READ_MIN_BYTES {
            *buffer = BytesMut::with_capacity(READ_BYTES);
        }
        buffer
    }
}

/// Whole frames, back to back.
pub(super) struct Frames(Bytes);

impl Frames {
    pub(super) fn size_bytes(&self) -> usize {
        self.0.len()
    }
}

impl Iterator for Frames {
    /// A frame without its size.
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let size = self.0.try_get_u32().ok()?;
        Some(self.0.split_to(size as usize))
    }
}

/// One connection's receiving side.
pub(super) struct FrameReader {
    frame_bytes_max: usize,
    /// The start of a frame whose end has yet to arrive.
    partial: BytesMut,
}

impl FrameReader {
    pub(super) fn new(frame_bytes_max: usize, partial: BytesMut) -> Self {
        Self { frame_bytes_max, partial }
    }

    pub(super) fn limit_frames(&mut self, frame_bytes_max: usize) {
        self.frame_bytes_max = frame_bytes_max;
    }

    pub(super) fn partial_bytes(&self) -> usize {
        self.partial.len()
    }

    pub(super) fn into_partial(self) -> BytesMut {
        self.partial
    }

    /// Reads until at least one frame is whole.
    pub(super) async fn receive(
        &mut self,
        channel: &Channel,
        shared: &SharedBuffer,
    ) -> Result<Frames, Disconnect> {
        loop {
            // A bad size is reported here, after the good frames before it have been answered.
            let expected_bytes =
                frame_size(&self.partial, self.frame_bytes_max).map_err(|error| {
                    if looks_like_tls(&self.partial) {
                        Disconnect::UnexpectedTls
                    } else {
                        error.into()
                    }
                })?;
            channel.waits_for(Waiting::Peer);
            let read = poll_fn(|context| {
                let Some(allowance) = channel.account.allowance() else { return Poll::Ready(None) };
                // A frame that is too large now may be allowed after a login, and must not be whole by then.
                let allowance = allowance.min(SIZE_BYTES + self.frame_bytes_max);
                let mut shared = self.partial.is_empty().then(|| shared.borrow());
                if shared.is_none() {
                    self.make_room(expected_bytes.unwrap_or(0));
                }
                let buffer = shared.as_deref_mut().unwrap_or(&mut self.partial);
                let count = ready!(channel.stream.poll_read(context, &mut buffer.limit(allowance)));
                Poll::Ready(Some((count, shared.map(|mut shared| shared.split()))))
            });
            let Some((count, in_shared)) = read.await else {
                channel.unless_evicted(Waiting::Memory, channel.account.allowed()).await?;
                continue;
            };
            match count? {
                0 => return Err(Disconnect::Closed),
                count => channel.account.charge(count),
            }
            let whole_bytes = self.whole_bytes(in_shared.as_ref().unwrap_or(&self.partial));
            if whole_bytes == 0 && in_shared.is_none() {
                continue;
            }
            let mut received = in_shared.unwrap_or_else(|| mem::take(&mut self.partial));
            // The rest is copied out, or a connection that falls quiet would pin the whole buffer.
            self.partial = BytesMut::from(&received[whole_bytes..]);
            if whole_bytes > 0 {
                received.truncate(whole_bytes);
                return Ok(Frames(received.freeze()));
            }
        }
    }

    /// The length of the whole, acceptable frames that `received` begins with.
    fn whole_bytes(&self, received: &[u8]) -> usize {
        let mut end = 0;
        while let Ok(Some(size)) = frame_size(&received[end..], self.frame_bytes_max)
            && SIZE_BYTES + size <= received.len() - end
        {
            end += SIZE_BYTES + size;
        }
        end
    }

    fn make_room(&mut self, frame_bytes: usize) {
        let held_bytes = self.partial.len();
        if self.partial.capacity() - held_bytes >= LOOKAHEAD_BYTES {
            return;
        }
        let believed_bytes = frame_bytes.min(TRUSTED_SIZE_BYTES.max(2 * held_bytes));
        let least_bytes = READ_BYTES.min(self.frame_bytes_max);
        let capacity = least_bytes.max(SIZE_BYTES + believed_bytes + LOOKAHEAD_BYTES);
        let mut larger = BytesMut::with_capacity(capacity);
        larger.extend_from_slice(&self.partial);
        self.partial = larger;
    }
}
