//! Seeded values for every message and for batches.

use bytes::Bytes;
use fastrand::Rng;
use uuid::Uuid;

use crate::batch::{BatchBuilder, HEADER_BYTES, ProducerStamp, Scratch, checksum};
use crate::messages::metadata::{EncodedPartitions, MetadataResponse};
use crate::{
    Compression, ErrorCode, Float64, LeaderEpoch, NodeId, Offset, ProducerEpoch, Records,
    SecretBytes,
};

pub(crate) trait Sample {
    /// A value with every field that `version` has filled in, and defaults in the others.
    fn sample(rng: &mut Rng, version: i16) -> Self;
}

#[doc(hidden)]
#[macro_export]
macro_rules! __sample {
    ($name:ident { $($field:ident [$($rules:tt)*])* }) => {
        impl $crate::tests::Sample for $name {
            #[allow(unused_mut, unused_variables, reason = "a struct may have no fields")]
            fn sample(rng: &mut fastrand::Rng, version: i16) -> Self {
                let mut value = Self::default();
                $($crate::__sample!(@field value.$field, rng, version; $($rules)*);)*
                value
            }
        }
    };
    (@field $place:expr, $rng:ident, $version:ident;) => {
        $place = $crate::tests::Sample::sample($rng, $version)
    };
    (@field $place:expr, $rng:ident, $version:ident; $versions:pat $(, tag $tag:literal)?) => {
        if matches!($version, $versions) {
            $crate::__sample!(@field $place, $rng, $version;);
        }
    };
    (@field $place:expr, $rng:ident, $version:ident; $versions:pat, nullable $nullable:pat) => {
        match $version {
            $versions if matches!($version, $nullable) => {
                $crate::__sample!(@field $place, $rng, $version;);
            }
            $versions => $place = Some($crate::tests::Sample::sample($rng, $version)),
            _ => {}
        }
    };
}

macro_rules! samples {
    ($rng:ident, $version:ident; $($type:ty => $value:expr,)*) => {$(
        impl Sample for $type {
            fn sample($rng: &mut Rng, $version: i16) -> Self {
                $value
            }
        }
    )*};
}

samples! {
    rng, _version;
    bool => rng.bool(),
    i8 => rng.i8(..),
    i16 => rng.i16(..),
    u16 => rng.u16(..),
    i32 => rng.i32(..),
    i64 => rng.i64(..),
    Offset => Offset(rng.i64(..)),
    LeaderEpoch => LeaderEpoch(rng.i32(..)),
    ProducerEpoch => ProducerEpoch(rng.i16(..)),
    NodeId => NodeId(rng.i32(..)),
    Uuid => Uuid::from_u128(rng.u128(..)),
    // Codes without a name print as numbers, as the oracle's do.
    ErrorCode => ErrorCode(rng.i16(1000..)),
    String => text(rng),
    Bytes => text(rng).into(),
    SecretBytes => text(rng).into_bytes().into(),
    Float64 => Float64(f64::from(rng.i32(..)) / 8.0),
    Records => if rng.u8(..4) == 0 { Records::Null } else { text(rng).into_bytes().into() },
}

/// Now and then long enough for a length of two varint bytes.
fn text(rng: &mut Rng) -> String {
    let length = if rng.u8(..16) == 0 { rng.usize(120..140) } else { rng.usize(..12) };
    std::iter::repeat_with(|| rng.alphanumeric()).take(length).collect()
}

impl<T: Sample> Sample for Option<T> {
    fn sample(rng: &mut Rng, version: i16) -> Self {
        (rng.u8(..4) > 0).then(|| T::sample(rng, version))
    }
}

impl<T: Sample> Sample for Vec<T> {
    fn sample(rng: &mut Rng, version: i16) -> Self {
        let count = [0, 1, 1, 2, 2][rng.usize(..5)];
        (0..count).map(|_| T::sample(rng, version)).collect()
    }
}

impl Sample for EncodedPartitions {
    fn sample(rng: &mut Rng, version: i16) -> Self {
        let assign = |source, partition: &mut _| *partition = source;
        Self::new::<MetadataResponse, _>(version, Vec::sample(rng, version), assign)
    }
}

pub(super) const TIME: i64 = 1_700_000_000_000;

/// `count` similar records, keyed by their index and one millisecond apart.
pub(super) fn batch(count: usize, compression: Compression) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    for index in 0..count {
        let value = format!(r#"{{"index": {index}, "text": "{}"}}"#, "much the same ".repeat(5));
        let key = index.to_string();
        builder.push(TIME + index as i64, Some(key.as_bytes()), Some(value.as_bytes()), []);
    }
    builder.finish(compression, ProducerStamp::NONE, &mut Scratch::new())
}

/// Where fields lie in a batch, by the format's definition.
pub(super) mod at {
    pub(crate) const LENGTH: usize = 8;
    pub(crate) const MAGIC: usize = 16;
    pub(crate) const CRC: usize = 17;
    pub(crate) const ATTRIBUTES: usize = 21;
    pub(crate) const LAST_OFFSET_DELTA: usize = 23;
    pub(crate) const MAX_TIMESTAMP: usize = 35;
    pub(crate) const PRODUCER_ID: usize = 43;
    pub(crate) const RECORD_COUNT: usize = 57;
}

/// `batch` with `bytes` written at `position`, and a length and checksum that fit.
pub(super) fn patched(batch: &[u8], position: usize, bytes: &[u8]) -> Vec<u8> {
    let mut batch = batch.to_vec();
    batch[position..][..bytes.len()].copy_from_slice(bytes);
    let length = batch.len() as i32 - 12;
    batch[at::LENGTH..][..4].copy_from_slice(&length.to_be_bytes());
    let crc = checksum(&[&batch[at::ATTRIBUTES..]]);
    batch[at::CRC..][..4].copy_from_slice(&crc.to_be_bytes());
    batch
}

/// `batch` with another payload, declared to be in `codec`.
pub(super) fn with_payload(batch: &[u8], codec: Compression, payload: &[u8]) -> Vec<u8> {
    patched(&[&batch[..HEADER_BYTES], payload].concat(), at::ATTRIBUTES, &[0, codec as u8])
}
