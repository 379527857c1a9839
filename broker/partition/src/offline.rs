//! A replica whose log is closed for a fault, or could not be opened: what the next opening should find, and whether
//! another attempt can end differently.

use std::sync::Arc;

use ringlog_storage::{Error, Expectations};

pub struct OfflineLog {
    /// What requests for the partition fail with.
    pub error: Arc<Error>,
    pub expected: Expectations,
    pub is_worth_opening: bool,
}

impl OfflineLog {
    /// A log that is to be opened again.
    pub(super) fn closed_for(error: Arc<Error>, expected: Expectations) -> Self {
        Self { error, expected, is_worth_opening: true }
    }

    /// A log that has failed to open with `expected`.
    pub fn failed_with(error: Error, mut expected: Expectations) -> Self {
        let damaged_file = error.damaged_file().map(Into::into);
        let is_new_damage = damaged_file.is_some() && damaged_file != expected.damaged_file;
        expected.damaged_file = damaged_file;
        let is_worth_opening = is_new_damage || error.is_disk_failure();
        Self { error: Arc::new(error), expected, is_worth_opening }
    }

    /// Whether the controller should hear of it before the log is opened again. Opening may copy a damaged segment, and
    /// the other replicas can go on meanwhile.
    pub fn is_damaged(&self) -> bool {
        self.expected.damaged_file.is_some()
    }
}
