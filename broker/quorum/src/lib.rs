//! The metadata quorum, which replicates the metadata log with Raft, as KRaft does. [`QuorumNode`] holds all the logic,
//! without I/O. [`Quorum`] runs it on threads that no shard can block. A single node is a quorum of one, and opens no
//! socket. See `docs/internals/quorum.md`.

mod consensus;
mod error;
mod forced_recovery;
mod log;
mod member;
mod message;
mod node;
mod requests;
mod secrets;
mod stored;
#[cfg(test)]
mod tests;
mod threads;

pub use consensus::TICK_MS;
pub use error::{FatalError, JoinError};
pub use member::MemberId;
pub use message::Envelope;
pub use node::{Output, QuorumNode, QuorumStatus, Setup};
pub use requests::{MemberDescription, QuorumDescription};
pub use secrets::KEY_FILE;
pub use stored::{Stored, Write};
pub use threads::{ControllerHandle, Quorum, QuorumStorage};
