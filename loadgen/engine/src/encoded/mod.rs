//! The pre-encoded driver. Its batches are encoded before the run and sent again and again, and its
//! consumers read only the headers of batches, so that a few threads can saturate a large broker.
//!
//! [`Batches`], [`Requests`] and [`Pipeline`] know nothing of a run, and serve the race too.

mod batches;
mod check;
mod clients;
mod fetcher;
mod pipeline;
pub(crate) mod plan;
mod producer;
mod requests;
mod routes;
mod settings;

pub use batches::{Batch, Batches};
pub(crate) use check::{findings, holds_all};
pub(crate) use clients::Clients;
pub use pipeline::{Pipeline, Script};
pub use requests::{Requests, SentBatch};
pub use routes::{Route, deal};
pub(crate) use settings::validate;
pub use settings::{DEFAULT_IN_FLIGHT, max_in_flight};
