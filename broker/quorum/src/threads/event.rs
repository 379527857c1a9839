//! What the other threads send to the control thread.

use bytes::Bytes;
use ringlog_controller::{ControllerError, EncodedCommand};
use ringlog_datadir::DiskState;
use ringlog_metadata::IsrProposal;
use ringlog_protocol::NodeId;

use crate::QuorumStatus;
use crate::message::Envelope;

pub(super) type Reply = Box<dyn FnOnce(Result<Bytes, ControllerError>) + Send>;

pub(super) enum Event {
    Received(Box<Envelope>),
    ConnectionOpened(NodeId),
    ConnectionClosed(NodeId),
    /// This many more writes are durable.
    Persisted {
        count: usize,
        is_due_for_rewrite: bool,
    },
    /// Unless it is final, the write is being tried again.
    WriteFailed {
        error: String,
        is_final: bool,
    },
    Disk(DiskState),
    Open {
        all_there: bool,
    },
    Submit(EncodedCommand, Reply),
    AlterPartitions(Vec<IsrProposal>),
    Inspect(flume::Sender<QuorumStatus>),
    Shutdown,
}
