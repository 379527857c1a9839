//! Record batches in format 2, the unit that producers send, logs store and consumers fetch.
//! [`Batch`] and [`Record`] are views of bytes that lie elsewhere; [`validate`] checks what a
//! producer sent; [`BatchBuilder`], [`recompress`] and [`retain`] write new batches.

mod builder;
mod error;
mod header;
mod marker;
mod record;
mod rewrite;
mod scratch;
mod validate;
mod varint;
mod view;

pub use builder::{BatchBuilder, placeholder};
pub use error::BatchError;
pub use header::{
    BatchHeader, HEADER_BYTES, LOG_OVERHEAD_BYTES, MAGIC, NO_TIMESTAMP, ProducerStamp,
    TimestampType, checksum,
};
pub use marker::Marker;
pub use record::{Header, Headers, Record, RecordIter};
pub use rewrite::{Retained, recompress, retain, widen_window};
pub use scratch::{MAX_DECOMPRESSED_BYTES, Scratch};
pub use validate::{Rules, Summary, validate};
pub use view::{Batch, Batches, batches};

pub use crate::compression::{Compression, Oddity};
