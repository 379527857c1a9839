//! What a shard does around a replica whose log has holes: it opens the log again, asks the others, and answers them.

use ringlog_metadata::PartitionKey;
use ringlog_protocol::{LeaderEpoch, Offset};
use ringlog_replica::{Millis, RepairOffer};

use super::event::{Delivery, Event, Gift, Plea};
use super::log::Unreadable;
use super::shard::{Hosted, Shard};
use super::surroundings::{Plane, Surroundings};

const ROUND_INTERVAL_MS: Millis = 150;

/// Few, so that a hole takes several answers.
const RECORDS_PER_PATCH: i64 = 3;

impl Shard {
    /// Opens a log again and reads it in full, as when a read or the scrubber has found it damaged.
    pub fn reopen(&mut self, key: PartitionKey, around: &mut Surroundings) {
        let Some(hosted) = self.partitions.get_mut(&key) else { return };
        hosted.log.scan(hosted.log.end_offset());
        around.note(format_args!(
            "node {} finds the holes {:?} in {key:?}",
            self.node_id,
            hosted.log.log_view().holes
        ));
        hosted.replace_replica(around);
        self.assign(key, around);
    }

    pub(super) fn plead(&mut self, key: PartitionKey, around: &mut Surroundings) {
        let (Some(hosted), Some(state)) =
            (self.partitions.get_mut(&key), self.image.partition(key))
        else {
            return;
        };
        hosted.next_fetch_at = around.now + ROUND_INTERVAL_MS;
        if hosted.log.log_view().inner_holes().is_empty() {
            return self.reopen(key, around);
        }
        let Hosted { log, replica, opening, .. } = hosted;
        let request = |hole: &std::ops::Range<Offset>| {
            replica.request_for(hole.clone(), log.log_view(), Offset::MAX)
        };
        let requests = log.log_view().inner_holes().iter().map(request).collect();
        let plea = Plea { key, from: (self.node_id, self.run), opening: *opening, requests };
        for node in replica.repair_sources(state) {
            around.send(
                Plane::Data,
                self.node_id,
                Delivery { node, run: None, event: Event::Plea(plea.clone()) },
            );
        }
    }

    pub fn answer_plea(&mut self, plea: Plea, around: &mut Surroundings) {
        let Some(Hosted { log, replica, .. }) = self.partitions.get(&plea.key) else { return };
        let mut offers = plea.requests.iter().map(|request| replica.offer(request, log.log_view()));
        let offer =
            offers.find(|offer| *offer != RepairOffer::Nothing).unwrap_or(RepairOffer::Nothing);
        let entries = match &offer {
            RepairOffer::Records(offsets) => {
                log.read(offsets.start..offsets.end.min(offsets.start + RECORDS_PER_PATCH))
            }
            _ => Ok(Vec::new()),
        };
        let entries = match entries {
            Ok(entries) => entries,
            Err(Unreadable) => return self.reopen(plea.key, around),
        };
        let leader_epoch =
            if replica.is_leader() { replica.leader_epoch() } else { LeaderEpoch::NONE };
        let (node, run) = plea.from;
        let event =
            Event::Gift(Gift { to: plea, donor: self.node_id, leader_epoch, offer, entries });
        around.send(Plane::Data, self.node_id, Delivery { node, run: Some(run), event });
    }

    pub fn take_gift(&mut self, gift: Gift, around: &mut Surroundings) {
        let Gift { to: Plea { key, opening, .. }, donor, leader_epoch, offer, entries } = gift;
        let hosted = self.partitions.get_mut(&key);
        let Some(hosted) = hosted.filter(|it| it.opening == opening && it.replica.is_repairing())
        else {
            return;
        };
        let Hosted { log, replica, .. } = hosted;
        match offer {
            RepairOffer::Deleted(offset) => log.forget_before(offset.max(log.start_offset())),
            RepairOffer::Records(offsets) if offsets.start < log.start_offset() => return,
            RepairOffer::Records(offsets) => log.patch(offsets.start, &entries),
            RepairOffer::Nothing => match replica.lacked_by(donor, leader_epoch, log.log_view()) {
                Some(repair) if replica.allows(repair, Offset::NONE, log.log_view()) => {
                    log.repair(repair)
                }
                _ => return,
            },
        }
        hosted.replace_replica(around);
        self.assign(key, around);
    }
}
