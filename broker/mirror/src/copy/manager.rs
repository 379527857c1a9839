//! Starts and stops the copying on one shard, as the metadata and the shard's leaderships change.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ringlog_metadata::{Image, ImageDelta, Link, LinkMode};
use ringlog_runtime::{sleep, spawn};
use ringlog_shard::{PartitionKey, Shard};
use uuid::Uuid;

use super::context::LinkContext;
use super::partition::MirrorPartition;
use super::positions::{self, MergePositions};
use super::registry::MirrorRegistry;
use super::throttle::LinkThrottles;
use super::{fetcher_manager, seal};

struct MirrorManager {
    registry: Rc<MirrorRegistry>,
    contexts: RefCell<HashMap<Uuid, Rc<LinkContext>>>,
    last_generation: Cell<u64>,
    throttles: LinkThrottles,
    is_checkpointing: Cell<bool>,
}

/// Makes the shard copy into the mirror partitions that it leads. A node's shards share
/// `throttles`.
pub(crate) fn start(registry: &Rc<MirrorRegistry>, throttles: LinkThrottles) {
    let shard = &registry.shard;
    let manager = Rc::new(MirrorManager {
        registry: registry.clone(),
        contexts: RefCell::default(),
        last_generation: Cell::new(0),
        throttles,
        is_checkpointing: Cell::new(false),
    });
    let for_roles = manager.clone();
    shard
        .on_role(move |shard, partition| for_roles.reconcile(shard, &shard.image(), partition.key));
    shard.on_image(move |shard, changes| manager.apply(shard, changes));
}

impl MirrorManager {
    fn apply(self: &Rc<Self>, shard: &Rc<Shard>, changes: &ImageDelta) {
        let image = shard.image();
        if image.links().iter().len() == 0 && !changes.links {
            return;
        }
        let changed: HashSet<_> = changes.created.iter().chain(&changes.changed).collect();
        let topics = changed.iter().filter_map(|&&id| image.topic_by_id(id));
        let mirrored = topics.filter(|topic| topic.is_read_only());
        let mut keys: HashSet<_> = mirrored.flat_map(|topic| topic.keys()).collect();
        let is_affected = |key: &&PartitionKey| changes.links || changed.contains(&key.topic_id);
        keys.extend(self.registry.mirrors.borrow().keys().filter(is_affected));
        keys.into_iter().for_each(|key| self.reconcile(shard, &image, key));

        self.contexts.borrow_mut().retain(|&link_id, context| {
            let is_current = image.links().get(link_id) == Some(&context.link);
            if is_current {
                context.throttle.update_share(&image, link_id, shard.config().node_id);
            } else {
                context.close();
            }
            is_current
        });
    }

    /// Creates and closes a partition's mirrors to match the image, and has each one copy, halt or
    /// seal.
    fn reconcile(self: &Rc<Self>, shard: &Rc<Shard>, image: &Image, key: PartitionKey) {
        let mut mirrors = self.registry.mirrors.borrow_mut().remove(&key).unwrap_or_default();
        let topic = image.topic_by_id(key.topic_id).filter(|topic| topic.is_read_only());
        let Some((topic, partition)) = topic.zip(topic.and_then(|_| shard.led_partition(key).ok()))
        else {
            return mirrors.iter().for_each(|mirror| mirror.close());
        };
        mirrors.retain(|mirror| {
            let is_wanted = mirror.leads(&partition) && topic.origin(mirror.link_id).is_some();
            if !is_wanted {
                mirror.close();
            }
            is_wanted
        });

        for origin in topic.source_topics.iter().filter(|origin| key.index < origin.partitions) {
            let Some(link) = image.links().get(origin.link_id) else { continue };
            let known = mirrors.iter().position(|mirror| mirror.link_id == link.id);
            let index = known.unwrap_or_else(|| {
                let positions = (link.mode == LinkMode::Merge).then(|| {
                    let shared = mirrors.iter().find_map(|mirror| mirror.positions().cloned());
                    self.start_checkpointing(shard);
                    shared.unwrap_or_else(|| Rc::new(MergePositions::new(partition.clone(), topic)))
                });
                let mirror = MirrorPartition::new(link, origin, partition.clone(), positions);
                mirrors.push(Rc::new(mirror));
                mirrors.len() - 1
            });
            let mirror = &mirrors[index];
            mirror.state().delete_retention_ms = origin.delete_retention_ms();
            if link.state.seals() {
                seal::begin(shard, mirror);
            } else if origin.halt.is_some() {
                mirror.halt();
            } else {
                self.context(shard, image, link).add_partition(mirror);
            }
        }
        if !mirrors.is_empty() {
            self.registry.mirrors.borrow_mut().insert(key, mirrors);
        }
    }

    /// The context for this version of the link. It replaces that of an earlier version.
    fn context(&self, shard: &Rc<Shard>, image: &Image, link: &Arc<Link>) -> Rc<LinkContext> {
        let contexts = &mut *self.contexts.borrow_mut();
        if let Some(context) = contexts.get(&link.id).filter(|context| context.link == *link) {
            return context.clone();
        }
        let throttle = self.throttles.of(link.id);
        throttle.update_share(image, link.id, shard.config().node_id);
        self.last_generation.update(|generation| generation + 1);
        let generation = self.last_generation.get();
        let context = LinkContext::new(self.registry.clone(), link.clone(), throttle, generation);
        spawn(fetcher_manager::run(context.clone()));
        contexts.insert(link.id, context.clone()).inspect(|outdated| outdated.close());
        context
    }

    /// Saves checkpoints periodically, for as long as the shard has merged partitions.
    fn start_checkpointing(self: &Rc<Self>, shard: &Rc<Shard>) {
        if self.is_checkpointing.replace(true) {
            return;
        }
        let (manager, shard) = (self.clone(), shard.clone());
        spawn(async move {
            loop {
                sleep(positions::CHECKPOINT_INTERVAL).await;
                let partitions: Vec<_> = (manager.registry.mirrors.borrow().values())
                    .filter_map(|mirrors| mirrors.first()?.positions().cloned())
                    .collect();
                if partitions.is_empty() || shard.is_stopping() {
                    return manager.is_checkpointing.set(false);
                }
                positions::save_checkpoints(&shard, &partitions).await;
            }
        });
    }
}
