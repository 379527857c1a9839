//! A load generator and latency meter for Kafka-compatible brokers.
