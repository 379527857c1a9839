//! The data side of mirroring. Each partition that a shard leads has a [`MirrorPartition`] for every link that feeds it. A link's
//! [`LinkContext`] finds the source's leaders and deals its taps out to one fetcher for each. A tap is checked against the
//! source whenever it joins a fetcher, and goes back to the puller at any setback. Without links, nothing here runs.

mod append;
mod context;
mod endpoint;
mod exact;
mod fetcher;
mod fingerprint;
mod gaps;
mod lag;
mod merge;
mod open_transactions;
mod other_partitions;
mod outcomes;
mod partition;
mod positions;
mod seal;
mod session;
mod throttle;
mod tombstones;
mod validation;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ringlog_metadata::{Image, ImageDelta, Link, LinkMode};
use ringlog_runtime::{sleep, spawn};
use ringlog_shard::{PartitionKey, Shard};
use uuid::Uuid;

use self::context::LinkContext;
use self::partition::MirrorPartition;
use self::positions::MergePositions;

pub use self::lag::Progress;
pub use self::throttle::Throttles;

/// One shard's part in all links.
struct MirrorManager {
    mirrors: RefCell<HashMap<PartitionKey, Vec<Rc<MirrorPartition>>>>,
    contexts: RefCell<HashMap<Uuid, Rc<LinkContext>>>,
    throttles: Throttles,
    is_checkpointing: Cell<bool>,
}

/// Makes the shard copy into the mirrored partitions that it leads. A node's shards share `throttles`.
pub fn start(shard: &Rc<Shard>, throttles: Throttles) {
    let manager = shard.install(MirrorManager {
        mirrors: RefCell::default(),
        contexts: RefCell::default(),
        throttles,
        is_checkpointing: Cell::new(false),
    });
    let for_roles = manager.clone();
    shard
        .on_role(move |shard, partition| for_roles.reconcile(shard, &shard.image(), partition.key));
    shard.on_image(move |shard, changes| manager.apply(shard, changes));
}

/// How the mirrored partitions that this shard leads are getting on, in no particular order.
pub fn progress(shard: &Shard) -> Vec<Progress> {
    let manager = shard.service::<MirrorManager>();
    let mirrors = manager.mirrors.borrow();
    mirrors.values().flatten().map(|mirror| mirror.progress()).collect()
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
        keys.extend(self.mirrors.borrow().keys().filter(is_affected));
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

    /// Gives a partition the taps that the image asks for, and each of them its task.
    fn reconcile(self: &Rc<Self>, shard: &Rc<Shard>, image: &Image, key: PartitionKey) {
        let mut mirrors = self.mirrors.borrow_mut().remove(&key).unwrap_or_default();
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

        for origin in topic.origins.iter().filter(|origin| key.index < origin.partitions) {
            let Some(link) = image.links().get(origin.link_id) else { continue };
            let mirror = mirrors
                .iter()
                .find(|mirror| mirror.link_id == link.id)
                .cloned()
                .unwrap_or_else(|| {
                    let positions = (link.mode == LinkMode::Merge).then(|| {
                        let shared = mirrors.iter().find_map(|mirror| mirror.positions().cloned());
                        self.start_checkpointing(shard);
                        shared.unwrap_or_else(|| {
                            Rc::new(MergePositions::new(partition.clone(), topic))
                        })
                    });
                    mirrors.push(Rc::new(MirrorPartition::new(
                        link,
                        origin,
                        partition.clone(),
                        positions,
                    )));
                    mirrors[mirrors.len() - 1].clone()
                });
            mirror.state().delete_retention_ms = origin.delete_retention_ms();
            if link.state.seals() {
                seal::begin(shard, &mirror);
            } else if origin.halt.is_some() {
                mirror.halt();
            } else {
                self.context(shard, image, link).add_partition(&mirror);
            }
        }
        if !mirrors.is_empty() {
            self.mirrors.borrow_mut().insert(key, mirrors);
        }
    }

    /// A puller serves one version of its link, so that a change takes effect at once and everywhere.
    fn context(&self, shard: &Rc<Shard>, image: &Image, link: &Arc<Link>) -> Rc<LinkContext> {
        let contexts = &mut *self.contexts.borrow_mut();
        if let Some(context) = contexts.get(&link.id).filter(|context| context.link == *link) {
            return context.clone();
        }
        let throttle = self.throttles.of(link.id);
        throttle.update_share(image, link.id, shard.config().node_id);
        let context = LinkContext::start(shard.clone(), link.clone(), throttle);
        contexts.insert(link.id, context.clone()).inspect(|outdated| outdated.close());
        context
    }

    /// Makes sure that bookmarks are saved for as long as the shard has merged partitions.
    fn start_checkpointing(self: &Rc<Self>, shard: &Rc<Shard>) {
        if self.is_checkpointing.replace(true) {
            return;
        }
        let (manager, shard) = (self.clone(), shard.clone());
        spawn(async move {
            loop {
                sleep(positions::CHECKPOINT_INTERVAL).await;
                let partitions: Vec<_> = (manager.mirrors.borrow().values())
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
