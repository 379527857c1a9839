//! All of a cluster's ACLs, indexed by resource pattern and then by principal, so that a check costs a few searches
//! however many ACLs there are. The maps are persistent, like the rest of the metadata image.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use ringlog_config::AccessConfig;

use super::codes::WILDCARD;
use super::filter::accepts;
use super::host::Hosts;
use super::{
    Acl, Filter, Operation, Operations, Pattern, PatternType, Permission, Principal, Resource,
    ResourceType,
};

const EVERYONE: &str = "User:*";

/// Ends a name that stands for any topic with a given prefix. No topic's name has it.
const ANY_ENDING: &str = "\0";

#[derive(Debug, Clone, Default)]
pub struct Acls {
    by_type: OrdMap<(ResourceType, PatternType), PatternMap>,
    /// The topic patterns on which each principal is allowed to write, from some host.
    writers: OrdSet<(Arc<str>, PatternType, Arc<str>)>,
    count: usize,
}

/// The patterns of one kind by name, each with its entries in the order of principal and host.
type PatternMap = OrdMap<Arc<str>, Arc<Vec<Entry>>>;

/// All the ACLs that share a pattern, a principal and a host.
#[derive(Debug, Clone)]
struct Entry {
    principal: Arc<str>,
    host: Arc<str>,
    hosts: Option<Hosts>,
    allowed: Operations,
    denied: Operations,
}

/// The principal and address of the client that is being authorized.
#[derive(Debug, Clone, Copy)]
pub struct Requester<'a> {
    pub principal: &'a Principal,
    pub address: IpAddr,
}

/// The operations that the ACLs on one resource allow and deny to one requester.
#[derive(Debug, Clone, Copy)]
pub struct MatchedOperations {
    pub allowed: Operations,
    pub denied: Operations,
}

impl Acls {
    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether `other` is an unchanged copy. This compares pointers, so equal ACLs can count as different.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.by_type.ptr_eq(&other.by_type)
    }

    /// The operations that `requester` is authorized to do on `resource`.
    pub fn rights(
        &self,
        config: &AccessConfig,
        requester: Requester<'_>,
        resource: Resource<'_>,
    ) -> Operations {
        match self.matching_operations(config, requester, resource) {
            Some(MatchedOperations { allowed, denied }) => allowed - denied,
            None if config.allow_if_no_acl => Operations::EVERY,
            None => Operations::NONE,
        }
    }

    /// `None` if no ACL covers `resource`, and `requester` is no super user.
    pub fn matching_operations(
        &self,
        config: &AccessConfig,
        requester: Requester<'_>,
        resource: Resource<'_>,
    ) -> Option<MatchedOperations> {
        if config.is_super_user(requester.principal.as_str()) {
            return Some(MatchedOperations {
                allowed: Operations::EVERY,
                denied: Operations::NONE,
            });
        }
        let (mut allowed, mut denied, mut found) = (Operations::NONE, Operations::NONE, false);
        for (_, _, entries) in self.applying_to(resource.kind(), resource.name()) {
            found = true;
            for principal in [requester.principal.as_str(), EVERYONE] {
                for entry in &entries[span(entries, principal)] {
                    if entry.hosts.is_some_and(|hosts| hosts.contains(requester.address)) {
                        allowed |= entry.allowed;
                        denied |= entry.denied;
                    }
                }
            }
        }
        found.then(|| MatchedOperations {
            allowed: allowed.with_implied(),
            denied: denied.expanded(),
        })
    }

    /// Whether there is a topic, existing or not, that `requester` may write.
    pub fn may_write_some_topic(&self, config: &AccessConfig, requester: Requester<'_>) -> bool {
        let may_write = |name: &str| {
            self.rights(config, requester, Resource::Topic(name)).contains(Operation::Write)
        };
        let has_a_pattern = |principal: &str| {
            let first = (Arc::from(principal), PatternType::Literal, Arc::from(""));
            let mut patterns = self.writers.range(first..).take_while(|it| *it.0 == *principal);
            patterns.any(|(_, pattern_type, name)| match pattern_type {
                PatternType::Literal => may_write(name),
                PatternType::Prefixed => may_write(&[name, ANY_ENDING].concat()),
            })
        };
        may_write(ANY_ENDING)
            || has_a_pattern(requester.principal.as_str())
            || has_a_pattern(EVERYONE)
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        let entries = self.entries(&acl.pattern);
        position(entries, acl).is_ok_and(|at| entries[at].acls().any(|it| it == acl.effect()))
    }

    /// How many pairs of principal and host the pattern of `acl` would have with it.
    pub fn entry_count_with(&self, acl: &Acl) -> usize {
        let entries = self.entries(&acl.pattern);
        entries.len() + usize::from(position(entries, acl).is_err())
    }

    /// The ACLs that `filter` matches. Those of one pattern are adjacent.
    pub fn matching<'a>(&'a self, filter: Filter<'a>) -> impl Iterator<Item = Acl> + 'a {
        let kinds =
            ResourceType::EVERY.iter().filter(move |&&it| accepts(filter.resource_type, it));
        kinds.flat_map(move |&resource_type| {
            self.patterns(resource_type, filter).flat_map(move |(pattern_type, name, entries)| {
                let all = 0..entries.len();
                let entries = entries[filter.principal.map_or(all, |it| span(entries, it))].iter();
                entries.filter(move |it| accepts(filter.host, &it.host)).flat_map(move |entry| {
                    let wanted = entry.acls().filter(move |&(permission, operation)| {
                        accepts(filter.permission, permission)
                            && accepts(filter.operation, operation)
                    });
                    wanted.map(move |(permission, operation)| Acl {
                        pattern: Pattern { resource_type, pattern_type, name: name.clone() },
                        principal: entry.principal.clone(),
                        host: entry.host.clone(),
                        permission,
                        operation,
                    })
                })
            })
        })
    }

    /// Adds or removes `acl`, unless that is so already.
    pub fn set(&mut self, acl: &Acl, is_present: bool) {
        if self.contains(acl) == is_present {
            return;
        }
        let Pattern { resource_type, pattern_type, name } = &acl.pattern;
        let by_name = self.by_type.entry((*resource_type, *pattern_type)).or_default();
        let entries = Arc::make_mut(by_name.entry(name.clone()).or_default());
        let at = position(entries, acl).unwrap_or_else(|at| {
            entries.reserve_exact(usize::from(entries.is_empty()));
            entries.insert(at, Entry::new(acl));
            at
        });
        let operations = match acl.permission {
            Permission::Allow => &mut entries[at].allowed,
            Permission::Deny => &mut entries[at].denied,
        };
        let changed = Operations::of(&[acl.operation]);
        *operations = if is_present { *operations | changed } else { *operations - changed };
        self.count = if is_present { self.count + 1 } else { self.count - 1 };
        if entries[at].acls().next().is_none() {
            entries.remove(at);
        }

        if *resource_type == ResourceType::Topic {
            let writer = (acl.principal.clone(), *pattern_type, name.clone());
            let mut own = entries[span(entries, &acl.principal)].iter();
            match own.any(|entry| entry.allowed.expanded().contains(Operation::Write)) {
                true => self.writers.insert(writer),
                false => self.writers.remove(&writer),
            };
        }
        if entries.is_empty() {
            by_name.remove(name);
        }
    }

    fn entries(&self, pattern: &Pattern) -> &[Entry] {
        let found = self.named(pattern.resource_type, pattern.pattern_type, &pattern.name);
        found.map_or(&[], |(_, _, entries)| entries)
    }

    fn named(
        &self,
        kind: ResourceType,
        pattern_type: PatternType,
        name: &str,
    ) -> Option<PatternEntries<'_>> {
        let (name, entries) = self.by_type.get(&(kind, pattern_type))?.get_key_value(name)?;
        Some((pattern_type, name, entries))
    }

    /// The patterns that cover the resource `name`.
    fn applying_to<'a>(
        &'a self,
        kind: ResourceType,
        name: &'a str,
    ) -> impl Iterator<Item = PatternEntries<'a>> {
        let literal = [Some(name), (name != WILDCARD).then_some(WILDCARD)].into_iter().flatten();
        let prefixed = self.by_type.get(&(kind, PatternType::Prefixed)).into_iter();
        (literal.filter_map(move |name| self.named(kind, PatternType::Literal, name)))
            .chain(prefixed.flat_map(move |by_name| prefixes(by_name, name)))
    }

    fn patterns<'a>(
        &'a self,
        kind: ResourceType,
        filter: Filter<'a>,
    ) -> Box<dyn Iterator<Item = PatternEntries<'a>> + 'a> {
        let types = PatternType::EVERY.iter().filter(move |&&it| accepts(filter.pattern_type, it));
        match filter.name {
            Some(name) if filter.by_resource => Box::new(self.applying_to(kind, name)),
            Some(name) => Box::new(types.filter_map(move |&it| self.named(kind, it, name))),
            None => Box::new(types.flat_map(move |&pattern_type| {
                let by_name = self.by_type.get(&(kind, pattern_type)).into_iter().flatten();
                by_name.map(move |(name, entries)| (pattern_type, name, entries.as_slice()))
            })),
        }
    }
}

/// A pattern, and its entries.
type PatternEntries<'a> = (PatternType, &'a Arc<str>, &'a [Entry]);

/// The patterns in `by_name` that are prefixes of `name`, longest first. The last pattern that sorts no later than the
/// name is either a prefix, or bounds the length of the next one by where it differs.
fn prefixes<'a>(
    by_name: &'a PatternMap,
    mut name: &'a str,
) -> impl Iterator<Item = PatternEntries<'a>> {
    std::iter::from_fn(move || {
        loop {
            let (pattern, entries) = by_name.get_prev(name)?;
            let shared = name.chars().zip(pattern.chars()).take_while(|(one, other)| one == other);
            name = &name[..shared.map(|(char, _)| char.len_utf8()).sum()];
            if name.len() == pattern.len() {
                name = &name[..name.char_indices().next_back()?.0];
                return Some((PatternType::Prefixed, pattern, entries.as_slice()));
            }
        }
    })
}

fn span(entries: &[Entry], principal: &str) -> Range<usize> {
    let start = entries.partition_point(|entry| *entry.principal < *principal);
    start..start + entries[start..].partition_point(|entry| *entry.principal == *principal)
}

fn position(entries: &[Entry], acl: &Acl) -> Result<usize, usize> {
    entries.binary_search_by(|it| (&it.principal, &it.host).cmp(&(&acl.principal, &acl.host)))
}

impl Acl {
    fn effect(&self) -> (Permission, Operation) {
        (self.permission, self.operation)
    }
}

impl Entry {
    fn new(Acl { principal, host, .. }: &Acl) -> Self {
        Self {
            principal: principal.clone(),
            host: host.clone(),
            hosts: Hosts::parse(host),
            allowed: Operations::NONE,
            denied: Operations::NONE,
        }
    }

    fn acls(&self) -> impl Iterator<Item = (Permission, Operation)> + use<> {
        let denied = self.denied.iter().map(|operation| (Permission::Deny, operation));
        denied.chain(self.allowed.iter().map(|operation| (Permission::Allow, operation)))
    }
}
