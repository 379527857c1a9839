//! How handlers ask the authorizer, and write the audit log. Without an authorizer a question costs one branch.

use std::fmt::Display;

use ringlog_authorizer::{Denied, Operation, Operations, Requester, Resource, audit};
use ringlog_metadata::{Image, Topic};
use ringlog_protocol::ErrorCode;
use ringlog_runtime::spawn;
use uuid::Uuid;

use super::Context;
use super::client::TopicRights;

/// A connection that uses more topics than this asks the table about the rest each time.
const REMEMBERED_TOPICS_MAX: usize = 256;

/// In place of the authorized operations, when the client did not ask for them.
const OPERATIONS_OMITTED: i32 = i32::MIN;

/// How a client comes by a right on the cluster that stands in for one on each topic or group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ClusterRight {
    Lacking,
    /// By `allow.everyone.if.no.acl.found`, which must not undo a DENY on the topic or group.
    ForWantOfAcls,
    Granted,
}

impl ClusterRight {
    /// Whether it stands in for `operation` on `resource`.
    #[inline]
    pub(super) fn covers(
        self,
        context: &Context,
        operation: Operation,
        resource: Resource<'_>,
    ) -> bool {
        match self {
            Self::Lacking => false,
            Self::ForWantOfAcls => !context.is_denied(operation, resource),
            Self::Granted => true,
        }
    }

    /// For a node that copies a topic's records.
    #[inline]
    pub(super) fn require_read(
        self,
        context: &Context,
        image: &Image,
        topic: &Topic,
    ) -> Result<(), Denied> {
        match self.covers(context, Operation::Read, Resource::Topic(&topic.name)) {
            true => Ok(()),
            false => context.require_on(Operation::Read, image, topic),
        }
    }
}

impl Context {
    /// Whether the client may do this. A denial is logged.
    pub(crate) fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.require(operation, resource).is_ok()
    }

    /// [`may`](Self::may), with an error that converts to a wire code or to the controller's error.
    pub(crate) fn require(
        &self,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), Denied> {
        self.check_rights(self.rights(resource), operation, resource)
    }

    /// [`may`](Self::may) without the log line: for what a listing leaves out, and for a right that another can
    /// stand in for.
    pub(crate) fn holds(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.rights(resource).contains(operation)
    }

    /// [`require`](Self::require) for the data path, where the connection remembers the answer.
    #[inline]
    pub(super) fn require_on(
        &self,
        operation: Operation,
        image: &Image,
        topic: &Topic,
    ) -> Result<(), Denied> {
        if !self.shard.config().access.is_on() {
            return Ok(());
        }
        self.check_rights(self.cached_rights(image, topic), operation, Resource::Topic(&topic.name))
    }

    /// [`require`](Self::require) for a topic that is named by its id, unless that is nil.
    pub(super) fn require_by_name_or_id(
        &self,
        operation: Operation,
        name: &str,
        id: Uuid,
    ) -> Result<(), ErrorCode> {
        if !self.shard.config().access.is_on() {
            return Ok(());
        }
        let image = self.shard.image();
        let name = match id.is_nil() {
            true => name,
            false => &image.topic_by_id(id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?.name,
        };
        Ok(self.require(operation, Resource::Topic(name))?)
    }

    /// [`require`](Self::require) on a topic, for which the same right on the cluster will do.
    pub(super) fn require_here_or_on_cluster(
        &self,
        operation: Operation,
        topic: &str,
    ) -> Result<(), Denied> {
        match self.cluster_right(operation).covers(self, operation, Resource::Topic(topic)) {
            true => Ok(()),
            false => self.require(operation, Resource::Topic(topic)),
        }
    }

    /// For the offsets of a topic, which the cluster's own nodes may ask about too. Only an ACL makes a node of a
    /// client here, and a DENY on the topic holds for it all the same.
    pub(super) fn require_describe_offsets(&self, topic: &str) -> Result<(), Denied> {
        let (operation, topic) = (Operation::Describe, Resource::Topic(topic));
        let is_node = self.cluster_right(Operation::ClusterAction) == ClusterRight::Granted;
        match is_node && !self.is_denied(operation, topic) {
            true => Ok(()),
            false => self.require(operation, topic),
        }
    }

    pub(super) fn cluster_right(&self, operation: Operation) -> ClusterRight {
        let config = &self.shard.config().access;
        let matching_operations = |requester: Requester<'_>| {
            self.shard.image().acls().matching_operations(config, requester, Resource::Cluster)
        };
        if !self.holds(operation, Resource::Cluster) {
            ClusterRight::Lacking
        } else if config.is_on() && self.client.asking(matching_operations).is_none() {
            ClusterRight::ForWantOfAcls
        } else {
            ClusterRight::Granted
        }
    }

    /// Whether an ACL denies it, as opposed to none allowing it.
    fn is_denied(&self, operation: Operation, resource: Resource<'_>) -> bool {
        let config = &self.shard.config().access;
        let matching_operations = |requester: Requester<'_>| {
            self.shard.image().acls().matching_operations(config, requester, resource)
        };
        config.is_on()
            && self
                .client
                .asking(matching_operations)
                .is_some_and(|it| it.denied.contains(operation))
    }

    pub(super) fn may_write_some_topic(&self) -> bool {
        let config = &self.shard.config().access;
        let ask = |requester: Requester<'_>| {
            self.shard.image().acls().may_write_some_topic(config, requester)
        };
        !config.is_on() || self.client.asking(ask)
    }

    /// The field of a response that says what the client may do to `resource`.
    pub(super) fn authorized_operations(&self, is_asked: bool, resource: Resource<'_>) -> i32 {
        if !is_asked {
            return OPERATIONS_OMITTED;
        }
        let rights = self.rights(resource) & resource.operations();
        if rights.contains(Operation::Describe) { rights.bits() } else { 0 }
    }

    /// Logs that the client asked for a change, and what came of it. `what` reads on from "asked to", as in
    /// `delete topic "orders"`. It must hold no secret, and text from outside only as `Quoted`.
    pub(crate) fn audit(&self, what: impl Display, outcome: ErrorCode) {
        audit::change(&self.client.principal(), self.client.peer, &what, outcome);
    }

    /// Runs `change` as a task of its own. A request's work is dropped with its connection, and a client that hung up
    /// at the right moment would have its change made and never [logged](Self::audit).
    pub(super) fn run_detached<F: Future + 'static>(
        self,
        change: impl FnOnce(Self) -> F + 'static,
    ) -> impl Future<Output = F::Output> {
        let shard = self.shard.clone();
        shard.remote(|reply| spawn(async move { reply.send(change(self).await) }))
    }

    fn rights(&self, resource: Resource<'_>) -> Operations {
        self.client.rights(&self.shard, resource)
    }

    fn cached_rights(&self, image: &Image, topic: &Topic) -> Operations {
        let TopicRights { image_version, known } = &mut *self.client.topic_rights.borrow_mut();
        if std::mem::replace(image_version, image.version()) != image.version() {
            known.clear();
        }
        known.get(&topic.ordinal).copied().unwrap_or_else(|| {
            let rights = self
                .client
                .asking(|requester| image.rights(requester, Resource::Topic(&topic.name)));
            if known.len() < REMEMBERED_TOPICS_MAX {
                known.insert(topic.ordinal, rights);
            }
            rights
        })
    }

    fn check_rights(
        &self,
        rights: Operations,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), Denied> {
        if rights.contains(operation) {
            return Ok(());
        }
        audit::denial(&self.client.principal(), self.client.peer, operation, resource);
        Err(Denied { operation, kind: resource.kind() })
    }
}
