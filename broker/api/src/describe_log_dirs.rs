//! DescribeLogDirs, versions 0 to 5.
//!
//! - Every data directory is listed, with the sizes of those of its partitions that were asked for; null asks for all.
//! - A partition that is being moved is listed in its destination too, as a future replica.
//! - Partitions that do not exist, or are out of service, are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use nix::sys::statvfs::statvfs;
use ringlog_authorizer::{Operation, Resource};
use ringlog_metadata::{Image, Topic};
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::describe_log_dirs::{
    DescribeLogDirsPartition, DescribeLogDirsRequest, DescribeLogDirsResponse,
    DescribeLogDirsResult, DescribeLogDirsTopic,
};
use ringlog_shard::{PartitionKey, ShardedRequest};

use super::Context;

pub(super) async fn handle(
    context: Context,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    if let Err(denied) = context.require(Operation::Describe, Resource::Cluster) {
        return DescribeLogDirsResponse { error_code: denied.code(), ..Default::default() };
    }
    let is_named = |name: &str, _| {
        request.topics.as_ref().is_none_or(|topics| topics.iter().any(|it| it.topic == name))
    };
    context.shard.await_placement(is_named).await;
    let (shard, image) = (&context.shard, context.shard.image());
    let wanted = wanted(&image, &request);
    let mut keys = ShardedRequest::with_capacity(wanted.len());
    for &(topic, index) in &wanted {
        keys.push(shard.owner(topic, index), PartitionKey { topic_id: topic.id, index });
    }
    let sizes = keys.invoke(&context.services.maintenance, |maintenance, keys, reply| {
        let size = |key| {
            let partition = maintenance.shard().partition(key).ok()?;
            let future = maintenance.future_replica(&partition);
            Some((partition.log().ok()?.size_bytes(), future))
        };
        reply.send(keys.into_iter().map(size).collect());
    });
    let sizes: Vec<_> = wanted
        .iter()
        .zip(sizes.await)
        .filter_map(|(&(topic, index), size)| Some((topic.id, topic.name.clone(), index, size?)))
        .collect();

    // The file system can keep a thread waiting.
    let dirs = shard.dirs().clone();
    let results = shard.blocking(move || {
        let mut contents: Vec<BTreeMap<_, Vec<_>>> =
            dirs.paths().map(|_| BTreeMap::new()).collect();
        for (topic_id, name, partition_index, (size, future)) in sizes {
            if let Some(root) = dirs.root_of(topic_id, partition_index) {
                if let Some(future) = future.filter(|future| future.root != root) {
                    let copy = DescribeLogDirsPartition {
                        partition_index,
                        partition_size: future.size_bytes.cast_signed(),
                        offset_lag: future.offset_lag,
                        is_future_key: true,
                    };
                    contents[future.root].entry(name.clone()).or_default().push(copy);
                }
                let partition = DescribeLogDirsPartition {
                    partition_index,
                    partition_size: size.cast_signed(),
                    ..Default::default()
                };
                contents[root].entry(name).or_default().push(partition);
            }
        }
        let results = dirs.paths().zip(contents).map(|(path, topics)| {
            let topics = topics.into_iter().map(|(name, partitions)| DescribeLogDirsTopic {
                name: name.to_string(),
                partitions,
            });
            describe(path, topics.collect())
        });
        results.collect()
    });
    DescribeLogDirsResponse { results: results.await, ..Default::default() }
}

/// The partitions that were asked for and exist, each once.
fn wanted<'a>(image: &'a Image, request: &DescribeLogDirsRequest) -> Vec<(&'a Topic, i32)> {
    let Some(asked) = &request.topics else {
        return image
            .topics()
            .flat_map(|topic| topic.indexes().map(move |index| (&**topic, index)))
            .collect();
    };
    let (mut seen, mut wanted) = (BTreeSet::new(), Vec::new());
    for (topic, indexes) in
        asked.iter().filter_map(|asked| Some((image.topic(&asked.topic)?, &asked.partitions)))
    {
        let fresh = indexes
            .iter()
            .filter(|&&index| topic.partition(index).is_some() && seen.insert((topic.id, index)));
        wanted.extend(fresh.map(|&index| (&**topic, index)));
    }
    wanted
}

fn describe(path: &Path, topics: Vec<DescribeLogDirsTopic>) -> DescribeLogDirsResult {
    let result = DescribeLogDirsResult {
        log_dir: path.to_string_lossy().into_owned(),
        topics,
        ..Default::default()
    };
    let Ok(space) = statvfs(path) else {
        return DescribeLogDirsResult { error_code: ErrorCode::KAFKA_STORAGE_ERROR, ..result };
    };
    let bytes = |blocks: u64| {
        i64::try_from(blocks.saturating_mul(space.fragment_size())).unwrap_or(i64::MAX)
    };
    DescribeLogDirsResult {
        total_bytes: bytes(space.blocks()),
        usable_bytes: bytes(space.blocks_available()),
        ..result
    }
}
