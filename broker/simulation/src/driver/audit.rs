//! Shows the checker everything that a client could see of a partition, after each of its steps.

use std::ops::Range;

use ringlog_metadata::PartitionKey;
use ringlog_partition::{Acks, AppendResult, Effects};
use ringlog_protocol::{Offset, batch};
use ringlog_storage::{Error, Found, Log, Workspace};

use super::{Driver, Partition, Ticket};
use crate::checker::{ReplicaId, StateChecker};
use crate::environment::Environment;
use crate::records::Records;

impl Driver {
    /// Lets `look` use an open log. `None` if there is none, or that fails.
    pub fn inspect<T>(
        &mut self,
        key: PartitionKey,
        look: impl FnOnce(&mut Log, &mut Workspace) -> Result<T, Error>,
    ) -> Option<T> {
        look(self.partitions.get_mut(&key)?.machine.log_mut().ok()?, &mut self.workspace).ok()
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
        if let Err(error) = partition.audit(replica_id, &mut self.workspace, &mut env.checker) {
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
        let replica = self.machine.replica();
        let (is_leader, high_watermark) = (replica.is_leader(), replica.high_watermark());
        let latest_offset = replica.latest_offset();
        let Ok(log) = self.machine.log_mut() else { return Ok(()) };
        if is_leader && self.audited_epoch != replica_id.leader_epoch {
            let all = log.start_offset()..log.end_offset();
            checker.on_leader(replica_id, &records(log, workspace, all)?);
            self.audited_epoch = replica_id.leader_epoch;
        }
        let unaudited = self.audited_offset.max(log.start_offset())..high_watermark;
        if !unaudited.is_empty() {
            checker.on_commit(replica_id, &records(log, workspace, unaudited)?);
        }
        self.audited_offset = high_watermark;
        if let Ok(offset) = latest_offset {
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

fn records(
    log: &mut Log,
    workspace: &mut Workspace,
    offsets: Range<Offset>,
) -> Result<Records, Error> {
    let bytes = read_unchecked(log, workspace, offsets.clone())?;
    Ok(Records::new(offsets, log.holes(), batch::batches(&bytes).map_while(Result::ok)))
}

/// The batches that have `offsets`, and perhaps one more. They are read one by one, so that no tail has to be written.
pub fn read_unchecked(
    log: &mut Log,
    workspace: &mut Workspace,
    mut offsets: Range<Offset>,
) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    while !offsets.is_empty()
        && let Some(found) =
            log.fetch(workspace, offsets.start..Offset::MAX, (0, usize::MAX), true)?
    {
        let failed = |source| Error::Io { action: "read", path: log.dir().into(), source };
        let batch = match found {
            Found::Recent(batch) => batch,
            Found::InFile(range) => range.to_vec().map_err(failed)?,
        };
        offsets.start = log.offset_after(workspace, offsets.start, batch.len())?;
        bytes.extend(batch);
    }
    Ok(bytes)
}
