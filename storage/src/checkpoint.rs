//! `ringlog.checkpoint`: everything about a log that would otherwise take a scan to learn, as of a
//! moment when all of it was synced. The file is a header, arrays whose lengths the header
//! gives, and a CRC-32C of all that. It is replaced by renaming, and a log does without it.

use ringlog_protocol::Offset;
use uuid::Uuid;
use zerocopy::little_endian::{I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::disk::{Dir, Name};
use crate::epochs::Epochs;
use crate::error::Result;
use crate::producers::Producer;
use crate::segment::TimeEntry;
use crate::transactions::{OpenTransaction, StableOffsetStep};

/// The last byte is the format's version. A checkpoint of another version is ignored.
const MAGIC: [u8; 8] = *b"RINGLOG\x01";

/// Room for millions of segments. A larger file is not a checkpoint, and is not read.
const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    topic_id: [u8; 16],
    segment_count: U32,
    producer_count: U32,
    epoch_count: U32,
    transaction_count: U32,
    step_count: U32,
    /// -1 if the log was never given one.
    high_watermark: I64,
    first_dirty_offset: I64,
    tombstones_due_ms: I64,
}

/// The synced part of one segment.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct SegmentRecord {
    pub(crate) base_offset: I64,
    pub(crate) next_offset: I64,
    pub(crate) size_bytes: U64,
    /// Of the `.log`. A file of this size with another time has been rewritten or tampered with.
    pub(crate) modified_ns: I64,
    pub(crate) first_append_ms: I64,
    pub(crate) last_append_ms: I64,
    pub(crate) offset_entries: U32,
    pub(crate) offset_checksum: U32,
    pub(crate) time_entries: U32,
    pub(crate) time_checksum: U32,
    pub(crate) abort_entries: U32,
    pub(crate) abort_checksum: U32,
    pub(crate) stable_offset: I64,
    pub(crate) highest_timestamp: TimeEntry,
}

/// How far compaction has got.
#[derive(Clone, Copy)]
pub(crate) struct Compacted {
    /// Below this offset, no key occurs twice.
    pub(crate) first_dirty_offset: Offset,
    /// When the first of the tombstones below it may be dropped.
    pub(crate) tombstones_due_ms: i64,
}

impl Compacted {
    pub(crate) const NOTHING: Self =
        Self { first_dirty_offset: Offset(0), tombstones_due_ms: i64::MAX };
}

pub(crate) struct Checkpoint {
    pub(crate) topic_id: Uuid,
    /// Oldest first, and never empty. The last was the active one.
    pub(crate) segments: Vec<SegmentRecord>,
    pub(crate) producers: Vec<Producer>,
    pub(crate) epochs: Epochs,
    pub(crate) transactions: Vec<OpenTransaction>,
    pub(crate) steps: Vec<StableOffsetStep>,
    pub(crate) high_watermark: Option<Offset>,
    pub(crate) compacted: Compacted,
}

impl Checkpoint {
    /// Everything below this offset was synced.
    pub(crate) fn end_offset(&self) -> Offset {
        self.segments.last().map_or(Offset(0), |segment| Offset(segment.next_offset.get()))
    }

    /// `None` if the file is missing or is not an intact checkpoint.
    pub(crate) fn read(dir: &Dir) -> Result<Option<Self>> {
        Ok(dir.read(Name::Checkpoint, MAX_FILE_BYTES)?.and_then(|bytes| Self::decode(&bytes)))
    }

    /// Whether the file begins as one for this topic does. It is quick, and proves nothing.
    pub(crate) fn seems_to_be_of(dir: &Dir, topic_id: Uuid) -> bool {
        let mut start = [0; MAGIC.len() + size_of::<Uuid>()];
        let read = dir.open(Name::Checkpoint).and_then(|file| file.read_at(&mut start, 0));
        read.is_ok() && start.ends_with(topic_id.as_bytes())
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (body, checksum) = U32::read_from_suffix(bytes).ok()?;
        let (header, mut rest) = Header::ref_from_prefix(body).ok()?;
        if header.magic != MAGIC || checksum != crc32c::crc32c(body) {
            return None;
        }
        Some(Self {
            topic_id: Uuid::from_bytes(header.topic_id),
            segments: take_array(&mut rest, header.segment_count)?,
            producers: take_array(&mut rest, header.producer_count)?,
            epochs: Epochs(take_array(&mut rest, header.epoch_count)?),
            transactions: take_array(&mut rest, header.transaction_count)?,
            steps: take_array(&mut rest, header.step_count)?,
            high_watermark: Some(Offset(header.high_watermark.get())).filter(|it| it.is_known()),
            compacted: Compacted {
                first_dirty_offset: Offset(header.first_dirty_offset.get()),
                tombstones_due_ms: header.tombstones_due_ms.get(),
            },
        })
    }

    fn encode(&self) -> Vec<u8> {
        let header = Header {
            magic: MAGIC,
            topic_id: self.topic_id.into_bytes(),
            segment_count: (self.segments.len() as u32).into(),
            producer_count: (self.producers.len() as u32).into(),
            epoch_count: (self.epochs.0.len() as u32).into(),
            transaction_count: (self.transactions.len() as u32).into(),
            step_count: (self.steps.len() as u32).into(),
            high_watermark: self.high_watermark.unwrap_or(Offset::NONE).0.into(),
            first_dirty_offset: self.compacted.first_dirty_offset.0.into(),
            tombstones_due_ms: self.compacted.tombstones_due_ms.into(),
        };
        let (segments, producers) = (self.segments.as_bytes(), self.producers.as_bytes());
        let mut bytes = [
            header.as_bytes(),
            segments,
            producers,
            self.epochs.0.as_bytes(),
            self.transactions.as_bytes(),
            self.steps.as_bytes(),
        ]
        .concat();
        bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
        bytes
    }

    /// Until the directory is synced, a power cut may bring the previous checkpoint back.
    pub(crate) fn write(&self, dir: &Dir) -> Result<()> {
        let file = dir.create(Name::NewCheckpoint)?;
        file.write_at(&self.encode(), 0)?;
        file.sync_data()?;
        dir.rename(Name::NewCheckpoint, Name::Checkpoint)
    }
}

fn take_array<T>(bytes: &mut &[u8], count: U32) -> Option<Vec<T>>
where
    T: FromBytes + Immutable + Copy + 'static,
{
    let (array, rest) = <[T]>::ref_from_prefix_with_elems(bytes, count.get() as usize).ok()?;
    *bytes = rest;
    Some(array.to_vec())
}
