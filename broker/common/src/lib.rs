//! Small tools that every part of the broker uses. Nothing here knows of Kafka.

pub mod clock;
pub mod error_counters;
pub mod log_limit;
pub mod safeguard;
pub mod semaphore;
pub mod text;
pub mod token_bucket;
