//! The harness: real `ringlog` processes, a blocking connection that speaks typed messages, and
//! shorthands for the requests that most tests need. What other suites need too is in the test kit.

mod admin;
mod broker;
mod cluster;
mod connection;
mod coordinators;
mod paused_thread;
mod program;
mod topics;

pub use admin::*;
pub use broker::*;
pub use cluster::*;
pub use connection::*;
pub use coordinators::*;
pub use paused_thread::*;
pub use program::*;
pub use ringlog_protocol::ErrorCode;
pub use ringlog_testkit::batches::*;
pub use ringlog_testkit::*;
pub use topics::*;

/// A wait that no test sits out: a fetch that is answered at all was answered early.
pub const FOR_EVER_MS: i32 = 3_600_000;

/// Settings under which retention and compaction come round at once.
pub const EAGER_MAINTENANCE: &[(&str, &str)] = &[
    ("log.initial.task.delay.ms", "0"),
    ("log.retention.check.interval.ms", "50"),
    ("log.cleaner.backoff.ms", "50"),
];

pub const AUTHORIZER: (&str, &str) =
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer");
