//! The resources that a request can touch, sets of operations on them, and the error for a denial.

use std::fmt;
use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

use ringlog_config::Quoted;
use ringlog_protocol::ErrorCode;

use super::{Operation, ResourceType};

/// The name that ACLs have for the cluster.
pub(super) const CLUSTER_NAME: &str = "kafka-cluster";

/// Something that a request touches. It need not exist.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resource<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
}

impl<'a> Resource<'a> {
    pub fn kind(self) -> ResourceType {
        match self {
            Self::Cluster => ResourceType::Cluster,
            Self::Topic(_) => ResourceType::Topic,
            Self::Group(_) => ResourceType::Group,
            Self::TransactionalId(_) => ResourceType::TransactionalId,
        }
    }

    pub fn name(self) -> &'a str {
        match self {
            Self::Cluster => CLUSTER_NAME,
            Self::Topic(name) | Self::Group(name) | Self::TransactionalId(name) => name,
        }
    }

    /// The operations that apply to this type of resource. Responses list no others as authorized.
    pub fn operations(self) -> Operations {
        use Operation::*;
        let settings = Operations::of(&[Describe, DescribeConfigs, AlterConfigs]);
        match self {
            Self::Cluster => {
                settings | Operations::of(&[Create, Alter, ClusterAction, IdempotentWrite])
            }
            Self::Topic(_) => settings | Operations::of(&[Read, Write, Create, Delete, Alter]),
            Self::Group(_) => settings | Operations::of(&[Read, Delete]),
            Self::TransactionalId(_) => Operations::of(&[Describe, Write]),
        }
    }
}

/// Safe for a log.
impl fmt::Display for Resource<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => write!(out, "the cluster"),
            Self::Topic(name) => write!(out, "topic {}", Quoted(name)),
            Self::Group(name) => write!(out, "group {}", Quoted(name)),
            Self::TransactionalId(name) => write!(out, "transactional id {}", Quoted(name)),
        }
    }
}

/// A set of operations: one bit for each, by its code, as on the wire.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Operations(u16);

impl Operations {
    pub const NONE: Self = Self(0);
    pub const EVERY: Self = Self(u16::MAX);

    pub fn of(operations: &[Operation]) -> Self {
        Self(operations.iter().fold(0, |bits, operation| bits | 1 << operation.code()))
    }

    pub fn contains(self, operation: Operation) -> bool {
        self.0 & 1 << operation.code() != 0
    }

    pub fn iter(self) -> impl Iterator<Item = Operation> {
        Operation::EVERY.iter().copied().filter(move |&operation| self.contains(operation))
    }

    pub fn bits(self) -> i32 {
        self.0.into()
    }

    /// Expands `All` to every operation.
    pub(super) fn expanded(self) -> Self {
        if self.contains(Operation::All) { Self::EVERY } else { self }
    }

    /// Adds the operations that allowing these implies. As in Kafka, most operations imply Describe.
    pub(super) fn with_implied(self) -> Self {
        use Operation::*;
        let mut allowed = self.expanded();
        if self & Self::of(&[Read, Write, Delete, Alter]) != Self::NONE {
            allowed |= Self::of(&[Describe]);
        }
        if self.contains(AlterConfigs) {
            allowed |= Self::of(&[DescribeConfigs]);
        }
        allowed
    }
}

impl BitOr for Operations {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Operations {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for Operations {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Operations {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// The authorization that a client lacks. It omits the resource's name, which a client that sent an id must not learn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "not authorized: this needs a super user, or an ACL that allows {operation} on the {kind} resource"
)]
pub struct Denied {
    pub operation: Operation,
    pub kind: ResourceType,
}

impl Denied {
    pub fn code(self) -> ErrorCode {
        match self.kind {
            ResourceType::Topic => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
            ResourceType::Group => ErrorCode::GROUP_AUTHORIZATION_FAILED,
            ResourceType::TransactionalId => ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
            ResourceType::DelegationToken => ErrorCode::DELEGATION_TOKEN_AUTHORIZATION_FAILED,
            ResourceType::Cluster | ResourceType::User => ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
        }
    }
}

impl From<Denied> for ErrorCode {
    fn from(denied: Denied) -> Self {
        denied.code()
    }
}
