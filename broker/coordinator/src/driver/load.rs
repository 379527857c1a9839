//! Reading a coordinator's log. The shard only finds the file ranges; reading and replaying them
//! happens on other threads.

use ringlog_metadata::PartitionState;
use ringlog_protocol::Offset;
use ringlog_shard::{PartitionError, PartitionKey, Shard};

use crate::{Replay, ReplayError};

/// How much of a log is in memory at once, for each partition that is loading.
const CHUNK_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error(transparent)]
    Replay(#[from] ReplayError),
    #[error("no whole batch can be read at offset {0}")]
    Stuck(Offset),
    #[error("it has lost records, and does without them only after `ringlog cluster acknowledge`")]
    Incomplete,
}

pub async fn load<R: Replay>(shard: &Shard, key: PartitionKey) -> Result<R, LoadError> {
    let partition = shard.led_partition(key)?;
    // An offset that has silently gone would send its consumers back to the start, or on to the end.
    let is_incomplete =
        |state: &PartitionState| state.lost_offsets().any(|lost| lost.end <= state.min_end_offset);
    if shard.image().partition(key).is_some_and(is_incomplete) {
        return Err(LoadError::Incomplete);
    }
    // Nothing may be done on the strength of a record that the next leader might not have.
    shard.await_replication(&partition).await?;
    let (mut replay, mut offset) = (R::default(), Offset(0));
    loop {
        offset = offset.max(partition.log()?.start_offset());
        if offset >= partition.log()?.end_offset() {
            return Ok(replay);
        }
        let apply = move |batches: Vec<u8>| match replay.apply_batches(offset, &batches)? {
            next_offset if next_offset > offset => Ok((replay, next_offset)),
            _ => Err(LoadError::Stuck(offset)),
        };
        let applied = shard
            .read_verified_below(&partition, (offset, Offset::MAX), CHUNK_BYTES, apply)
            .await?;
        (replay, offset) = applied.ok_or(LoadError::Stuck(offset))??;
    }
}
