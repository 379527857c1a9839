//! Fetching from one broker, as the consumer, a follower and a mirror all do it.

mod fetch_loop;
mod session;

pub use fetch_loop::{FetchHandler, NextStep, run_fetch_loop};
pub use session::{FetchKey, FetchSession};
