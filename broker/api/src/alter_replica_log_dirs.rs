//! AlterReplicaLogDirs, versions 0 to 2.
//!
//! - The answer comes when the move has begun. DescribeLogDirs shows the copy as a future replica
//!   until it is done. A restart calls it off.
//! - A path that is not one of `log.dirs`, as an absolute path, gets `LOG_DIR_NOT_FOUND`.
//! - A partition that does not exist gets `REPLICA_NOT_AVAILABLE`.

use std::path::Path;

use ringlog_authorizer::{Operation, Resource};
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::alter_replica_log_dirs::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult, AlterReplicaLogDirsRequest,
    AlterReplicaLogDirsResponse,
};
use ringlog_shard::{PartitionError, ShardedRequest};

use super::{Context, target};

pub(super) async fn handle(
    context: Context,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    let admission = context.require(Operation::Alter, Resource::Cluster);
    let is_named = |name: &str, index| {
        let mut topics = request.dirs.iter().flat_map(|dir| &dir.topics);
        topics.any(|it| it.name == name && it.partitions.contains(&index))
    };
    context.shard.await_placement(is_named).await;
    let image = context.shard.image();
    let mut moves = ShardedRequest::with_capacity(request.dirs.len());
    let mut response = AlterReplicaLogDirsResponse::default();
    for dir in request.dirs {
        let root = context.shard.dirs().paths().position(|path| path == Path::new(&dir.path));
        for asked in dir.topics {
            let partitions = asked.partitions.iter().map(|&partition_index| {
                let mut route = || {
                    admission?;
                    let root = root.ok_or(ErrorCode::LOG_DIR_NOT_FOUND)?;
                    let (owner, key) = (image.topic(&asked.name).ok_or(PartitionError::Unknown))
                        .and_then(|topic| {
                            target::partition(&context, topic, partition_index, target::NO_EPOCH)
                        })
                        .map_err(code)?;
                    moves.push(owner, (key, root));
                    Ok(())
                };
                let error_code = route().err().unwrap_or(ErrorCode::NONE);
                AlterReplicaLogDirPartitionResult { partition_index, error_code }
            });
            let partitions = partitions.collect();
            response
                .results
                .push(AlterReplicaLogDirTopicResult { topic_name: asked.name, partitions });
        }
    }

    let begun = moves.invoke(&context.services.maintenance, |maintenance, moves, reply| {
        reply.send(
            moves.into_iter().map(|(key, root)| maintenance.move_partition(key, root)).collect(),
        );
    });
    let partitions = response.results.iter_mut().flat_map(|topic| &mut topic.partitions);
    let routed = partitions.filter(|partition| partition.error_code == ErrorCode::NONE);
    for (partition, begun) in routed.zip(begun.await) {
        partition.error_code = begun.map_or_else(code, |()| ErrorCode::NONE);
    }
    for result in &response.results {
        let topic = Resource::Topic(&result.topic_name);
        for AlterReplicaLogDirPartitionResult { partition_index, error_code } in &result.partitions
        {
            let what = format_args!("move partition {partition_index} of {topic} to another disk");
            context.audit(what, *error_code);
        }
    }
    response
}

fn code(error: PartitionError) -> ErrorCode {
    match error {
        PartitionError::Unknown => ErrorCode::REPLICA_NOT_AVAILABLE,
        other => other.code(),
    }
}
