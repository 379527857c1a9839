//! A producer's transactions: their state, and the requests to their coordinator.

mod coordinator;
mod manager;
mod state;

pub use self::coordinator::Coordinator;
pub use self::manager::TransactionManager;
pub use self::state::Phase;
