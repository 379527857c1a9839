//! The model's part in transactions: writing them, and checking what a reader of committed records
//! gets against the fate that the markers give each record.

use std::collections::BTreeSet;

use ringlog_protocol::batch::{self, Marker};
use ringlog_protocol::{LeaderEpoch, Offset, ProducerEpoch};

use super::expected::{Fate, Item, Items, Part, Verdict, require};
use super::pick::pick;
use super::scenario::Scenario;
use crate::{AppendError, Origin, ValidatedBatch};

impl Scenario<'_> {
    pub(super) fn end_transaction(&mut self) -> Verdict {
        let id = self.random.usize(..self.transactional_producers);
        let (committed, ends_epoch) = (self.random.bool(), self.random.bool());
        if ends_epoch {
            self.producers[id].start_afresh();
        }
        let (producer_id, producer_epoch) = (id as i64, self.producers[id].epoch);
        let marker = Marker {
            producer_id,
            producer_epoch: ProducerEpoch(producer_epoch),
            coordinator_epoch: LeaderEpoch(0),
            committed,
        };
        let origin = Origin::Marker { ends_epoch };
        let payload = ValidatedBatch::from_broker(marker.to_batch(self.now_ms).into(), origin);
        let mut results = Vec::new();
        self.log.append(
            &mut self.process.workspace,
            &[payload],
            LeaderEpoch(0),
            self.now_ms,
            &mut results,
        );

        let item = Item::of_marker(marker, self.now_ms);
        match results.remove(0) {
            Ok(appended) => {
                let offset = appended.base_offset;
                require!(offset == self.expected.end_offset, "a marker went to offset {offset}");
                self.expected.items.insert(offset, item);
                self.expected.end_offset += 1;
            }
            Err(AppendError::Storage(_)) if self.is_troubled() => {
                self.expected.refused.insert(item);
                self.producers[id].start_afresh();
            }
            Err(error) => return Err(format!("a marker was refused: {error}")),
        }
        Ok(())
    }

    pub(super) fn raise_high_watermark(&mut self) {
        let end_offset = self.log.end_offset();
        let offset = pick(&mut self.random, self.log.high_watermark()..=end_offset + 30);
        self.log.set_high_watermark(offset.min(end_offset));
    }

    pub(super) fn check_isolation(&mut self, found: &Items, may_write: bool) -> Verdict {
        let high_watermark =
            pick(&mut self.random, self.log.high_watermark()..=self.log.end_offset());
        let stable_offset = self.log.last_stable_offset(high_watermark);
        let fates = self.expected.fates(high_watermark);
        let mut undecided =
            fates.iter().filter(|(_, fate)| **fate == Fate::Open).map(|(at, _)| *at);
        // The log may or may not remember where a transaction began, if those records are gone.
        let bound = |offset: Option<Offset>| {
            offset.unwrap_or(Offset::MAX).max(self.log.start_offset()).min(high_watermark)
        };
        let allowed =
            bound(undecided.clone().next())..=bound(undecided.find(|at| found.contains_key(at)));
        require!(allowed.contains(&stable_offset), "stable at {stable_offset}, not in {allowed:?}");

        let start_offset = pick(&mut self.random, self.log.start_offset()..=stable_offset);
        let stable = found.range(start_offset..stable_offset).map(|(offset, _)| *offset);
        let committed: Vec<Offset> =
            stable.filter(|at| fates.get(at) == Some(&Fate::Committed)).collect();
        let seen = self.read_committed(start_offset, stable_offset, may_write)?;
        // A high watermark inside a batch hides all of it.
        let is_whole = seen == committed
            || committed.starts_with(&seen) && committed[seen.len()] + 4 > high_watermark;
        require!(is_whole, "from {start_offset}, a reader saw {seen:?}, not {committed:?}");
        Ok(())
    }

    /// The offsets that a consumer would hand out, by the rules that Kafka's follows.
    fn read_committed(
        &mut self,
        mut offset: Offset,
        stable_offset: Offset,
        may_write: bool,
    ) -> Verdict<Vec<Offset>> {
        let mut seen = Vec::new();
        loop {
            let read = self.process.read(&mut self.log, offset..stable_offset, may_write)?;
            let Some(bytes) = read else { return Ok(seen) };
            let listed = self.log.aborted_among(&mut self.process.workspace, offset, bytes.len());
            let mut listed = listed.map_err(|error| error.to_string())?;
            let mut aborting = BTreeSet::new();
            for batch in batch::batches(&bytes).map(Result::unwrap) {
                let header = batch.header();
                let begun = listed.extract_if(.., |it| it.first_offset <= header.last_offset());
                aborting.extend(begun.map(|aborted| aborted.producer_id));
                if let Some(marker) = Marker::parse(&batch) {
                    if !marker.committed {
                        aborting.remove(&marker.producer_id);
                    }
                } else if !(header.is_transactional() && aborting.contains(&header.producer_id())) {
                    let records = batch.records(&mut self.scratch).unwrap();
                    seen.extend(records.map(|it| it.unwrap().offset).filter(|&at| at >= offset));
                }
                offset = header.next_offset();
            }
        }
    }
}

impl Item {
    pub(super) fn of_marker(marker: Marker, timestamp: i64) -> Self {
        let Marker { producer_id, committed, .. } = marker;
        Self { key: 0, value: None, timestamp, part: Part::Marker { producer_id, committed } }
    }
}
