//! Reading a coordinator's log. The shard only finds the file ranges; reading and replaying them
//! happens on other threads.

use std::io;

use crate::coordination::{Replay, ReplayError};
use crate::shard::{PartitionError, PartitionKey, Shard};

/// How much of a log is in memory at once, for each partition that is loading.
const CHUNK_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error(transparent)]
    Replay(#[from] ReplayError),
    #[error("no whole batch can be read at offset {0}")]
    Stuck(i64),
}

pub async fn load<R: Replay>(shard: &Shard, key: PartitionKey) -> Result<R, LoadError> {
    let partition = shard.led_partition(key)?;
    // Nothing may be done on the strength of a record that the next leader might not have.
    shard.await_replication(&partition).await?;
    let (mut replay, mut offset) = (R::default(), 0);
    loop {
        let range = {
            let log = partition.log()?;
            offset = offset.max(log.start_offset());
            log.read(&mut shard.workspace(), offset, log.end_offset(), CHUNK_BYTES, true)
        };
        let Some(range) = range.map_err(PartitionError::from)? else { return Ok(replay) };
        let job = move || -> Result<(R, i64), LoadError> {
            match replay.apply_batches(offset, &range.to_vec()?)? {
                next_offset if next_offset > offset => Ok((replay, next_offset)),
                _ => Err(LoadError::Stuck(offset)),
            }
        };
        (replay, offset) = shard.blocking(job).await?;
    }
}
