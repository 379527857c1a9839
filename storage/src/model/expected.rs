//! The model: every record that was acknowledged, and what the log has promised about them.

use std::collections::{BTreeMap, BTreeSet};

use ringlog_protocol::Offset;

pub(super) type Verdict<T = ()> = Result<T, String>;

macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}
pub(super) use require;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Item {
    pub(super) key: u8,
    pub(super) value: Option<Vec<u8>>,
    pub(super) timestamp: i64,
    pub(super) part: Part,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Plain,
    Transactional { producer_id: i64 },
    Marker { producer_id: i64, committed: bool },
}

/// A record outside any transaction counts as committed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Open,
    Committed,
    Aborted,
}

pub(super) type Items = BTreeMap<Offset, Item>;

#[derive(Default)]
pub(super) struct Expected {
    pub(super) items: Items,
    /// Offsets that have rightly been seen missing. A crash may still bring them back.
    pub(super) excused: BTreeSet<Offset>,
    /// Records whose write failed. They may turn up at the end after a crash, and nowhere else.
    pub(super) refused: BTreeSet<Item>,
    pub(super) start_offset: Offset,
    pub(super) end_offset: Offset,
    /// No power cut may bring back records below this offset.
    pub(super) durable_start_offset: Offset,
    /// No power cut may take records below this offset.
    pub(super) durable_end_offset: Offset,
    pub(super) is_compacted: bool,
}

impl Expected {
    pub(super) fn end_at(&mut self, end_offset: Offset) {
        self.items.split_off(&end_offset);
        self.excused.split_off(&end_offset);
        self.end_offset = end_offset;
        self.durable_end_offset = self.durable_end_offset.min(end_offset);
    }

    /// What the markers below `high_watermark` make of each record that is not a marker.
    pub(super) fn fates(&self, high_watermark: Offset) -> BTreeMap<Offset, Fate> {
        let (mut fates, mut next_markers) = (BTreeMap::new(), BTreeMap::new());
        for (&offset, item) in self.items.iter().rev() {
            match item.part {
                Part::Plain => fates.insert(offset, Fate::Committed),
                Part::Transactional { producer_id } => {
                    fates.insert(offset, *next_markers.get(&producer_id).unwrap_or(&Fate::Open))
                }
                Part::Marker { .. } if offset >= high_watermark => None,
                Part::Marker { producer_id, committed: true } => {
                    next_markers.insert(producer_id, Fate::Committed)
                }
                Part::Marker { producer_id, .. } => next_markers.insert(producer_id, Fate::Aborted),
            };
        }
        fates
    }

    /// Compares the model with all that the log holds.
    pub(super) fn compare(&mut self, found: &Items) -> Verdict {
        for (offset, item) in found {
            require!(self.items.get(offset) == Some(item), "offset {offset} holds {item:?}");
        }
        let fates = self.fates(Offset::MAX);
        let mut later_keys = BTreeSet::new();
        let mut keys_whose_tombstone_is_gone = BTreeSet::new();
        for (offset, item) in self.items.range(self.start_offset..).rev() {
            let fate = fates.get(offset);
            if fate != Some(&Fate::Committed) {
                // A marker that goes before its records shows when committed ones are read.
                let may_go = self.is_compacted && fate != Some(&Fate::Open);
                if !found.contains_key(offset) && self.excused.insert(*offset) {
                    require!(may_go, "offset {offset} is lost");
                }
                continue;
            }
            let is_superseded = !later_keys.insert(item.key);
            if found.contains_key(offset) {
                let is_undeleted = keys_whose_tombstone_is_gone.contains(&item.key);
                require!(!is_undeleted, "offset {offset} has outlived its key's tombstone");
            } else if !self.excused.contains(offset) {
                let may_go = self.is_compacted && (is_superseded || item.value.is_none());
                require!(may_go, "offset {offset} is lost");
                self.excused.insert(*offset);
                if !is_superseded {
                    keys_whose_tombstone_is_gone.insert(item.key);
                }
            }
        }
        Ok(())
    }
}
