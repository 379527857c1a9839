//! What a caller hands to the producer: a record made of borrowed parts, and the serializer that
//! turns a key or value into bytes.

use crate::Header;

/// What a failed [`Serialize`] returns.
pub type SerializeError = Box<dyn std::error::Error + Send + Sync>;

/// A type that can be a record's key or value.
///
/// Bytes and strings are sent as they are, and numbers big-endian, so that all of them read back
/// with Kafka's Java deserializers.
pub trait Serialize {
    /// Gives the bytes to send: either bytes that `self` holds, or bytes written to `scratch`, an
    /// empty buffer that the producer reuses.
    fn serialize<'a>(&'a self, scratch: &'a mut Vec<u8>) -> Result<&'a [u8], SerializeError>;
}

macro_rules! serialize_as_is {
    ($($type:ty),*) => {$(
        impl Serialize for $type {
            #[inline]
            fn serialize<'a>(&'a self, _: &'a mut Vec<u8>) -> Result<&'a [u8], SerializeError> {
                Ok(self.as_ref())
            }
        }
    )*};
}

macro_rules! serialize_big_endian {
    ($($type:ty),*) => {$(
        impl Serialize for $type {
            #[inline]
            fn serialize<'a>(&'a self, out: &'a mut Vec<u8>) -> Result<&'a [u8], SerializeError> {
                out.extend_from_slice(&self.to_be_bytes());
                Ok(out)
            }
        }
    )*};
}

serialize_as_is!([u8], Vec<u8>, str, String);
serialize_big_endian!(i16, i32, i64, u16, u32, u64, f32, f64);

impl<const N: usize> Serialize for [u8; N] {
    #[inline]
    fn serialize<'a>(&'a self, _: &'a mut Vec<u8>) -> Result<&'a [u8], SerializeError> {
        Ok(self)
    }
}

impl<T: Serialize + ?Sized> Serialize for &T {
    #[inline]
    fn serialize<'a>(&'a self, scratch: &'a mut Vec<u8>) -> Result<&'a [u8], SerializeError> {
        T::serialize(self, scratch)
    }
}

/// A record to send. It borrows its parts, which are copied straight into a batch.
#[derive(Debug)]
#[must_use]
pub struct ProducerRecord<'a, K: ?Sized = [u8], V: ?Sized = [u8]> {
    pub(super) key: Option<&'a K>,
    pub(super) value: Option<&'a V>,
    pub(super) envelope: Envelope<'a>,
}

/// The parts of a record that need no serializer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Envelope<'a> {
    pub topic: &'a str,
    pub partition: Option<i32>,
    pub timestamp_ms: Option<i64>,
    pub headers: &'a [Header<'a>],
    pub token: u64,
}

impl<'a> Envelope<'a> {
    #[inline]
    fn new(topic: &'a str) -> Self {
        Self { topic, partition: None, timestamp_ms: None, headers: &[], token: 0 }
    }
}

impl<'a> ProducerRecord<'a> {
    /// A record whose key and value may each be null, as when it is a copy of one that was read.
    pub fn from_bytes(topic: &'a str, key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Self {
        Self { key, value, envelope: Envelope::new(topic) }
    }
}

impl<'a, V: ?Sized> ProducerRecord<'a, [u8], V> {
    /// A record with a value and no key.
    pub fn new(topic: &'a str, value: &'a V) -> Self {
        Self { key: None, value: Some(value), envelope: Envelope::new(topic) }
    }
}

impl<'a, K: ?Sized> ProducerRecord<'a, K, [u8]> {
    /// A record with a null value, which deletes its key from a compacted topic.
    pub fn tombstone(topic: &'a str, key: &'a K) -> Self {
        Self { key: Some(key), value: None, envelope: Envelope::new(topic) }
    }
}

impl<'a, K: ?Sized, V: ?Sized> ProducerRecord<'a, K, V> {
    /// Sets the key. Records with equal keys go to the same partition.
    pub fn key<Key: ?Sized>(self, key: &'a Key) -> ProducerRecord<'a, Key, V> {
        ProducerRecord { key: Some(key), value: self.value, envelope: self.envelope }
    }

    /// Names the partition, instead of leaving it to the partitioner.
    pub fn partition(mut self, partition: i32) -> Self {
        self.envelope.partition = Some(partition);
        self
    }

    /// Sets the timestamp, in milliseconds since the Unix epoch. The default is the time of sending.
    pub fn timestamp_ms(mut self, timestamp_ms: i64) -> Self {
        self.envelope.timestamp_ms = Some(timestamp_ms);
        self
    }

    /// Sets the headers.
    pub fn headers(mut self, headers: &'a [Header<'a>]) -> Self {
        self.envelope.headers = headers;
        self
    }

    /// Sets the number that stands for this record in a [`BatchReport`](crate::BatchReport). It is
    /// not sent. The default is 0.
    pub fn token(mut self, token: u64) -> Self {
        self.envelope.token = token;
        self
    }
}

impl<K: ?Sized, V: ?Sized> Clone for ProducerRecord<'_, K, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K: ?Sized, V: ?Sized> Copy for ProducerRecord<'_, K, V> {}
