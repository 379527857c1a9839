//! What a link's planner decides, without I/O or a clock of its own: which topics and settings follow, which offsets
//! groups get, where the copy stands, and when a promotion may go on.

pub(super) mod discovery;
pub(super) mod offsets;
pub(super) mod promotion;
pub(super) mod settings;
pub(super) mod standing;
