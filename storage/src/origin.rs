//! Who wrote a batch that is to be appended, which decides what the log checks about it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A client. Its batch is checked in full, against the topic's settings and its own last ones.
    Producer,
    /// A transaction's coordinator, whose marker is refused if a later producer or coordinator has
    /// been here. `ends_epoch` says that the transaction's records have a lower epoch than the
    /// marker, so that a late copy of it cannot be taken for the end of the next transaction.
    Marker { ends_epoch: bool },
    /// The coordinator that keeps its state in this log, and does its own fencing. Its records and
    /// markers are stored as they are.
    Coordinator,
}
