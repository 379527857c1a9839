//! The enums of an ACL, with Kafka's numeric codes, which are used both on the wire and in stored records.

use std::fmt;

/// As a literal name, a host or a user's name, it stands for all of them.
pub(super) const WILDCARD: &str = "*";

macro_rules! codes {
    ($($(#[$attribute:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $code:literal,)+ })+) => {$(
        $(#[$attribute])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(i8)]
        pub enum $name {
            $($(#[$doc])* $variant = $code,)+
        }

        impl $name {
            /// In the order of their codes.
            pub const EVERY: &[Self] = &[$(Self::$variant),+];

            pub fn from_code(code: i8) -> Option<Self> {
                Self::EVERY.iter().copied().find(|it| it.code() == code)
            }

            pub const fn code(self) -> i8 {
                self as i8
            }
        }

        /// As `kafka-acls` spells it.
        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(match self {
                    $(Self::$variant => stringify!($variant),)+
                })
            }
        }
    )+};
}

codes! {
    /// The last three belong to features that Ringlog lacks. Their ACLs are kept, so that a cluster's can be copied
    /// whole.
    Operation {
        All = 2,
        Read = 3,
        Write = 4,
        Create = 5,
        Delete = 6,
        Alter = 7,
        Describe = 8,
        /// What only the cluster's own nodes should do.
        ClusterAction = 9,
        DescribeConfigs = 10,
        AlterConfigs = 11,
        IdempotentWrite = 12,
        CreateTokens = 13,
        DescribeTokens = 14,
        TwoPhaseCommit = 15,
    }

    /// No request is checked against the last two.
    ResourceType {
        Topic = 2,
        Group = 3,
        Cluster = 4,
        TransactionalId = 5,
        DelegationToken = 6,
        User = 7,
    }

    PatternType {
        /// One name, or with `*` all of them.
        Literal = 3,
        Prefixed = 4,
    }

    Permission {
        Deny = 2,
        Allow = 3,
    }
}
