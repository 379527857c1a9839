//! One replica of a partition on its shard: its state machine, and the readers that are waiting on it.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::fmt;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use ringlog_partition::{PartitionError, PartitionMachine, PartitionName};
use ringlog_protocol::LeaderEpoch;
use ringlog_replica::Replica;
use ringlog_runtime::sync::Notify;
use ringlog_storage::Log;

use super::PartitionKey;
use super::delayed_produce::Ticket;
use super::session::consumer::ReadRequest;
use super::session::follower::FollowerRead;
use super::session::subscribers::Subscribers;

pub type Machine = PartitionMachine<Ticket>;

/// [`log`](Self::log), [`replica`](Self::replica) and [`machine`](Self::machine) borrow the same cell. Never hold one
/// across a wait or a call on the shard, or `log` together with another.
pub struct Partition {
    pub key: PartitionKey,
    pub topic_name: Arc<str>,
    this: Weak<Self>,
    pub(super) machine: RefCell<Machine>,
    /// Notified when a truncation has given the log back.
    pub(super) truncated: Notify,
    pub(super) consumers: RefCell<Subscribers<ReadRequest>>,
    pub(super) followers: RefCell<Subscribers<FollowerRead>>,
    /// Its [traffic](super::load) in this round.
    pub(super) work: Cell<u64>,
    /// How many tasks [keep it](super::Shard::anchor) on this shard.
    pub(super) anchors: Cell<usize>,
    /// Whether it has been handed over, and only a retired state machine is left.
    pub(super) has_moved: Cell<bool>,
}

impl Partition {
    pub(super) fn new(machine: Machine) -> Rc<Self> {
        let PartitionName { key, topic_name } = machine.name().clone();
        Rc::new_cyclic(|this| Self {
            key,
            topic_name,
            this: this.clone(),
            machine: RefCell::new(machine),
            truncated: Notify::new(),
            consumers: RefCell::default(),
            followers: RefCell::default(),
            work: Cell::new(0),
            anchors: Cell::new(0),
            has_moved: Cell::new(false),
        })
    }

    #[inline]
    pub(super) fn shared(&self) -> Rc<Self> {
        self.this.upgrade().expect("it is borrowed")
    }

    /// To look at. Changes go through [`Shard::step`](super::Shard::step).
    #[inline]
    pub fn machine(&self) -> Ref<'_, Machine> {
        self.machine.borrow()
    }

    /// The log, unless the partition has gone meanwhile.
    #[inline]
    pub fn log(&self) -> Result<RefMut<'_, Log>, PartitionError> {
        RefMut::filter_map(self.machine.borrow_mut(), |machine| machine.log_mut().ok()).map_err(
            |_| if self.has_moved.get() { PartitionError::Moved } else { PartitionError::Unknown },
        )
    }

    /// [`log`](Self::log), unless it is known to be damaged.
    #[inline]
    pub(super) fn sound_log(&self) -> Result<RefMut<'_, Log>, PartitionError> {
        self.machine().check_sound()?;
        self.log()
    }

    #[inline]
    pub fn replica(&self) -> Ref<'_, Replica> {
        Ref::map(self.machine(), Machine::replica)
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.replica().leader_epoch()
    }

    pub(super) async fn await_log(&self) {
        self.truncated.until(|| !self.machine().is_truncating()).await;
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.topic_name, self.key.index)
    }
}
