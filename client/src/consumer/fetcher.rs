//! The task that fetches from one broker. It stays one response ahead of the application, so the
//! next records travel while the last are processed, and at most two responses are held.

use std::mem;
use std::ops::DerefMut;
use std::rc::Rc;

use futures_lite::FutureExt;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchResponse};
use ringlog_runtime::{sleep, spawn};

use super::aborted::AbortedTransactions;
use super::assignment::{FetchState, Version};
use super::shared::Shared;
use super::truncation;
use crate::TopicPartition;
use crate::config::{Isolation, OffsetReset};
use crate::error::{Error, Result};
use crate::fetch::{FetchHandler, FetchSession, NextStep, run_fetch_loop};
use crate::net::{Address, Connection};

struct Fetcher {
    shared: Rc<Shared>,
    address: Address,
    session: FetchSession<TopicPartition>,
    /// The assignment's version at the last request.
    requested_at: Version,
    /// For the last two responses. Clones live on in the assignment until a response has been handed out.
    older: Rc<()>,
    newer: Rc<()>,
}

/// Starts a fetcher for a broker, unless it has one. It ends once the broker leads none of the
/// consumer's partitions.
pub fn ensure(shared: &Rc<Shared>, address: &Address) {
    if !shared.fetchers.borrow_mut().insert(address.clone()) {
        return;
    }
    let (shared, address) = (shared.clone(), address.clone());
    spawn(async move {
        let (session, requested_at, older, newer) = Default::default();
        let mut fetcher =
            Fetcher { shared: shared.clone(), address, session, requested_at, older, newer };
        shared.until_dropped().or(run_fetch_loop(&mut fetcher)).await;
        shared.fetchers.borrow_mut().remove(&fetcher.address);
    });
}

fn is_buffered(response: &Rc<()>) -> bool {
    Rc::strong_count(response) > 1
}

impl FetchHandler for Fetcher {
    type Key = TopicPartition;
    type Error = Error;

    fn session(&mut self) -> impl DerefMut<Target = FetchSession<TopicPartition>> {
        &mut self.session
    }

    fn is_finished(&self) -> bool {
        !self.shared.assignment.borrow().partitions.values().any(|it| it.is_led_by(&self.address))
    }

    async fn connect(&mut self) -> Result<Connection> {
        self.shared.cluster.open(&self.address).await
    }

    async fn prepare(
        &mut self,
        _: &Rc<Connection>,
        request: &mut FetchRequest,
    ) -> Result<NextStep> {
        if !is_buffered(&self.older) {
            self.update_session();
        }
        if is_buffered(&self.older) || self.session.is_empty() {
            self.shared.fetcher_wake.notified().await;
            return Ok(NextStep::Skip);
        }
        let config = &self.shared.config;
        request.max_wait_ms = config.fetch_max_wait.as_millis() as i32;
        request.min_bytes = config.fetch_min_bytes as i32;
        request.max_bytes = config.fetch_max_bytes as i32;
        request.isolation_level = config.isolation as i8;
        Ok(NextStep::Fetch)
    }

    async fn process(
        &mut self,
        connection: &Rc<Connection>,
        response: FetchResponse,
    ) -> Result<()> {
        truncation::check(&self.shared, connection, &response, self.requested_at).await?;
        let has_errors = !self.store(response, self.requested_at, &self.older);
        if is_buffered(&self.older) {
            mem::swap(&mut self.older, &mut self.newer);
        } else if has_errors {
            // A broker answers at once when a partition has an error, so this would spin.
            sleep(self.shared.config.client.backoff(1)).await;
        }
        Ok(())
    }

    fn rejected(code: ErrorCode) -> Error {
        Error::broker("fetch", code, None)
    }

    /// The partitions' leaders are looked up again, which finishes this fetcher.
    async fn back_off(&mut self, failure: Error, _: u32) {
        self.shared.record_failure(failure);
        sleep(self.shared.config.client.backoff(1)).await;
        for partition in self.shared.assignment.borrow_mut().partitions.values_mut() {
            partition.leader.take_if(|leader| *leader == self.address);
        }
        self.shared.lookup_needed.request();
    }
}

impl Fetcher {
    fn update_session(&mut self) {
        let (config, assignment) = (&self.shared.config, self.shared.assignment.borrow());
        // Within a session a broker tells a high watermark once. A seek or a new assignment may have discarded that.
        if mem::replace(&mut self.requested_at, assignment.version) != assignment.version {
            self.session.reset();
        }
        let led = assignment.partitions.iter().filter(|(_, it)| it.is_led_by(&self.address));
        self.session.set_all(led.filter_map(|(name, partition)| {
            let wanted = FetchPartition {
                partition: name.partition(),
                fetch_offset: assignment.fetch_offset(name, partition)?,
                partition_max_bytes: config.partition_fetch_bytes as i32,
                ..Default::default()
            };
            Some((name, wanted))
        }));
    }

    /// Says whether no partition had an error.
    fn store(&self, response: FetchResponse, requested_at: Version, token: &Rc<()>) -> bool {
        let shared = &self.shared;
        let assignment = &mut *shared.assignment.borrow_mut();
        let mut all_is_well = true;
        for topic in response.responses {
            let first = TopicPartition::new(&topic.topic, 0);
            for data in topic.partitions {
                let name = first.sibling(data.partition_index);
                let Some(partition) = assignment.unchanged_since(&name, requested_at) else {
                    continue;
                };
                if data.error_code.is_ok() {
                    partition.high_watermark = Some(data.high_watermark);
                    let (readable_end, aborted) = match shared.config.isolation {
                        Isolation::Uncommitted => (data.high_watermark, None),
                        Isolation::Committed => {
                            (data.last_stable_offset, data.aborted_transactions)
                        }
                    };
                    partition.readable_end = Some(readable_end);
                    let aborted = AbortedTransactions::new(aborted.unwrap_or_default());
                    assignment.store(name, requested_at, data.records.into_bytes(), aborted, token);
                    continue;
                }
                all_is_well = false;
                match (data.error_code, partition.fetch_state) {
                    // Records that were fetched before must be handed out before any reset.
                    (ErrorCode::OFFSET_OUT_OF_RANGE, FetchState::At { position, fetch_offset }) => {
                        if position >= fetch_offset {
                            if shared.config.offset_reset != OffsetReset::Fail {
                                tracing::warn!(
                                    "{name} has no offset {position}, so auto.offset.reset applies"
                                );
                            }
                            assignment.reset(&name);
                        }
                    }
                    (code, _) => {
                        partition.leader = None;
                        shared.record_failure(Error::broker(
                            format_args!("fetch {name}"),
                            code,
                            None,
                        ));
                    }
                }
                shared.lookup_needed.request();
            }
        }
        shared.poll_wake.notify();
        all_is_well
    }
}
