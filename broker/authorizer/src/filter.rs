//! Kafka's ACL filter, which selects the ACLs to describe or delete.

use ringlog_protocol::messages::delete_acls::DeleteAclsFilter;

use super::acl::parse_code;
use super::{AclError, Operation, PatternType, Permission, ResourceType};

/// The code that matches any value.
const ANY: i8 = 1;

/// As a pattern type: every pattern that applies to the resource of that name.
const MATCH: i8 = 2;

/// `None` matches anything. A text matches only itself, even if it is `*`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Filter<'a> {
    pub(super) resource_type: Option<ResourceType>,
    pub(super) pattern_type: Option<PatternType>,
    pub(super) name: Option<&'a str>,
    /// Whether `name` is a resource's, and not a pattern's.
    pub(super) by_resource: bool,
    pub(super) principal: Option<&'a str>,
    pub(super) host: Option<&'a str>,
    pub(super) permission: Option<Permission>,
    pub(super) operation: Option<Operation>,
}

impl<'a> TryFrom<&'a DeleteAclsFilter> for Filter<'a> {
    type Error = AclError;

    fn try_from(given: &'a DeleteAclsFilter) -> Result<Self, AclError> {
        let by_resource = given.pattern_type_filter == MATCH;
        let pattern_type = if by_resource { ANY } else { given.pattern_type_filter };
        Ok(Self {
            resource_type: parse_optional_code(
                "resource type",
                given.resource_type_filter,
                ResourceType::from_code,
            )?,
            pattern_type: parse_optional_code(
                "pattern type",
                pattern_type,
                PatternType::from_code,
            )?,
            name: given.resource_name_filter.as_deref(),
            by_resource,
            principal: given.principal_filter.as_deref(),
            host: given.host_filter.as_deref(),
            permission: parse_optional_code(
                "permission",
                given.permission_type,
                Permission::from_code,
            )?,
            operation: parse_optional_code(
                "kind of operation",
                given.operation,
                Operation::from_code,
            )?,
        })
    }
}

impl Filter<'_> {
    /// Whether finding its matches means looking at every pattern.
    pub fn is_broad(&self) -> bool {
        self.name.is_none()
    }
}

fn parse_optional_code<T>(
    what: &'static str,
    code: i8,
    from_code: fn(i8) -> Option<T>,
) -> Result<Option<T>, AclError> {
    (code != ANY).then(|| parse_code(what, code, from_code)).transpose()
}

pub(super) fn accepts<T: PartialEq>(wanted: Option<T>, value: T) -> bool {
    wanted.is_none_or(|wanted| wanted == value)
}
