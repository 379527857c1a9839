//! Shows the checker everything that a client could see of a partition, after each of its steps.

use std::ops::Range;

use ringlog_metadata::PartitionKey;
use ringlog_partition::{Acks, AppendResult, Effects};
use ringlog_protocol::{Offset, batch};
use ringlog_storage::{Error, Log, Workspace};

use super::{Driver, Partition, Ticket};
use crate::checker::{ReplicaId, StateChecker};
use crate::environment::Environment;
use crate::records::Records;

impl Driver {
    /// Lets `look` read an open log. `None` if there is none, or the read fails.
    pub fn inspect<T>(
        &self,
        key: PartitionKey,
        look: impl FnOnce(&Log, &mut Workspace) -> Result<T, Error>,
    ) -> Option<T> {
        look(self.machine(key)?.log().ok()?, &mut self.workspace.borrow_mut()).ok()
    }

    pub(super) fn audit(
        &mut self,
        key: PartitionKey,
        env: &mut Environment,
        effects: &mut Effects<Ticket>,
    ) -> ReplicaId {
        let partition = self.partitions.get_mut(&key).expect("it has just made a step");
        let leader_epoch = partition.machine.replica().leader_epoch();
        let replica_id = ReplicaId { node: self.config.node_id, key, leader_epoch };
        if let Err(error) = partition.audit(replica_id, self.workspace.get_mut(), &mut env.checker)
        {
            assert!(error.damaged_file().is_some(), "a log cannot be read: {error}");
            partition.machine.check_for_damage(&error.into(), effects);
        }
        replica_id
    }
}

impl Partition {
    fn audit(
        &mut self,
        replica_id: ReplicaId,
        workspace: &mut Workspace,
        checker: &mut StateChecker,
    ) -> Result<(), Error> {
        let (replica, Ok(log)) = (self.machine.replica(), self.machine.log()) else {
            return Ok(());
        };
        if replica.is_leader() && self.audited_epoch != replica_id.leader_epoch {
            let all = log.start_offset()..log.end_offset();
            checker.on_leader(replica_id, &records(log, workspace, all)?);
            self.audited_epoch = replica_id.leader_epoch;
        }
        let unaudited = self.audited_offset.max(log.start_offset())..replica.high_watermark();
        if !unaudited.is_empty() {
            checker.on_commit(replica_id, &records(log, workspace, unaudited)?);
        }
        self.audited_offset = replica.high_watermark();
        if let Ok(offset) = replica.latest_offset() {
            checker.on_end_offset(replica_id, offset);
        }
        Ok(())
    }
}

pub(super) fn answer(
    replica_id: ReplicaId,
    Ticket { number, fingerprint, acks }: Ticket,
    result: AppendResult,
    env: &mut Environment,
) {
    let (node, result) = (replica_id.node, result.map(|it| it.base_offset).map_err(|it| it.code()));
    env.trace_line(format_args!("node {node} answers write {number} with {result:?}"));
    if let (Ok(offset), Acks::All { .. }) = (result, acks) {
        env.checker.on_acknowledgement(replica_id, offset, fingerprint);
    }
    env.answers.insert(number, result.map(drop));
}

fn records(log: &Log, workspace: &mut Workspace, offsets: Range<Offset>) -> Result<Records, Error> {
    let bytes = read_unchecked(log, workspace, offsets.clone())?;
    Ok(Records::new(offsets, log.holes(), batch::batches(&bytes).map_while(Result::ok)))
}

/// The batches that have `offsets`, and perhaps some more.
pub fn read_unchecked(
    log: &Log,
    workspace: &mut Workspace,
    mut offsets: Range<Offset>,
) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    while !offsets.is_empty()
        && let Some(range) = log.read(workspace, offsets.start, Offset::MAX, 1 << 20, true)?
    {
        let failed = |source| Error::Io { action: "read", path: log.dir().into(), source };
        bytes.extend(range.to_vec().map_err(failed)?);
        offsets.start = log.offset_after(workspace, offsets.start, range.length)?;
    }
    Ok(bytes)
}
