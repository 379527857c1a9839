//! Ringlog's benchmarks, alone and beside Apache Kafka.
