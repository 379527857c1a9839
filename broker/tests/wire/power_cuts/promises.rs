//! What the nodes have told their clients, and so must hold after any power cut.

use std::collections::BTreeMap;

use ringlog_protocol::batch::BatchHeader;

use crate::support::*;

/// Many partitions, for tiny batches.
pub const WIDE: &str = "wide";
/// For batches from 16 KB to 1 MB, and tiny ones between them.
pub const BULK: &str = "bulk";
/// One partition, so that a flood goes through one journal.
pub const FLOODED: &str = "flooded";
/// Has small segments, and takes transactions as well as plain records.
pub const ROLLING: &str = "rolling";
/// Has `write.caching=true`, so only its transactions are promised, and not the plain records between them.
pub const CACHED: &str = "cached";

pub const DURABLE_TOPICS: [&str; 4] = [WIDE, BULK, FLOODED, ROLLING];
pub const TRANSACTION_TOPICS: [&str; 2] = [ROLLING, CACHED];
pub const PRODUCERS: [&str; 2] = ["first", "second"];
pub const GROUPS: [&str; 2] = ["one", "other"];

/// The value of each record of a transaction is this and the transaction's number.
pub const TRANSACTION_PREFIX: &str = "transaction ";

/// A topic and a partition.
pub type Place = (&'static str, i32);

/// No two batches of the load have the same records, so a checksum identifies one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch {
    checksum: [u8; 4],
    records: i64,
}

impl Batch {
    pub fn of(header: &BatchHeader) -> Self {
        let checksum = *header.as_bytes()[field::CRC..].first_chunk().unwrap();
        Self { checksum, records: header.next_offset().0 - header.base_offset().0 }
    }
}

/// The batches of each partition, by their base offsets.
#[derive(Default)]
pub struct Logs(BTreeMap<Place, BTreeMap<i64, Batch>>);

impl Logs {
    pub fn insert(&mut self, place: Place, offset: i64, batch: Batch) {
        let earlier = self.0.entry(place).or_default().insert(offset, batch);
        assert!(earlier.is_none_or(|it| it == batch), "{place:?} had two batches at {offset}");
    }

    pub fn extend(&mut self, place: Place, fetched: &[BatchHeader]) {
        for header in fetched {
            self.insert(place, header.base_offset().0, Batch::of(header));
        }
    }

    pub fn end(&self, place: Place) -> i64 {
        let last = self.0.get(&place).and_then(BTreeMap::last_key_value);
        last.map_or(0, |(offset, batch)| offset + batch.records)
    }

    /// A line for each partition of which `stored` lacks a batch.
    pub fn missing_from(&self, stored: &Self) -> Vec<String> {
        let describe = |(place, batches): (&Place, &BTreeMap<i64, Batch>)| {
            let found = |offset| stored.0.get(place)?.get(offset);
            let mut lost = batches.iter().filter(|&(offset, batch)| found(offset) != Some(batch));
            let (first, more, end) = (lost.next()?.0, lost.count(), stored.end(*place));
            Some(format!("{place:?} ends at {end}, and lacks the batch at {first} and {more} more"))
        };
        self.0.iter().filter_map(describe).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Its producer has not asked to commit it.
    Absent,
    /// The request to commit it has no answer.
    Either,
    Whole,
}

#[derive(Debug)]
pub struct Transaction {
    /// It writes one record to each.
    pub places: Vec<Place>,
    pub outcome: Outcome,
}

#[derive(Default)]
pub struct Promises {
    /// Of the durable topics: what was acknowledged, and what a consumer saw.
    pub logs: Logs,
    /// By their numbers.
    pub transactions: Vec<Transaction>,
    /// Each group commits rising offsets for the first partition of [`WIDE`].
    pub commits: BTreeMap<&'static str, i64>,
}
