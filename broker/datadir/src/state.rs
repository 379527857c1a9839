//! The health of a node's disks, as it is reported to the controller and the operator.

use std::fmt;

use ringlog_protocol::codec::{Buffer, Decoder, Encoder};
use ringlog_protocol::{DecodeError, Wire};

/// From best to worst. The numbers are stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum DiskState {
    #[default]
    Healthy = 0,
    OutOfInodes = 1,
    Full = 2,
    Failing = 3,
    Hung = 4,
}

impl DiskState {
    /// Whether the node cannot even store the metadata. A node that only lacks space can still read and delete.
    pub fn stops_service(self) -> bool {
        self >= Self::Failing
    }
}

/// Completes the sentence "the disk ...".
impl fmt::Display for DiskState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Healthy => "works",
            Self::OutOfInodes => "has no inodes left",
            Self::Full => "is full",
            Self::Failing => "cannot be written",
            Self::Hung => "hangs",
        })
    }
}

impl Wire for DiskState {
    fn encode<B: Buffer>(&self, encoder: &mut Encoder<'_, B>) {
        (*self as i8).encode(encoder);
    }

    fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
        let code = i8::decode(decoder)?;
        let known = [Self::Healthy, Self::OutOfInodes, Self::Full, Self::Hung];
        Ok(known.into_iter().find(|state| *state as i8 == code).unwrap_or(Self::Failing))
    }
}
