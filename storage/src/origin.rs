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

/// Exactly one batch. Bare bytes are a producer's.
pub trait Payload {
    fn bytes(&self) -> &[u8];
    fn origin(&self) -> Origin;
}

impl<B: AsRef<[u8]>> Payload for B {
    #[inline]
    fn bytes(&self) -> &[u8] {
        self.as_ref()
    }

    #[inline]
    fn origin(&self) -> Origin {
        Origin::Producer
    }
}

#[derive(Clone, Debug)]
pub struct FromOrigin<B> {
    pub bytes: B,
    pub origin: Origin,
}

impl<B: AsRef<[u8]>> Payload for FromOrigin<B> {
    #[inline]
    fn bytes(&self) -> &[u8] {
        self.bytes.as_ref()
    }

    #[inline]
    fn origin(&self) -> Origin {
        self.origin
    }
}
