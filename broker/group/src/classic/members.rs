//! The members of a classic group, with the indexes that keep a join independent of their number.

use std::collections::BTreeMap;

use bytes::Bytes;
use foldhash::HashMap;
use ringlog_coordinator::Moment;
use ringlog_protocol::messages::consumer_protocol::{self, ConsumerProtocolSubscription};
use ringlog_protocol::{ErrorCode, Message};

use crate::multiset::Multiset;
use crate::record::Protocol;

#[derive(Debug, Default)]
pub struct Member {
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    /// In order of preference, never empty, and without repeated names.
    pub protocols: Vec<Protocol>,
    /// From the last rebalance that was completed.
    pub assignment: Bytes,
    pub session_deadline: Moment,
    /// Whether it has yet to ask for its assignment of this generation.
    pub owes_sync: bool,
}

impl Member {
    /// Its subscription under `protocol`, or under its favourite while the group has none.
    pub fn metadata(&self, protocol: Option<&str>) -> &Bytes {
        let chosen = self.protocols.iter().find(|offer| Some(offer.name.as_str()) == protocol);
        &chosen.unwrap_or(&self.protocols[0]).metadata
    }

    pub fn size_bytes(&self) -> usize {
        let ids = self.instance_id.as_ref().map_or(0, String::len) + self.client_id.len();
        ids + size_bytes(&self.protocols)
    }
}

/// A consumer's subscription, from the metadata of one of its protocols.
pub fn read_subscription(metadata: &[u8]) -> Option<ConsumerProtocolSubscription> {
    // Some clients announce a version whose later fields they do not send.
    let as_oldest = || ConsumerProtocolSubscription::read_from(metadata.get(2..)?, 0).ok();
    consumer_protocol::decode(metadata)
        .ok()
        .map(|(_, subscription)| subscription)
        .or_else(as_oldest)
}

pub fn size_bytes(protocols: &[Protocol]) -> usize {
    protocols.iter().map(|offer| offer.name.len() + offer.metadata.len()).sum()
}

/// Whether `offers` has a protocol in common with all other members. `support` counts the offers
/// of `member_count` members, among them `replaced`, the earlier offers of the one that asks.
pub fn fits_in(
    offers: &[Protocol],
    replaced: Option<&[Protocol]>,
    support: &Multiset<String>,
    member_count: usize,
) -> bool {
    let others = member_count - usize::from(replaced.is_some());
    offers.iter().any(|offer| {
        let own = replaced.unwrap_or_default().iter().any(|earlier| earlier.name == offer.name);
        support.count(&offer.name) - usize::from(own) == others
    })
}

#[derive(Debug, Default)]
pub struct ClassicMembers {
    members: BTreeMap<String, Member>,
    by_instance: HashMap<String, String>,
    support: Multiset<String>,
    size_bytes: usize,
}

impl ClassicMembers {
    pub fn insert(&mut self, member_id: String, member: Member) {
        self.remove(&member_id);
        if let Some(instance_id) = &member.instance_id {
            self.by_instance.insert(instance_id.clone(), member_id.clone());
        }
        member.protocols.iter().for_each(|offer| self.support.add(offer.name.clone()));
        self.size_bytes += member.size_bytes();
        self.members.insert(member_id, member);
    }

    pub fn remove(&mut self, member_id: &str) -> Option<Member> {
        let member = self.members.remove(member_id)?;
        if let Some(instance_id) = &member.instance_id {
            self.by_instance.remove(instance_id);
        }
        member.protocols.iter().for_each(|offer| self.support.remove(&offer.name));
        self.size_bytes -= member.size_bytes();
        Some(member)
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn get(&self, member_id: &str) -> Option<&Member> {
        self.members.get(member_id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Member)> {
        self.members.iter()
    }

    /// For the deadlines and the assignment. Ids and protocols change through [`Self::insert`].
    pub fn get_mut(&mut self, member_id: &str) -> Option<&mut Member> {
        self.members.get_mut(member_id)
    }

    /// As [`Self::get_mut`].
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&String, &mut Member)> {
        self.members.iter_mut()
    }

    pub fn holder_of(&self, instance_id: &str) -> Option<&String> {
        self.by_instance.get(instance_id)
    }

    /// The member that a request comes from, unless another has taken over its instance id.
    pub fn identify(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
    ) -> Result<&mut Member, ErrorCode> {
        match instance_id.map(|instance_id| self.holder_of(instance_id)) {
            Some(None) => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            Some(Some(holder)) if holder != member_id => Err(ErrorCode::FENCED_INSTANCE_ID),
            _ => self.members.get_mut(member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    pub fn accepts(&self, offers: &[Protocol], replaced: Option<&Member>) -> bool {
        fits_in(offers, replaced.map(|member| &*member.protocols), &self.support, self.len())
    }

    /// Each member votes for its favourite among the protocols that all support.
    pub fn elect_protocol(&self) -> Option<String> {
        let votes = self.members.values().filter_map(|member| {
            let mut names = member.protocols.iter().map(|offer| &offer.name);
            names.find(|name| self.support.count(*name) == self.len())
        });
        votes.collect::<Multiset<_>>().most_common().map(|name| (*name).clone())
    }

    pub fn rebalance_timeout_ms(&self) -> i32 {
        self.members.values().map(|member| member.rebalance_timeout_ms).max().unwrap_or(0)
    }
}
