//! The data side of mirroring. Each partition that a shard leads has a [`Tap`] for every link that feeds it. A link's
//! [`Puller`] finds the source's leaders and deals its taps out to one fetcher for each. A tap is checked against the
//! source whenever it joins a fetcher, and goes back to the puller at any setback. Without links, nothing here runs.

mod exact;
mod fetcher;
mod gaps;
mod gauge;
mod intake;
mod join;
mod ledger;
mod merge;
mod orphans;
mod outcomes;
mod probe;
mod puller;
mod seal;
mod session;
mod siblings;
mod tap;
mod throttle;
mod tombstones;
mod witness;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ringlog_metadata::{Image, ImageDelta, Link, LinkMode};
use ringlog_runtime::{sleep, spawn};
use ringlog_shard::{PartitionKey, Shard};
use uuid::Uuid;

use self::ledger::Ledger;
use self::puller::Puller;
use self::tap::Tap;

pub use self::gauge::Progress;
pub use self::throttle::Throttles;

/// One shard's part in all links.
struct Copier {
    taps: RefCell<HashMap<PartitionKey, Vec<Rc<Tap>>>>,
    pullers: RefCell<HashMap<Uuid, Rc<Puller>>>,
    throttles: Throttles,
    keeps_bookmarks: Cell<bool>,
}

/// Makes the shard copy into the mirrored partitions that it leads. A node's shards share `throttles`.
pub fn start(shard: &Rc<Shard>, throttles: Throttles) {
    let copier = shard.install(Copier {
        taps: RefCell::default(),
        pullers: RefCell::default(),
        throttles,
        keeps_bookmarks: Cell::new(false),
    });
    let for_roles = copier.clone();
    shard.on_role(move |shard, partition| for_roles.review(shard, &shard.image(), partition.key));
    shard.on_image(move |shard, changes| copier.follow(shard, changes));
}

/// How the mirrored partitions that this shard leads are getting on, in no particular order.
pub fn progress(shard: &Shard) -> Vec<Progress> {
    let copier = shard.service::<Copier>();
    let taps = copier.taps.borrow();
    taps.values().flatten().map(|tap| tap.progress()).collect()
}

impl Copier {
    fn follow(self: &Rc<Self>, shard: &Rc<Shard>, changes: &ImageDelta) {
        let image = shard.image();
        if image.links().iter().len() == 0 && !changes.links {
            return;
        }
        let changed: HashSet<_> = changes.created.iter().chain(&changes.changed).collect();
        let topics = changed.iter().filter_map(|&&id| image.topic_by_id(id));
        let mirrored = topics.filter(|topic| topic.is_read_only());
        let mut keys: HashSet<_> = mirrored.flat_map(|topic| topic.keys()).collect();
        let is_affected = |key: &&PartitionKey| changes.links || changed.contains(&key.topic_id);
        keys.extend(self.taps.borrow().keys().filter(is_affected));
        keys.into_iter().for_each(|key| self.review(shard, &image, key));

        self.pullers.borrow_mut().retain(|&link_id, puller| {
            let is_current = image.links().get(link_id) == Some(&puller.link);
            if is_current {
                puller.throttle.share_out(&image, link_id, shard.config().node_id);
            } else {
                puller.retire();
            }
            is_current
        });
    }

    /// Gives a partition the taps that the image asks for, and each of them its task.
    fn review(self: &Rc<Self>, shard: &Rc<Shard>, image: &Image, key: PartitionKey) {
        let mut taps = self.taps.borrow_mut().remove(&key).unwrap_or_default();
        let topic = image.topic_by_id(key.topic_id).filter(|topic| topic.is_read_only());
        let Some((topic, partition)) = topic.zip(topic.and_then(|_| shard.led_partition(key).ok()))
        else {
            return taps.iter().for_each(|tap| tap.retire());
        };
        taps.retain(|tap| {
            let is_wanted = tap.leads(&partition) && topic.origin(tap.link_id).is_some();
            if !is_wanted {
                tap.retire();
            }
            is_wanted
        });

        for origin in topic.origins.iter().filter(|origin| key.index < origin.partitions) {
            let Some(link) = image.links().get(origin.link_id) else { continue };
            let tap =
                taps.iter().find(|tap| tap.link_id == link.id).cloned().unwrap_or_else(|| {
                    let ledger = (link.mode == LinkMode::Merge).then(|| {
                        let shared = taps.iter().find_map(|tap| tap.ledger().cloned());
                        self.keep_bookmarks(shard);
                        shared.unwrap_or_else(|| Rc::new(Ledger::new(partition.clone(), topic)))
                    });
                    taps.push(Rc::new(Tap::new(link, origin, partition.clone(), ledger)));
                    taps[taps.len() - 1].clone()
                });
            tap.state().delete_retention_ms = origin.delete_retention_ms();
            if link.state.seals() {
                seal::begin(shard, &tap);
            } else if origin.halt.is_some() {
                tap.stop();
            } else {
                self.puller(shard, image, link).adopt(&tap);
            }
        }
        if !taps.is_empty() {
            self.taps.borrow_mut().insert(key, taps);
        }
    }

    /// A puller serves one version of its link, so that a change takes effect at once and everywhere.
    fn puller(&self, shard: &Rc<Shard>, image: &Image, link: &Arc<Link>) -> Rc<Puller> {
        let pullers = &mut *self.pullers.borrow_mut();
        if let Some(puller) = pullers.get(&link.id).filter(|puller| puller.link == *link) {
            return puller.clone();
        }
        let throttle = self.throttles.of(link.id);
        throttle.share_out(image, link.id, shard.config().node_id);
        let puller = Puller::start(shard.clone(), link.clone(), throttle);
        pullers.insert(link.id, puller.clone()).inspect(|outdated| outdated.retire());
        puller
    }

    /// Makes sure that bookmarks are saved for as long as the shard has merged partitions.
    fn keep_bookmarks(self: &Rc<Self>, shard: &Rc<Shard>) {
        if self.keeps_bookmarks.replace(true) {
            return;
        }
        let (copier, shard) = (self.clone(), shard.clone());
        spawn(async move {
            loop {
                sleep(ledger::BOOKMARK_INTERVAL).await;
                let ledgers: Vec<_> = (copier.taps.borrow().values())
                    .filter_map(|taps| taps.first()?.ledger().cloned())
                    .collect();
                if ledgers.is_empty() || shard.is_stopping() {
                    return copier.keeps_bookmarks.set(false);
                }
                ledger::save_bookmarks(&shard, &ledgers).await;
            }
        });
    }
}
