//! What Ringlog can read and some mainstream client cannot. One such batch in a log would stop that client's consumers
//! at its offset for good, so producers may not send these.

/// Why a batch that is sound is not portable. Each variant names clients that were seen to fail on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Oddity {
    /// librdkafka.
    #[error("its gzip data goes on after the first member")]
    GzipMembers,
    /// franz-go and sarama.
    #[error("its gzip header has a name or a comment of more than 511 bytes")]
    GzipText,
    /// All but Java, on a second header. Older releases of kafka-python also compare the version.
    #[error("its snappy stream has a second header, or is not of version 1")]
    SnappyHeader,
    /// Java.
    #[error("it has an empty LZ4 block before its last")]
    Lz4EmptyBlock,
    /// Each client fails on some of these.
    #[error("an LZ4 block does not end as the format demands")]
    Lz4Ending,
    /// Java and kafka-python.
    #[error("its zstd window is larger than 128 MiB")]
    ZstdWindow,
    /// sarama on a padded length, and franz-go too on such a timestamp.
    #[error("a record's length or timestamp is padded, or has more than 64 bits")]
    Varint,
    /// kafka-python.
    #[error("the highest bit of a record's attributes is set")]
    RecordAttributes,
    /// kafka-python and confluent-kafka.
    #[error("the name of a record's header is not UTF-8")]
    HeaderName,
}
