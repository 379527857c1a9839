//! An ACL, which allows or denies one operation to one principal, and its validation.

use std::fmt;
use std::sync::Arc;

use ringlog_config::Quoted;
use ringlog_protocol::messages::create_acls::AclCreation;

use super::host::Hosts;
use super::resource::CLUSTER_NAME;
use super::{Operation, PatternType, Permission, ResourceType};

/// This is long enough for a certificate's subject. It is bounded because every node holds every ACL in memory.
const MAX_TEXT_BYTES: usize = 1024;

/// The resources that an ACL is about.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern {
    pub resource_type: ResourceType,
    pub pattern_type: PatternType,
    pub name: Arc<str>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Acl {
    pub pattern: Pattern,
    pub principal: Arc<str>,
    pub host: Arc<str>,
    pub permission: Permission,
    pub operation: Operation,
}

/// Why an ACL or a filter is not valid.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum AclError {
    #[error("{1} is not a {0} that can be used here")]
    Code(&'static str, i8),
    #[error("the {0} is empty")]
    Empty(&'static str),
    #[error("the {0} is longer than {MAX_TEXT_BYTES} bytes")]
    TooLong(&'static str),
    #[error("the cluster's name in an ACL is {CLUSTER_NAME}, not {}", Quoted(.0))]
    ClusterName(String),
    #[error("the principal {} has no type; write it as User:NAME", Quoted(.0))]
    Principal(String),
    #[error("the host {} is not *, an IP address, or a network such as 10.0.0.0/8", Quoted(.0))]
    Host(String),
}

impl TryFrom<&AclCreation> for Acl {
    type Error = AclError;

    fn try_from(given: &AclCreation) -> Result<Self, AclError> {
        let acl = Self {
            pattern: Pattern {
                resource_type: parse_code(
                    "resource type",
                    given.resource_type,
                    ResourceType::from_code,
                )?,
                pattern_type: parse_code(
                    "pattern type",
                    given.resource_pattern_type,
                    PatternType::from_code,
                )?,
                name: text("resource name", &given.resource_name)?,
            },
            principal: text("principal", &given.principal)?,
            host: text("host", &given.host)?,
            permission: parse_code("permission", given.permission_type, Permission::from_code)?,
            operation: parse_code("kind of operation", given.operation, Operation::from_code)?,
        };
        if acl.pattern.resource_type == ResourceType::Cluster && given.resource_name != CLUSTER_NAME
        {
            Err(AclError::ClusterName(given.resource_name.clone()))
        } else if !acl.principal.contains(':') {
            Err(AclError::Principal(given.principal.clone()))
        } else if Hosts::parse(&acl.host).is_none() {
            // Kafka accepts a host name but never matches it, so a denial with one would have no effect.
            Err(AclError::Host(given.host.clone()))
        } else {
            Ok(acl)
        }
    }
}

impl From<&Acl> for AclCreation {
    fn from(acl: &Acl) -> Self {
        Self {
            resource_type: acl.pattern.resource_type.code(),
            resource_name: acl.pattern.name.to_string(),
            resource_pattern_type: acl.pattern.pattern_type.code(),
            principal: acl.principal.to_string(),
            host: acl.host.to_string(),
            operation: acl.operation.code(),
            permission_type: acl.permission.code(),
        }
    }
}

pub(super) fn parse_code<T>(
    what: &'static str,
    code: i8,
    from_code: fn(i8) -> Option<T>,
) -> Result<T, AclError> {
    from_code(code).ok_or(AclError::Code(what, code))
}

fn text(what: &'static str, text: &str) -> Result<Arc<str>, AclError> {
    match text.len() {
        0 => Err(AclError::Empty(what)),
        1..=MAX_TEXT_BYTES => Ok(text.into()),
        _ => Err(AclError::TooLong(what)),
    }
}

/// Safe for a log.
impl fmt::Display for Acl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pattern, principal, host, permission, operation } = self;
        let Pattern { resource_type, pattern_type, name } = pattern;
        let (principal, host, name) = (Quoted(principal), Quoted(host), Quoted(name));
        write!(
            out,
            "{permission} {principal} from {host} to {operation} {resource_type} {name} ({pattern_type})"
        )
    }
}
