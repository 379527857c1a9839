//! The 32 bytes that identify a record, time it, and vouch for its key and value.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const STAMP_BYTES: usize = size_of::<Layout>();
/// The header that carries the stamp when the value has no room for it or must stay as given.
pub const STAMP_HEADER: &str = "stamp";

/// The header with the number of a record's transaction among its producer's, or [`DELIBERATE_ABORT`].
pub const TRANSACTION_HEADER: &str = "transaction";
/// Marks the records of a transaction that is aborted on purpose.
pub const DELIBERATE_ABORT: [u8; 8] = [0xff; 8];

/// Tells this run's records from any others in a topic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RunId(pub u32);

/// What a consumer needs to know about a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    /// Which of its topic's producers sent it.
    pub producer: u32,
    /// Counts the records that this producer sent to this partition.
    pub sequence: u64,
    pub due_ns: u64,
    pub sent_ns: u64,
}

/// What a fetched record turned out to be.
#[derive(Debug, PartialEq)]
pub enum StampCheck {
    Intact(Stamp),
    /// Intact, and from a transaction that was aborted on purpose.
    DeliberatelyAborted,
    Corrupt,
    /// Written by somebody else.
    Foreign,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Layout {
    checksum: U32,
    run: U32,
    producer: U32,
    sequence: U64,
    due_ns: U64,
    /// How long after its due time the record was sent, in units of `DELAY_UNIT_NS`.
    delay: U32,
}

/// Finer than the histograms resolve, while 32 bits of it span over half an hour.
const DELAY_UNIT_NS: u64 = 500;

impl Layout {
    /// Covers the partition too, so that a record served from the wrong one does not pass. Only the
    /// process that made it ever checks it, so the hash need not be stable, only quick.
    fn expected_checksum(&self, partition: i32, key: &[u8], body: &[u8]) -> u32 {
        let fields = &self.as_bytes()[size_of::<U32>()..];
        FixedState::default().hash_one((partition, fields, key, body)) as u32
    }
}

impl Stamp {
    /// `body` is the part of the value that the stamp does not occupy.
    pub fn seal(self, run: RunId, partition: i32, key: &[u8], body: &[u8]) -> [u8; STAMP_BYTES] {
        let delay = (self.sent_ns - self.due_ns) / DELAY_UNIT_NS;
        let mut layout = Layout {
            checksum: U32::ZERO,
            run: run.0.into(),
            producer: self.producer.into(),
            sequence: self.sequence.into(),
            due_ns: self.due_ns.into(),
            delay: u32::try_from(delay).unwrap_or(u32::MAX).into(),
        };
        layout.checksum = layout.expected_checksum(partition, key, body).into();
        zerocopy::transmute!(layout)
    }

    /// The reverse of [`Stamp::seal`].
    pub fn open(sealed: &[u8], run: RunId, partition: i32, key: &[u8], body: &[u8]) -> StampCheck {
        match Layout::read_from_bytes(sealed) {
            Ok(layout) if layout.run != run.0 => StampCheck::Foreign,
            Ok(layout) if layout.checksum != layout.expected_checksum(partition, key, body) => {
                StampCheck::Corrupt
            }
            Ok(layout) => StampCheck::Intact(Self {
                producer: layout.producer.get(),
                sequence: layout.sequence.get(),
                due_ns: layout.due_ns.get(),
                sent_ns: layout
                    .due_ns
                    .get()
                    .saturating_add(u64::from(layout.delay.get()) * DELAY_UNIT_NS),
            }),
            Err(_) => StampCheck::Foreign,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_vouches_for_its_run_partition_key_value_and_every_bit_of_itself() {
        let stamp = Stamp { producer: 3, sequence: 1 << 40, due_ns: 7, sent_ns: 1_007 };
        let run = RunId(9);
        let sealed = stamp.seal(run, 2, b"key", b"value");
        assert_eq!(Stamp::open(&sealed, run, 2, b"key", b"value"), StampCheck::Intact(stamp));
        assert_eq!(Stamp::open(&sealed, RunId(8), 2, b"key", b"value"), StampCheck::Foreign);
        assert_eq!(Stamp::open(&sealed, run, 1, b"key", b"value"), StampCheck::Corrupt);
        assert_eq!(Stamp::open(&sealed, run, 2, b"kez", b"value"), StampCheck::Corrupt);
        assert_eq!(Stamp::open(&sealed, run, 2, b"key", b"valu"), StampCheck::Corrupt);
        for bit in 0..STAMP_BYTES * 8 {
            let mut damaged = sealed;
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(!matches!(
                Stamp::open(&damaged, run, 2, b"key", b"value"),
                StampCheck::Intact(_)
            ));
        }
    }
}
