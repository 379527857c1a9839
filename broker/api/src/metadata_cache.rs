//! Topics' partitions as Metadata encodes them, kept until the cluster's metadata changes. They depend on the request's
//! version and on the listener, but not on who asks: rights are checked for each request.

use std::sync::Arc;

use foldhash::HashMap;
use ringlog_config::Listener;
use ringlog_protocol::messages::metadata::EncodedPartitions;
use uuid::Uuid;

/// Room for 100,000 partitions of three replicas. What does not fit is encoded for each request.
const MAX_BYTES: usize = 5 << 20;
/// What a topic takes besides its partitions, in the table and on the heap.
const ENTRY_BYTES: usize = 200;

/// One shard's cache.
#[derive(Default)]
pub struct MetadataCache {
    image_version: i64,
    size_bytes: usize,
    /// By listener, and then by the request's version and the topic.
    listeners: Vec<(Arc<Listener>, Topics)>,
}

type Topics = HashMap<(i16, Uuid), EncodedPartitions>;

impl MetadataCache {
    pub(super) fn get(
        &mut self,
        image_version: i64,
        listener: &Arc<Listener>,
        version: i16,
        topic_id: Uuid,
        encode: impl FnOnce() -> EncodedPartitions,
    ) -> EncodedPartitions {
        if self.image_version != image_version {
            *self = Self { image_version, ..Self::default() };
        }
        let position = self.listeners.iter().position(|(known, _)| known.name == listener.name);
        let position = position.unwrap_or_else(|| {
            self.listeners.push((listener.clone(), Topics::default()));
            self.listeners.len() - 1
        });
        let topics = &mut self.listeners[position].1;
        if let Some(known) = topics.get(&(version, topic_id)) {
            return known.clone();
        }
        let partitions = encode();
        let size_bytes = self.size_bytes + ENTRY_BYTES + partitions.size_bytes();
        if size_bytes <= MAX_BYTES {
            self.size_bytes = size_bytes;
            topics.insert((version, topic_id), partitions.clone());
        }
        partitions
    }
}

#[cfg(test)]
mod tests {
    use ringlog_config::Config;
    use ringlog_protocol::messages::metadata::MetadataResponse;

    use super::*;

    #[test]
    fn a_topic_is_encoded_once_for_each_image_listener_and_version_while_there_is_room() {
        let config = Config::from_settings([
            ("listeners", "A://127.0.0.1:0,B://127.0.0.1:0"),
            ("listener.security.protocol.map", "A:PLAINTEXT,B:PLAINTEXT"),
            ("inter.broker.listener.name", "A"),
        ]);
        let listeners: Vec<_> =
            config.unwrap().broker.listeners.iter().cloned().map(Arc::new).collect();
        let mut cache = MetadataCache::default();
        let mut encodings = |image_version, listener: usize, version, topic, partitions| {
            let mut count = 0;
            for _ in 0..2 {
                cache.get(
                    image_version,
                    &listeners[listener],
                    version,
                    Uuid::from_u128(topic),
                    || {
                        count += 1;
                        EncodedPartitions::new::<MetadataResponse, _>(
                            version,
                            0..partitions,
                            |_, _| {},
                        )
                    },
                );
            }
            count
        };
        for expected in [1, 0] {
            assert_eq!(encodings(1, 0, 12, 1, 10), expected);
            assert_eq!(encodings(1, 1, 12, 1, 10), expected);
            assert_eq!(encodings(1, 0, 8, 1, 10), expected);
            assert_eq!(encodings(1, 0, 12, 2, 200_000), expected);
        }
        assert_eq!(encodings(1, 0, 12, 3, 200_000), 2);
        assert_eq!(encodings(2, 0, 12, 3, 200_000), 1);
        assert_eq!(encodings(2, 0, 12, 1, 10), 1);
    }
}
