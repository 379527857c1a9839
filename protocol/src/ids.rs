//! Offsets, epochs and node ids, each with a type of its own, so that one cannot be passed for another, or for a
//! timestamp or a partition's index. They are stored, sent and printed as the bare numbers that they wrap. Kafka's own
//! messages hold those bare numbers, and a handler wraps them where it reads a request.

use std::fmt;
use std::num::ParseIntError;
use std::ops::{Add, AddAssign, Sub};
use std::str::FromStr;

use crate::codec::{Buffer, DecodeError, Decoder, Encoder, Wire};

macro_rules! newtypes {
    ($($(#[$attribute:meta])* $name:ident($inner:ty);)+) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(transparent)]
        pub struct $name(pub $inner);

        impl $name {
            /// What Kafka sends and stores where there is none.
            pub const NONE: Self = Self(-1);
            pub const MAX: Self = Self(<$inner>::MAX);

            /// Any negative number stands for none.
            #[inline]
            pub const fn is_known(self) -> bool {
                self.0 >= 0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }

        // Messages show lists of these to users.
        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, formatter)
            }
        }

        impl FromStr for $name {
            type Err = ParseIntError;

            fn from_str(text: &str) -> Result<Self, ParseIntError> {
                text.parse().map(Self)
            }
        }

        impl Wire for $name {
            #[inline]
            fn encode<B: Buffer>(&self, encoder: &mut Encoder<'_, B>) {
                self.0.encode(encoder);
            }

            #[inline]
            fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
                <$inner>::decode(decoder).map(Self)
            }
        }
    )+};
}

newtypes! {
    /// A record's place in its partition.
    Offset(i64);
    /// Rises when a partition's leader changes. A coordinator's epoch is that of the partition that it leads.
    LeaderEpoch(i32);
    /// Rises with every change to a partition's state.
    PartitionEpoch(i32);
    /// Names one registration of a broker, and so one run of its process.
    BrokerEpoch(i64);
    /// Rises when a consumer group's members or subscriptions change. Its target assignment and its members catch up with it.
    GroupEpoch(i32);
    /// Rises when a producer id is taken over, which fences its earlier user.
    ProducerEpoch(i16);
    /// A node's `node.id`.
    NodeId(i32);
}

impl NodeId {
    /// A list as Kafka's messages have it.
    pub fn from_wire(ids: &[i32]) -> Vec<Self> {
        ids.iter().copied().map(Self).collect()
    }

    pub fn to_wire(ids: &[Self]) -> Vec<i32> {
        ids.iter().map(|id| id.0).collect()
    }
}

/// Counting on or back, for the types that are sequences.
macro_rules! steps {
    ($($name:ident($inner:ty)),+) => {$(
        impl Add<$inner> for $name {
            type Output = Self;

            #[inline]
            fn add(self, count: $inner) -> Self {
                Self(self.0 + count)
            }
        }

        impl AddAssign<$inner> for $name {
            #[inline]
            fn add_assign(&mut self, count: $inner) {
                self.0 += count;
            }
        }

        impl Sub<$inner> for $name {
            type Output = Self;

            #[inline]
            fn sub(self, count: $inner) -> Self {
                Self(self.0 - count)
            }
        }
    )+};
}

steps!(
    Offset(i64),
    LeaderEpoch(i32),
    PartitionEpoch(i32),
    GroupEpoch(i32),
    ProducerEpoch(i16),
    BrokerEpoch(i64)
);

/// How many offsets lie between the two.
impl Sub for Offset {
    type Output = i64;

    #[inline]
    fn sub(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }
}
