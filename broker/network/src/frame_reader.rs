//! From a socket to whole frames. Reads land in one buffer that all of a shard's connections share,
//! so an idle connection holds no memory and a busy one gets many requests from each read. Only a
//! frame that has partly arrived gets a buffer of its own.

use std::cell::{Cell, RefCell, RefMut};
use std::mem;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use ringlog_common::semaphore::{Permit, Semaphore};
use ringlog_protocol::frame::{SIZE_BYTES, frame_size};
use ringlog_runtime::sleep;
use ringlog_security::tls::looks_like_tls;

use super::channel::Channel;
use super::disconnect::Disconnect;
use super::receive_buffer;

/// The most that one read takes: enough to spread the cost of system calls, and little enough to
/// be still in the core's cache when it is checksummed and appended.
const READ_BYTES: usize = 256 * 1024;

/// A frame's declared size is believed up to this much. Beyond it, its buffer grows as bytes arrive.
const TRUSTED_SIZE_BYTES: usize = 2 * 1024 * 1024;

/// Room behind a large frame, to learn the size of the next without another read.
const LOOKAHEAD_BYTES: usize = 1024;

/// A used buffer takes memory before a frame fills it, which no budget counts. So a shard lends only
/// this many at a time.
const LOANS_MAX: usize = 8;

/// With less room than this left, the shared buffer is replaced rather than read into.
const READ_MIN_BYTES: usize = 64 * 1024;

/// A connection that lacks memory looks again after a pause, which doubles from the first of these
/// to the second. So nothing has to tell other shards when memory is released.
const PAUSE_MIN: Duration = Duration::from_micros(500);
const PAUSE_MAX: Duration = Duration::from_millis(64);

/// For the connection that overdraws, less than this is no progress, since others wait for their turn.
const OVERDRAWN_PROGRESS_BYTES: usize = 64 * 1024;

/// The buffers that a shard's connections read into.
pub(super) struct SharedBuffer {
    for_reads: RefCell<BytesMut>,
    /// The end of the last large frame's buffer. The heap would give that memory back to the kernel,
    /// and the next frame would fault it in again.
    spare: Cell<BytesMut>,
    /// Each connection that is reading into a used buffer holds one.
    loans: Semaphore,
}

impl Default for SharedBuffer {
    fn default() -> Self {
        let loans = Semaphore::new(LOANS_MAX);
        Self { for_reads: RefCell::default(), spare: Cell::default(), loans }
    }
}

impl SharedBuffer {
    /// Frames of earlier reads may still be in use. Once all are dropped, the same memory is reused.
    fn borrow(&self) -> RefMut<'_, BytesMut> {
        let mut buffer = self.for_reads.borrow_mut();
        if !buffer.try_reclaim(READ_BYTES) && buffer.capacity() < READ_MIN_BYTES {
            *buffer = BytesMut::with_capacity(READ_BYTES);
        }
        buffer
    }

    /// An empty buffer for one connection alone.
    fn take_own(&self, capacity: usize) -> (BytesMut, Option<Permit>) {
        let mut spare = self.spare.take();
        // A frame must not keep far more memory than it asks for. Only an attempt to reclaim shows
        // how much that would be, since a handle's capacity may be a part of it.
        let fits = !spare.try_reclaim(2 * capacity + 1) && spare.try_reclaim(capacity);
        let loan = if fits { self.loans.take(1) } else { None };
        if loan.is_none() {
            return (BytesMut::with_capacity(capacity), None);
        }
        // Reading far into the next frame would mean copying it.
        drop(spare.split_off(capacity));
        (spare, loan)
    }

    /// Has that buffer used again once the `frames` in it are dropped.
    fn keep(&self, frames: &mut BytesMut) {
        if frames.capacity() <= SIZE_BYTES + TRUSTED_SIZE_BYTES + LOOKAHEAD_BYTES {
            self.spare.set(frames.split_off(frames.len()));
        }
    }
}

/// Whole frames, back to back.
#[derive(Default)]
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

struct Pause {
    length: Duration,
    timer: Pin<Box<dyn Future<Output = ()>>>,
}

/// One connection's receiving side.
pub(super) struct FrameReader {
    shared: Rc<SharedBuffer>,
    frame_bytes_max: usize,
    /// The start of a frame whose end has yet to arrive.
    partial: BytesMut,
    /// Set while that is in a used buffer.
    loan: Option<Permit>,
    /// Set while there is no memory for more of that frame.
    pause: Option<Pause>,
}

impl FrameReader {
    pub(super) fn new(shared: Rc<SharedBuffer>, partial: BytesMut) -> Self {
        Self { shared, frame_bytes_max: 0, partial, loan: None, pause: None }
    }

    pub(super) fn lacks_memory(&self) -> bool {
        self.pause.is_some()
    }

    pub(super) fn into_partial(self) -> BytesMut {
        // A used buffer stays with the shard that lent it.
        if self.loan.is_some() { BytesMut::from(&self.partial[..]) } else { self.partial }
    }

    /// Reads until at least one frame is whole.
    pub(super) fn poll_frames(
        &mut self,
        context: &mut Context<'_>,
        channel: &Channel,
        frame_bytes_max: usize,
    ) -> Poll<Result<Frames, Disconnect>> {
        self.frame_bytes_max = frame_bytes_max;
        loop {
            // A bad size is reported here, after the good frames before it have been handed out.
            let expected_bytes = frame_size(&self.partial, frame_bytes_max).map_err(|error| {
                if looks_like_tls(&self.partial) { Disconnect::UnexpectedTls } else { error.into() }
            })?;
            if !channel.turn.may_read() {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            let expected_bytes = expected_bytes.unwrap_or(0);
            let allowance = channel.account.allowance().saturating_sub(self.partial.len());
            if allowance == 0 {
                ready!(self.poll_memory(context, channel, SIZE_BYTES + expected_bytes))?;
                continue;
            }
            self.pause = None;
            // A frame that is too large now may be allowed after a login, and must not be whole by then.
            let allowance = allowance.min(SIZE_BYTES + frame_bytes_max);
            let frames = ready!(self.poll_read(context, channel, expected_bytes, allowance))?;
            channel.account.received(frames.size_bytes(), self.partial.len());
            if frames.size_bytes() > 0 {
                return Poll::Ready(Ok(frames));
            }
        }
    }

    /// Reads once, and returns the frames that this has completed, if any.
    fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        channel: &Channel,
        expected_bytes: usize,
        allowance: usize,
    ) -> Poll<Result<Frames, Disconnect>> {
        let held_bytes = self.partial.len();
        if held_bytes > 0 {
            self.make_room(expected_bytes);
        }
        let mut shared = (held_bytes == 0).then(|| self.shared.borrow());
        let buffer = shared.as_deref_mut().unwrap_or(&mut self.partial);
        let count = ready!(channel.stream.poll_read(context, &mut buffer.limit(allowance)))?;
        if count == 0 {
            return Poll::Ready(Err(Disconnect::Closed));
        }
        channel.turn.note_read(count);
        let step_bytes = OVERDRAWN_PROGRESS_BYTES;
        if !channel.account.overdraws() || held_bytes % step_bytes + count >= step_bytes {
            channel.note_progress();
        }
        let in_shared = shared.map(|mut shared| shared.split());
        let whole_bytes = self.whole_bytes(in_shared.as_ref().unwrap_or(&self.partial));
        if whole_bytes == 0 && in_shared.is_none() {
            return Poll::Ready(Ok(Frames::default()));
        }
        let is_own = in_shared.is_none();
        let mut received = in_shared.unwrap_or_else(|| mem::take(&mut self.partial));
        // The rest is copied out, or a connection that falls quiet would pin the whole buffer.
        self.partial = BytesMut::from(&received[whole_bytes..]);
        received.truncate(whole_bytes);
        if is_own {
            self.shared.keep(&mut received);
            self.loan = None;
        }
        Poll::Ready(Ok(Frames(received.freeze())))
    }

    /// Lets the rest of a frame gather in the kernel. Ready when the allowance may have risen.
    #[cold]
    fn poll_memory(
        &mut self,
        context: &mut Context<'_>,
        channel: &Channel,
        frame_bytes: usize,
    ) -> Poll<Result<(), Disconnect>> {
        let Channel { stream, account, .. } = channel;
        let last_length = match &mut self.pause {
            Some(pause) => {
                ready!(pause.timer.as_mut().poll(context));
                Some(pause.length)
            }
            None => None,
        };
        let missing_bytes = frame_bytes - self.partial.len();
        let has_left = last_length == Some(PAUSE_MAX) && stream.socket().peer_has_closed();
        let has_arrived = receive_buffer::readable_bytes(stream) >= missing_bytes;
        if (has_arrived && account.reserve(frame_bytes)) || account.overdraw() {
            self.pause = None;
        } else if has_left && !has_arrived {
            return Poll::Ready(Err(Disconnect::Closed));
        } else {
            if last_length.is_none() && !has_arrived {
                receive_buffer::make_room(stream, missing_bytes);
            }
            let length = last_length.map_or(PAUSE_MIN, |last| PAUSE_MAX.min(2 * last));
            self.pause = Some(Pause { length, timer: Box::pin(sleep(length)) });
        }
        Poll::Ready(Ok(()))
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
        let (mut larger, loan) = self.shared.take_own(capacity);
        larger.extend_from_slice(&self.partial);
        (self.partial, self.loan) = (larger, loan);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// Frames that took the start of a buffer of 1 MiB, which is now the spare.
    fn receive(shared: &SharedBuffer, frame_bytes: usize) -> BytesMut {
        let mut frames = BytesMut::zeroed(MIB);
        frames.truncate(frame_bytes);
        shared.keep(&mut frames);
        frames
    }

    #[test]
    fn a_spare_buffer_goes_only_to_a_frame_of_about_its_size_once_it_is_free() {
        let shared = SharedBuffer::default();
        let held = receive(&shared, MIB);
        let (buffer, loan) = shared.take_own(MIB);
        assert!(loan.is_none());
        assert_ne!(buffer.as_ptr(), held.as_ptr());
        for last_frame_bytes in [MIB, 600_000] {
            for (capacity, is_reused) in [(900_000, true), (READ_BYTES, false)] {
                let address = receive(&shared, last_frame_bytes).as_ptr();
                let (buffer, loan) = shared.take_own(capacity);
                assert_eq!(loan.is_some(), is_reused);
                assert_eq!(buffer.as_ptr() == address, is_reused);
            }
        }
    }

    #[test]
    fn senders_that_stall_keep_only_a_few_used_buffers() {
        let shared = SharedBuffer::default();
        let borrow = || {
            receive(&shared, MIB);
            shared.take_own(MIB).1
        };
        let mut loans: Vec<_> = (0..3 * LOANS_MAX).filter_map(|_| borrow()).collect();
        assert_eq!(loans.len(), LOANS_MAX);
        loans.pop();
        assert!(borrow().is_some());
    }
}
