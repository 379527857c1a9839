//! What a link's planner decides, without I/O or a clock of its own: which topics, settings and
//! group offsets to copy, when a promotion may go on, and which clients still use the source.

pub(super) mod active_groups;
pub(super) mod discovery;
pub(super) mod late_writes;
pub(super) mod offsets;
pub(super) mod placement;
pub(super) mod promotion;
pub(super) mod settings;
pub(super) mod status;
pub(super) mod unmatched;
pub(super) mod write_gaps;
