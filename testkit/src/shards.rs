//! The number of shards that a test's brokers have, unless the test depends on it.

use std::env;

/// `RINGLOG_SHARDS`, or else two, so that requests cross between shards on any machine.
pub fn shards() -> usize {
    let Some(text) = env::var_os("RINGLOG_SHARDS") else { return 2 };
    let count = text.to_str().and_then(|text| text.parse().ok());
    count.unwrap_or_else(|| panic!("RINGLOG_SHARDS is {text:?}, but must be a whole number"))
}
