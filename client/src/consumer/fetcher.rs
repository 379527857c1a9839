//! The task that fetches from one broker. It stays one response ahead of the application, so the
//! next records travel while the last are processed, and at most two responses are held.

use std::rc::Rc;

use futures_lite::FutureExt;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchResponse, FetchTopic};
use ringlog_runtime::{sleep, spawn};

use super::aborted::Aborted;
use super::assignment::{Cursor, Version};
use super::shared::Shared;
use super::truncation;
use crate::TopicPartition;
use crate::config::{Isolation, OffsetReset};
use crate::error::{Error, Result, check};
use crate::net::{Address, Connection};
use crate::types::by_topic;

struct Fetcher {
    shared: Rc<Shared>,
    address: Address,
    /// A broker fills a response in the order of the request, so the start moves round.
    rotation: usize,
}

/// Starts a fetcher for a broker, unless it has one. It ends once the broker leads none of the
/// consumer's partitions.
pub fn ensure(shared: &Rc<Shared>, address: &Address) {
    if !shared.fetchers.borrow_mut().insert(address.clone()) {
        return;
    }
    let (shared, address) = (shared.clone(), address.clone());
    spawn(async move {
        let mut fetcher = Fetcher { shared: shared.clone(), address, rotation: 0 };
        shared.until_dropped().or(fetcher.run()).await;
    });
}

impl Fetcher {
    async fn run(&mut self) {
        if let Err(failure) = self.fetch_while_leader().await {
            self.shared.note_failure(failure);
            sleep(self.shared.config.client.backoff(1)).await;
            for partition in self.shared.assignment.borrow_mut().partitions.values_mut() {
                partition.leader.take_if(|leader| *leader == self.address);
            }
            self.shared.locate.ask();
        }
        self.shared.fetchers.borrow_mut().remove(&self.address);
    }

    async fn fetch_while_leader(&mut self) -> Result<()> {
        let shared = self.shared.clone();
        let connection: Connection = shared.cluster.open(&self.address).await?;
        // Each lives on in the assignment until its response has been handed out.
        let (mut older, mut newer) = (Rc::new(()), Rc::new(()));
        let is_held = |response: &Rc<()>| Rc::strong_count(response) > 1;
        loop {
            shared.fetcher_wake.until(|| !is_held(&older)).await;
            let Some(request) = self.request() else { return Ok(()) };
            if request.topics.is_empty() {
                shared.fetcher_wake.notified().await;
                continue;
            }
            let asked_in = shared.assignment.borrow().version;
            let response = connection.send_held(&request, shared.config.fetch_max_wait).await?;
            check(response.error_code, "fetch")?;
            truncation::check(&shared, &connection, &response, asked_in).await?;
            let is_fruitless = !self.store(response, asked_in, &older);
            if is_held(&older) {
                (older, newer) = (newer, older);
            } else if is_fruitless {
                // A broker answers at once when a partition has an error, so this would spin.
                sleep(shared.config.client.backoff(1)).await;
            }
        }
    }

    /// `None` if this broker leads none of the partitions.
    fn request(&mut self) -> Option<FetchRequest> {
        let (config, assignment) = (&self.shared.config, self.shared.assignment.borrow());
        let led = assignment.partitions.iter();
        let mut led = led.filter(|(_, p)| p.leader.as_ref() == Some(&self.address)).peekable();
        led.peek()?;
        let wanted = led.filter_map(|(name, partition)| {
            let entry = FetchPartition {
                partition: name.partition(),
                fetch_offset: assignment.fetch_offset(name, partition)?,
                partition_max_bytes: config.partition_fetch_bytes as i32,
                ..Default::default()
            };
            Some((name, entry))
        });
        let mut wanted: Vec<_> = wanted.collect();
        self.rotation = (self.rotation + 1) % wanted.len().max(1);
        wanted.rotate_left(self.rotation);
        let topics = by_topic(wanted).map(|(topic, partitions)| FetchTopic {
            topic,
            partitions,
            ..Default::default()
        });
        Some(FetchRequest {
            max_wait_ms: config.fetch_max_wait.as_millis() as i32,
            min_bytes: config.fetch_min_bytes as i32,
            max_bytes: config.fetch_max_bytes as i32,
            isolation_level: config.isolation as i8,
            topics: topics.collect(),
            ..Default::default()
        })
    }

    /// Says whether no partition had an error.
    fn store(&self, response: FetchResponse, asked_in: Version, token: &Rc<()>) -> bool {
        let shared = &self.shared;
        let assignment = &mut *shared.assignment.borrow_mut();
        let mut all_is_well = true;
        for topic in response.responses {
            let first = TopicPartition::new(&topic.topic, 0);
            for data in topic.partitions {
                let name = first.sibling(data.partition_index);
                let Some(partition) = assignment.unmoved(&name, asked_in) else { continue };
                if data.error_code.is_ok() {
                    partition.high_watermark = Some(data.high_watermark);
                    let (readable_end, aborted) = match shared.config.isolation {
                        Isolation::Uncommitted => (data.high_watermark, None),
                        Isolation::Committed => {
                            (data.last_stable_offset, data.aborted_transactions)
                        }
                    };
                    partition.readable_end = Some(readable_end);
                    let aborted = Aborted::new(aborted.unwrap_or_default());
                    assignment.store(name, asked_in, data.records.into_bytes(), aborted, token);
                    continue;
                }
                all_is_well = false;
                match (data.error_code, partition.cursor) {
                    // Records that were fetched before must be handed out before any reset.
                    (ErrorCode::OFFSET_OUT_OF_RANGE, Cursor::At { position, fetch_offset }) => {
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
                        shared.note_failure(Error::broker(
                            format_args!("fetch {name}"),
                            code,
                            None,
                        ));
                    }
                }
                shared.locate.ask();
            }
        }
        shared.poll_wake.notify();
        all_is_well
    }
}
