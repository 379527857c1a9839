//! A batch from its first record to its outcome. It takes records until it is first sent; from
//! then on its bytes are kept as they are, for retries.

use std::mem;
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;
use ringlog_protocol::Compression;
use ringlog_protocol::batch::{self, BatchBuilder, BatchHeader, ProducerStamp, Scratch};

use super::delivery::Outcome;
use crate::{Error, Header};

/// A record after its serializer.
#[derive(Clone, Copy)]
pub struct Payload<'a> {
    pub timestamp_ms: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
}

impl<'a> Payload<'a> {
    /// By how much this record would grow `builder`.
    #[inline]
    pub fn size_in(&self, builder: &BatchBuilder) -> usize {
        builder.record_size_bytes(self.timestamp_ms, self.key, self.value, self.wire_headers())
    }

    #[inline]
    pub fn push_to(&self, builder: &mut BatchBuilder) {
        builder.push(self.timestamp_ms, self.key, self.value, self.wire_headers());
    }

    #[inline]
    fn wire_headers(&self) -> impl Iterator<Item = batch::Header<'a>> + Clone + use<'a> {
        self.headers.iter().map(|header| batch::Header { key: header.name, value: header.value })
    }
}

pub enum Body {
    Open(BatchBuilder),
    Sealed(Bytes),
}

pub struct Batch {
    /// Rises with each batch of the producer.
    pub id: u64,
    pub body: Body,
    pub record_count: usize,
    /// Its share of `buffer.memory`.
    pub reserved_bytes: usize,
    /// Whether lingering could no longer add a record.
    pub is_full: bool,
    pub created_at: Instant,
    /// Kept only if someone wants reports.
    pub tokens: Vec<u64>,
    pub outcome: Rc<Outcome>,
    /// Whether the sealed bytes carry the sequence number that they should.
    pub is_stamped: bool,
    pub in_flight: bool,
    /// How many of its partition's batches had been sent before it first was.
    pub sent_before: u64,
    pub attempts: u32,
    /// The attempts that count against `retries`.
    pub failures: usize,
    pub last_failure: Option<Error>,
    pub sent_at: Option<Instant>,
}

impl Batch {
    pub fn new(id: u64, partition: i32, reserved_bytes: usize, now: Instant) -> Self {
        Self {
            id,
            body: Body::Open(BatchBuilder::with_capacity(reserved_bytes)),
            record_count: 0,
            reserved_bytes,
            is_full: false,
            created_at: now,
            tokens: Vec::new(),
            outcome: Outcome::new(partition),
            is_stamped: false,
            in_flight: false,
            sent_before: 0,
            attempts: 0,
            failures: 0,
            last_failure: None,
            sent_at: None,
        }
    }

    /// The size so far; while the batch is open, before compression.
    pub fn size_bytes(&self) -> usize {
        match &self.body {
            Body::Open(builder) => builder.size_bytes(),
            Body::Sealed(bytes) => bytes.len(),
        }
    }

    /// The bytes to send. `stamp` is called if the batch needs a sequence number.
    pub fn seal(
        &mut self,
        compression: Compression,
        scratch: &mut Scratch,
        stamp: impl FnOnce(usize) -> ProducerStamp,
    ) -> Bytes {
        let bytes = match mem::replace(&mut self.body, Body::Sealed(Bytes::new())) {
            Body::Sealed(bytes) if self.is_stamped => bytes,
            Body::Sealed(bytes) => {
                let mut bytes = Vec::from(bytes);
                let (header, payload) =
                    BatchHeader::split_mut(&mut bytes).expect("it has a header");
                header.restamp_producer(stamp(self.record_count), payload);
                bytes.into()
            }
            Body::Open(open) => open.finish(compression, stamp(self.record_count), scratch).into(),
        };
        self.body = Body::Sealed(bytes.clone());
        self.is_stamped = true;
        self.is_full = true;
        bytes
    }
}
