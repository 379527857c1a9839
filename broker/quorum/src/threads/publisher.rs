//! Publishes each image to the data directories and the shards, and releases a reply only after the images before it.
//! This can block for a long time, so the control thread never waits for it.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashSet;
use ringlog_common::log_limited;
use ringlog_config::BrokerConfig;
use ringlog_controller::ControllerError;
use ringlog_datadir::{DataDirError, DataDirs, ExpectedPartitions};
use ringlog_metadata::{Image, ImageDelta, PartitionState, Topic};
use ringlog_protocol::NodeId;
use tracing::{error, warn};
use uuid::Uuid;

use super::event::Reply;
use crate::{FatalError, forced_recovery};

/// The node's outputs that go to the publisher. While a `_pin` lives, the journal keeps the records of deletions.
pub(super) enum Publication {
    Current { image: Arc<Image>, deleted: HashSet<Uuid>, _pin: Arc<()> },
    Serving(Arc<Image>),
    Image { image: Arc<Image>, changes: ImageDelta, _pin: Option<Arc<()>> },
    Reply(Reply, Result<Bytes, ControllerError>),
    Fatal(FatalError),
}

pub(super) struct Publisher {
    node_id: NodeId,
    dirs: Arc<DataDirs>,
    /// What the directories match.
    image: Arc<Image>,
}

impl Publisher {
    pub fn new(config: Arc<BrokerConfig>, dirs: Arc<DataDirs>) -> Self {
        Self { node_id: config.node_id, dirs, image: Arc::new(Image::empty(config)) }
    }

    /// Matches what is on disk with the first image that is current. Returns whether every replica that the cluster
    /// may count on was found.
    pub fn reconcile(
        &mut self,
        image: Arc<Image>,
        deleted: HashSet<Uuid>,
    ) -> Result<bool, DataDirError> {
        let held = |topic: &Topic| topic.partitions.iter().map(|found| self.holds(found)).collect();
        let topics = image.topics().map(|topic| (topic.identity(), held(topic))).collect();
        let (cluster_id, is_recovered) =
            (image.cluster_id(), forced_recovery::has_happened(&image));
        self.dirs.reconcile(&ExpectedPartitions { cluster_id, topics, deleted, is_recovered })?;
        let is_counted_on = |partition: &PartitionState| {
            partition.isr.contains(&self.node_id) || partition.eligible.contains(&self.node_id)
        };
        let all_there = image.partitions_on(self.node_id).all(|key| {
            self.dirs.root_of(key.topic_id, key.index).is_some()
                || !image.partition(key).is_some_and(is_counted_on)
        });
        self.image = image;
        Ok(all_there)
    }

    /// Catches up with what changed during registration, while no log is open yet.
    pub fn begin(&mut self, image: &Arc<Image>) {
        let before = std::mem::replace(&mut self.image, Arc::clone(image));
        let lost = before.partitions_on(self.node_id);
        let lost = lost.filter(|&key| !image.partition(key).is_some_and(|found| self.holds(found)));
        self.remove(lost.filter_map(|key| Some((&**before.topic_by_id(key.topic_id)?, key.index))));
        self.make_directories(image.topics());
    }

    pub fn publish(
        &mut self,
        image: Arc<Image>,
        changes: &ImageDelta,
        publish: impl FnOnce(Arc<Image>, &ImageDelta),
    ) {
        let before = std::mem::replace(&mut self.image, Arc::clone(&image));
        let touched = changes.created.iter().chain(&changes.changed);
        self.make_directories(touched.filter_map(|id| image.topic_by_id(*id)).filter(|topic| {
            before
                .topic_by_id(topic.id)
                .is_none_or(|old| old.partitions.len() < topic.partitions.len())
        }));
        publish(image, changes);
        let deleted = changes.deleted.iter().filter_map(|id| before.topic_by_id(*id));
        self.remove(deleted.flat_map(|topic| topic.indexes().map(|index| (&**topic, index))));
    }

    fn holds(&self, partition: &PartitionState) -> bool {
        partition.replicas.contains(&self.node_id)
    }

    /// This is done here so that no shard waits for it. A shard tries again if it fails.
    fn make_directories<'a>(&self, topics: impl Iterator<Item = &'a Arc<Topic>>) {
        let mut has_made_any = false;
        for topic in topics {
            let mut missing = (topic.indexes().zip(topic.partitions.iter()))
                .filter(|&(index, found)| {
                    self.holds(found) && self.dirs.root_of(topic.id, index).is_none()
                })
                .peekable();
            has_made_any |= missing.peek().is_some();
            let place = |(index, _)| self.dirs.place(topic.identity(), index).map(drop);
            if let Err(error) = missing.try_for_each(place) {
                log_limited!(error, "{error}");
            }
        }
        if has_made_any {
            self.sync_directories();
        }
    }

    /// The removals are synced, because the next snapshot forgets that their topics were deleted. If a disk hangs,
    /// that snapshot waits for it.
    fn remove<'a>(&self, partitions: impl Iterator<Item = (&'a Topic, i32)>) {
        let mut has_removed_any = false;
        for (topic, index) in partitions {
            has_removed_any = true;
            if let Err(error) = self.dirs.remove(topic.identity(), index) {
                warn!("cannot delete the directory of {}-{index}: {error}", topic.name);
            }
        }
        if has_removed_any {
            self.sync_directories();
        }
    }

    fn sync_directories(&self) {
        if let Err(error) = self.dirs.sync() {
            error!("cannot sync the data directories: {error}");
        }
    }
}
