//! Ringlog's thread-per-core runtime: executors, sockets and timers on io_uring.
//!
//! This is the only crate that names glommio, so each of its traps is worked around once.
//! **Unstable**: apart from what `ringlog-client` re-exports, anything here may change.

mod executor;
mod file;
mod heap;
mod host;
mod inbox;
mod listener;
mod lock;
mod mesh;
mod reactor;
mod readiness;
mod ring;
mod socket;
mod stall;
mod stream;
pub mod sync;
mod task;
mod time;

pub use executor::{AbortOnPanic, Executor, block_on, unblock};
pub use file::sync_data;
pub use heap::release_free_memory;
pub use host::{StartError, allowed_cpus, preflight};
pub use listener::{BlockingListener, Listener};
pub use mesh::{Mesh, Outbox};
pub use reactor::Activity;
pub use socket::{Socket, Unbound};
pub use stall::Stall;
pub use stream::{HandshakeStep, Stream, TLS_CHUNK_BYTES};
pub use task::{activity, on_stall, spawn, turn_time, yield_now};
pub use time::{Elapsed, sleep, sleep_until, timeout, timeout_at};
