//! An asynchronous producer, consumer and admin client for Kafka-compatible brokers.
