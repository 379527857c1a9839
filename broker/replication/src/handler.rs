//! A follower's part in the client's fetch loop. The next request is the acknowledgement of the last
//! response, so it leaves as soon as that is stored.

use std::cell::RefMut;
use std::ops::DerefMut;
use std::rc::Rc;
use std::time::Duration;

use ringlog_client::unstable::{Connection, FetchHandler, FetchSession, NextStep};
use ringlog_protocol::messages::fetch::{FetchRequest, FetchResponse, ReplicaState};
use ringlog_protocol::{BrokerEpoch, ErrorCode};
use ringlog_runtime::{sleep, timeout};
use ringlog_shard::Partition;
use uuid::Uuid;

use super::fetcher::{FAILURES_WORTH_LOGGING, ReplicaFetcher};
use super::peer::{self, Failure};

/// A new partition waits this long for the leader to answer a request that it is holding. After
/// that, starting afresh on a new connection is quicker.
const HELD_REQUEST_TIMEOUT: Duration = Duration::from_millis(20);

/// A new connection has to name every partition again, which for each of many new topics would be
/// quadratic. So while more are expected, requests are held only this long.
const BRIEF_MAX_WAIT_MS: i32 = 10;

/// Such a request is given up only if its leader seems to have vanished.
const BRIEF_REQUEST_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct FollowerHandler {
    fetcher: Rc<ReplicaFetcher>,
    /// This broker's epoch when the connection was opened, to which the leader ties the session.
    broker_epoch: BrokerEpoch,
    /// A request that is made while behind is not held, so there is no point in abandoning it.
    may_be_held: bool,
    /// Empty between requests, and kept for its allocation.
    due: Vec<Rc<Partition>>,
}

impl FollowerHandler {
    pub(super) fn new(fetcher: Rc<ReplicaFetcher>) -> Self {
        Self { fetcher, broker_epoch: BrokerEpoch::NONE, may_be_held: false, due: Vec::new() }
    }

    fn current_broker_epoch(&self) -> BrokerEpoch {
        let shard = &self.fetcher.shard;
        shard.image().broker(shard.config().node_id).map_or(BrokerEpoch::NONE, |it| it.epoch)
    }

    fn max_wait_ms(&self) -> i32 {
        let states = &mut *self.fetcher.states();
        let delay_ms = states.end_delays().map_or(u128::MAX, |delay| delay.as_millis() + 1);
        let configured_ms = self.fetcher.shard.config().replica_fetch_wait_max_ms;
        let wait_ms = delay_ms.min(configured_ms as u128) as i32;
        if states.has_due() {
            0
        } else if states.expects_more() {
            wait_ms.min(BRIEF_MAX_WAIT_MS)
        } else {
            wait_ms
        }
    }
}

impl FetchHandler for FollowerHandler {
    type Key = (Uuid, i32);
    type Error = Failure;

    /// The first with both topic ids and the follower's broker epoch.
    const VERSION: Option<i16> = Some(15);

    fn session(&mut self) -> impl DerefMut<Target = FetchSession<Self::Key>> {
        RefMut::map(self.fetcher.states(), |states| &mut states.session)
    }

    fn is_finished(&self) -> bool {
        self.fetcher.states().is_empty() || self.fetcher.shard.is_stopping()
    }

    async fn connect(&mut self) -> Result<Connection, Failure> {
        self.fetcher.states().restart_session();
        let ReplicaFetcher { shard, leader, .. } = &*self.fetcher;
        let connection = peer::pool(shard).open_dedicated(&peer::address(shard, *leader)?).await?;
        (self.broker_epoch, self.may_be_held) = (self.current_broker_epoch(), false);
        Ok(connection)
    }

    async fn prepare(
        &mut self,
        _: &Rc<Connection>,
        request: &mut FetchRequest,
    ) -> Result<NextStep, Failure> {
        if self.current_broker_epoch() != self.broker_epoch {
            return Ok(NextStep::Reconnect);
        }
        let fetcher = &self.fetcher;
        fetcher.states().end_delays();
        fetcher.store_due().await;
        fetcher.states().take_due(&mut self.due);
        let config = fetcher.shard.config();
        for partition in self.due.drain(..) {
            if let Some(position) = fetcher.fetch_position(&partition) {
                fetcher.states().fetch_from(
                    partition.key,
                    position,
                    config.replica_fetch_max_bytes,
                );
            }
        }
        request.replica_state =
            ReplicaState { replica_id: config.node_id.0, replica_epoch: self.broker_epoch.0 };
        request.min_bytes = 1;
        request.max_bytes = config.replica_fetch_response_max_bytes;
        request.max_wait_ms = self.max_wait_ms();
        Ok(NextStep::Fetch)
    }

    async fn abandon(&self, request: &FetchRequest) {
        // A leader that has vanished may be given partitions again before the request fails.
        let is_outdated =
            || self.is_finished() || self.may_be_held && self.fetcher.states().has_due();
        self.fetcher.woken.until(is_outdated).await;
        let is_brief = request.max_wait_ms <= BRIEF_MAX_WAIT_MS && !self.is_finished();
        sleep(if is_brief { BRIEF_REQUEST_TIMEOUT } else { HELD_REQUEST_TIMEOUT }).await;
    }

    async fn process(
        &mut self,
        _: &Rc<Connection>,
        response: FetchResponse,
    ) -> Result<(), Failure> {
        self.may_be_held = !self.fetcher.process_response(response.responses);
        Ok(())
    }

    fn rejected(code: ErrorCode) -> Failure {
        Failure::Rejected(code)
    }

    async fn back_off(&mut self, failure: Failure, failures: u32) {
        if failures == FAILURES_WORTH_LOGGING {
            tracing::warn!("cannot fetch from node {}: {failure}", self.fetcher.leader);
        }
        let _ = timeout(self.fetcher.backoff(failures), self.fetcher.woken.notified()).await;
    }
}
