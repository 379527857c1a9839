//! Transactions. Each partition of `__transaction_state` has a [`Coordinator`], a state machine
//! without I/O. The [`driver`] runs it, delivers its markers, and keeps a partition from taking a
//! write that no marker would ever follow.

mod coordinator;
pub mod driver;
mod limits;
mod record;
mod state;

pub use coordinator::{
    ClientConnection, Coordinator, EndTransaction, PendingMarkers, TransactionError,
};
pub use record::ENDS_EPOCH_VERSION;
pub use state::{Partitions, Phase, Producer, Transaction};
