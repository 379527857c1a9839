//! Batches as they lie in a buffer: one of them, and a run of them as in a fetch or a segment.

use super::header::CHECKSUMMED_FROM;
use super::{BatchError, BatchHeader, HEADER_BYTES, RecordIter, Scratch, checksum, scratch};
use crate::compression::Strictness;

/// One whole batch of format 2. Its checksum and records are unchecked until asked for.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    header: &'a BatchHeader,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The batch that `bytes` begin with.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        let bytes = bytes.get(..header.size_bytes()).ok_or(BatchError::Truncated)?;
        Ok(Self { header, bytes })
    }

    #[inline]
    pub fn header(&self) -> &'a BatchHeader {
        self.header
    }

    /// The whole batch, header included.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// What follows the header: the records, perhaps compressed.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        &self.bytes[HEADER_BYTES..]
    }

    #[inline]
    pub fn verify_checksum(&self) -> Result<(), BatchError> {
        let (stored, computed) = (self.header.crc(), checksum(&[&self.bytes[CHECKSUMMED_FROM..]]));
        if stored == computed {
            Ok(())
        } else {
            Err(BatchError::ChecksumMismatch { stored, computed })
        }
    }

    /// The bytes of the records: the payload itself, or its decompressed form in `scratch`.
    #[inline]
    pub fn decompress<'s>(&self, scratch: &'s mut Scratch) -> Result<&'s [u8], BatchError>
    where
        'a: 's,
    {
        scratch::decompress(
            &mut scratch.decompressor,
            self.header,
            self.payload(),
            Strictness::Lenient,
        )
    }

    #[inline]
    pub fn records<'s>(&self, scratch: &'s mut Scratch) -> Result<RecordIter<'s>, BatchError>
    where
        'a: 's,
    {
        Ok(RecordIter::new(self.header, self.decompress(scratch)?))
    }
}

/// The whole batches in `bytes`. A last one that is cut short, as in a fetch, is no error.
#[inline]
pub fn batches(bytes: &[u8]) -> Batches<'_> {
    Batches { rest: bytes, failed: false }
}

/// See [`batches`]. It ends after the first error.
#[derive(Clone, Debug)]
pub struct Batches<'a> {
    rest: &'a [u8],
    failed: bool,
}

impl<'a> Batches<'a> {
    /// What has not been yielded: at the end, the cut or damaged batch and all after it.
    #[inline]
    pub fn remainder(&self) -> &'a [u8] {
        self.rest
    }
}

impl<'a> Iterator for Batches<'a> {
    type Item = Result<Batch<'a>, BatchError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        match Batch::parse(self.rest) {
            Ok(batch) => {
                self.rest = &self.rest[batch.bytes.len()..];
                Some(Ok(batch))
            }
            Err(error) if error == BatchError::Truncated || self.failed => None,
            Err(error) => {
                self.failed = true;
                Some(Err(error))
            }
        }
    }
}
