//! Small tools that every part of the broker uses. Nothing here knows of Kafka.

pub mod bucket;
pub mod clock;
pub mod incident;
pub mod rationed;
pub mod semaphore;
pub mod text;
pub mod trap;
