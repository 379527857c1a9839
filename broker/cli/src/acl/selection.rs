//! The flags that name ACLs. To `add` they spell out ACLs; to `list` and `remove` they are a filter, in which what is
//! not named matches anything. Either way the same flags reach the same ACLs.

use std::collections::BTreeSet;

use ringlog_authorizer::{Operation, PatternType, Permission, Resource, ResourceType};

use super::binding::AclBinding;
use crate::{Failure, values};

/// As a name or a host, it stands for all.
const WILDCARD: &str = "*";

#[derive(clap::Args)]
pub(super) struct Selection {
    /// Who: a user's name, or '*' for all; may be repeated
    #[arg(long = "user", short, value_name = "NAME", value_parser = values::name)]
    users: Vec<String>,
    /// Who, with the type in front, as in User:CN=app,O=Bank; may be repeated
    #[arg(long = "principal", value_name = "TYPE:NAME", value_parser = principal)]
    principals: Vec<String>,
    /// From this IP address; may be repeated [default: any]
    #[arg(long = "host", value_name = "ADDRESS", value_parser = values::name)]
    hosts: Vec<String>,

    /// On this topic, or '*' for all; may be repeated
    #[arg(long = "topic", short, value_name = "NAME", value_parser = values::name)]
    topics: Vec<String>,
    /// On this group, or '*' for all; may be repeated
    #[arg(long = "group", short, value_name = "NAME", value_parser = values::name)]
    groups: Vec<String>,
    /// On this transactional id, or '*' for all; may be repeated
    #[arg(long = "transactional-id", value_name = "ID", value_parser = values::name)]
    transactional_ids: Vec<String>,
    /// On the cluster itself
    #[arg(long)]
    cluster: bool,
    /// The names are prefixes, and cover all that begin with them
    #[arg(long)]
    prefixed: bool,

    /// To do this, as in Read, Write, Describe, Alter or All; may be repeated
    #[arg(long = "operation", short, value_name = "NAME", value_delimiter = ',', value_parser = operation)]
    operations: Vec<Operation>,
    /// To produce: Write, Describe and Create on the topics, and Write and Describe on the transactional ids
    #[arg(long, requires = "topics")]
    producer: bool,
    /// To consume: Read and Describe on the topics, and Read on the groups
    #[arg(long, requires = "topics")]
    consumer: bool,
    /// Deny, instead of allowing. A denial outweighs every allowance
    #[arg(long)]
    deny: bool,
}

fn principal(text: &str) -> Result<String, String> {
    if text.contains(':') { values::name(text) } else { Err("it must be as in User:NAME".into()) }
}

/// In any letter case, and with or without marks between its words.
fn operation(text: &str) -> Result<Operation, String> {
    let name = text.trim().replace(['-', '_'], "");
    let mut every = Operation::EVERY.iter().copied();
    every.find(|it| it.to_string().eq_ignore_ascii_case(&name)).ok_or_else(|| {
        let names = Vec::from_iter(Operation::EVERY.iter().map(Operation::to_string));
        format!("it must be one of {}", names.join(", "))
    })
}

impl Selection {
    /// The ACLs to add.
    pub(super) fn acls(&self) -> Result<BTreeSet<AclBinding>, Failure> {
        let (principals, resources) = (self.principals(), self.resources());
        if principals.is_empty() {
            return Err("say who the ACLs are for, with --user or --principal".into());
        }
        if resources.is_empty() {
            let flags = "--topic, --group, --transactional-id or --cluster";
            return Err(format!("say what the ACLs are on, with {flags}").into());
        }
        let has_meaning =
            |it, on: Resource<'_>| it == Operation::All || on.operations().contains(it);
        if let Some(it) =
            self.operations.iter().find(|&&it| !resources.iter().any(|&on| has_meaning(it, on)))
        {
            return Err(format!("{it} means nothing for {}", resources[0]).into());
        }
        let any_host = [WILDCARD.to_owned()];
        let hosts = if self.hosts.is_empty() { &any_host[..] } else { &self.hosts };
        let mut acls = BTreeSet::new();
        for resource in resources {
            self.check_pattern(resource)?;
            let mut operations = self.operations_on(resource.kind());
            operations.retain(|&it| has_meaning(it, resource));
            if operations.is_empty() {
                let flags = "--operation, --producer or --consumer";
                return Err(format!("say what may be done with {resource}, by {flags}").into());
            }
            for (principal, host) in
                principals.iter().flat_map(|it| hosts.iter().map(move |host| (it, host)))
            {
                acls.extend(operations.iter().map(|&operation| AclBinding {
                    principal: principal.clone(),
                    resource_type: resource.kind(),
                    name: resource.name().to_owned(),
                    pattern_type: self.pattern_type(resource.kind()),
                    permission: if self.deny { Permission::Deny } else { Permission::Allow },
                    operation,
                    host: host.clone(),
                }));
            }
        }
        Ok(acls)
    }

    /// A broker takes a star in a longer name as it stands, so the ACL would cover nothing.
    fn check_pattern(&self, resource: Resource<'_>) -> Result<(), Failure> {
        let name = resource.name();
        if resource.kind() == ResourceType::Topic
            && name.contains('*')
            && (self.prefixed || name != WILDCARD)
        {
            return Err(format!(
                "{resource} can match no topic; give a prefix without *, and --prefixed"
            )
            .into());
        }
        Ok(())
    }

    /// Forgetting the flags must not remove every ACL.
    pub(super) fn check_narrow(&self) -> Result<(), Failure> {
        if self.principals().is_empty() && self.resources().is_empty() {
            return Err("say whose ACLs to remove, or on what, as with --user or --topic".into());
        }
        Ok(())
    }

    /// Those of `acls` that the flags select.
    pub(super) fn among(&self, mut acls: BTreeSet<AclBinding>) -> BTreeSet<AclBinding> {
        let (principals, resources) = (self.principals(), self.resources());
        let names_operations = self.producer || self.consumer || !self.operations.is_empty();
        acls.retain(|acl| {
            let kind = acl.resource_type;
            let is_named = |it: &Resource<'_>| it.kind() == kind && it.name() == acl.name;
            let is_on = match resources.is_empty() {
                true => !self.prefixed || acl.pattern_type == PatternType::Prefixed,
                false => {
                    resources.iter().any(is_named) && acl.pattern_type == self.pattern_type(kind)
                }
            };
            // Taking away a right must not also take away a denial of it.
            let has_permission = match acl.permission {
                Permission::Allow => !self.deny,
                Permission::Deny => self.deny || !names_operations,
            };
            is_on
                && has_permission
                && (principals.is_empty() || principals.contains(&acl.principal))
                && (self.hosts.is_empty() || self.hosts.contains(&acl.host))
                && (!names_operations || self.operations_on(kind).contains(&acl.operation))
        });
        acls
    }

    fn principals(&self) -> Vec<String> {
        let users = self
            .users
            .iter()
            .map(|name| format!("User:{}", name.strip_prefix("User:").unwrap_or(name)));
        users.chain(self.principals.iter().cloned()).collect()
    }

    fn resources(&self) -> Vec<Resource<'_>> {
        (self.topics.iter().map(|name| Resource::Topic(name)))
            .chain(self.groups.iter().map(|name| Resource::Group(name)))
            .chain(self.transactional_ids.iter().map(|name| Resource::TransactionalId(name)))
            .chain(self.cluster.then_some(Resource::Cluster))
            .collect()
    }

    fn pattern_type(&self, kind: ResourceType) -> PatternType {
        match self.prefixed && kind != ResourceType::Cluster {
            true => PatternType::Prefixed,
            false => PatternType::Literal,
        }
    }

    /// The shorthands mean what those of `kafka-acls` do.
    fn operations_on(&self, kind: ResourceType) -> Vec<Operation> {
        use Operation::{Create, Describe, Read, Write};
        let (producing, consuming): (&[_], &[_]) = match kind {
            ResourceType::Topic => (&[Write, Describe, Create], &[Read, Describe]),
            ResourceType::Group => (&[], &[Read]),
            ResourceType::TransactionalId => (&[Write, Describe], &[]),
            _ => (&[], &[]),
        };
        let implied = (producing.iter().filter(|_| self.producer))
            .chain(consuming.iter().filter(|_| self.consumer));
        self.operations.iter().chain(implied).copied().collect()
    }
}
