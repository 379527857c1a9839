//! Reading a coordinator's log. The shard only finds the file ranges; reading and replaying them
//! happens on other threads.

use std::io;

use crate::group::coordinator::{Replay, ReplayError};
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

pub async fn load(shard: &Shard, key: PartitionKey) -> Result<Replay, LoadError> {
    let partition = shard.partition(key)?;
    let mut replay = Replay::default();
    loop {
        let (offset, range) = {
            let log = partition.log()?;
            let offset = replay.next_offset().max(log.start_offset());
            let range =
                log.read(&mut shard.workspace(), offset, log.end_offset(), CHUNK_BYTES, true);
            (offset, range.map_err(PartitionError::from)?)
        };
        let Some(range) = range else { return Ok(replay) };
        let job = move || -> Result<Replay, LoadError> {
            replay.apply_batches(&range.to_vec()?)?;
            Ok(replay)
        };
        replay = shard.blocking(job).await?;
        if replay.next_offset() <= offset {
            return Err(LoadError::Stuck(offset));
        }
    }
}
