//! A thread-per-core message broker that speaks Apache Kafka's protocol.
