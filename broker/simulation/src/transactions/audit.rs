//! The final check of the transactions: what a `read_committed` consumer would see, against what the producers were told.

use std::collections::BTreeMap;

use ringlog_protocol::batch::{self, Batch, Scratch};
use ringlog_storage::{Error, Log, Workspace};

use super::context::{Context, DATA, Intent};
use crate::driver::read_unchecked;

/// The transactions that a log says to be committed, and the first that is open, if one is.
fn read(log: &mut Log, workspace: &mut Workspace) -> Result<(Vec<usize>, Option<usize>), Error> {
    let offsets = log.start_offset()..log.end_offset();
    let stable_offset = log.last_stable_offset(offsets.end);
    let aborted = log.aborted_transactions(workspace, offsets.start..stable_offset)?;
    let is_aborted = |batch: &Batch| {
        let (id, offset) = (batch.header().producer_id(), batch.header().base_offset());
        aborted
            .iter()
            .any(|it| it.producer_id == id && (it.first_offset..it.last_offset).contains(&offset))
    };
    let bytes = read_unchecked(log, workspace, offsets)?;
    let batches = batch::batches(&bytes).map(Result::unwrap).map(|it| (it, it.header()));
    let records = batches.filter(|(_, it)| it.is_transactional() && !it.is_control());
    let (decided, open): (Vec<_>, Vec<_>) =
        records.map(|it| it.0).partition(|it| it.header().base_offset() < stable_offset);
    let committed = decided.iter().filter(|it| !is_aborted(it)).map(transaction_of).collect();
    Ok((committed, open.first().map(transaction_of)))
}

fn transaction_of(batch: &Batch) -> usize {
    let scratch = &mut Scratch::new();
    let record = batch.records(scratch).unwrap().next().unwrap().unwrap();
    usize::from_be_bytes(record.value.unwrap().try_into().unwrap())
}

/// Counts the acknowledged commits.
pub fn audit(context: &mut Context) -> Result<usize, String> {
    let mut visible = BTreeMap::<usize, Vec<i32>>::new();
    for index in DATA {
        let key = context.key(index);
        let leader = context.cluster.state(key).expect("the topic is kept").leader;
        let driver = context.cluster.working_driver(leader);
        let (committed, open) = (driver.and_then(|driver| driver.inspect(key, read)))
            .ok_or(format!("partition {index} cannot be read"))?;
        if let Some(open) = open {
            return Err(format!("transaction {open} hangs in partition {index}"));
        }
        committed.into_iter().for_each(|number| visible.entry(number).or_default().push(index));
    }
    let mut acknowledged = 0;
    for (number, (partitions, intent)) in context.shared.transactions.iter().enumerate() {
        let found = visible.remove(&number).unwrap_or_default();
        let is_whole =
            found.len() == partitions.len() && partitions.iter().all(|it| found.contains(it));
        let holds = match intent {
            Intent::Abandoned => found.is_empty(),
            Intent::CommitRequested => found.is_empty() || is_whole,
            Intent::CommitAcknowledged => is_whole,
        };
        if !holds {
            return Err(format!(
                "transaction {number}, {intent:?} in {partitions:?}, is in {found:?}"
            ));
        }
        acknowledged += usize::from(*intent == Intent::CommitAcknowledged);
    }
    Ok(acknowledged)
}
