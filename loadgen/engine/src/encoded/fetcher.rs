//! One consumer. It keeps a fetch in flight to each leader of its partitions, and reads only the
//! headers of the batches that come back, so it counts records without timing them.

use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_lite::future::or;
use futures_util::future::try_join_all;
use ringlog_client::unstable::Connection;
use ringlog_client::{Admin, Position, TopicPartition};
use ringlog_protocol::ErrorCode;
use ringlog_protocol::batch::batches;
use ringlog_protocol::messages::fetch::{FetchPartition, FetchTopic, PartitionData};

use super::plan::{BACK_OFF, find_leaders};
use super::routes::Leaders;
use super::settings;
use crate::clock::TICK;
use crate::consumer::ConsumerId;
use crate::shared::{Phase, lock};
use crate::worker::Worker;

/// A connection to a leader, and the consumer's partitions there.
type Source = (Connection, Vec<i32>);

struct Fetcher<'a> {
    worker: &'a Worker,
    id: ConsumerId,
    /// That of the run's own records. Those of others count with their size as it is stored.
    record_bytes: Option<f64>,
}

pub async fn run(worker: Rc<Worker>, id: ConsumerId, record_bytes: Option<f64>) {
    let (shared, fetcher) = (&worker.shared, Fetcher { worker: &worker, id, record_bytes });
    let Some(first) = worker.connected(fetcher.connect(&shared.plan().leaders[id.set]).await)
    else {
        return;
    };
    worker.reach(Phase::Running).await;
    let read = async {
        ringlog_runtime::sleep_until(shared.origin().expect("the run has begun").0).await;
        let mut connected = Ok(first);
        loop {
            let outcome =
                async { try_join_all(connected?.into_iter().map(|it| fetcher.read(it))).await };
            // Retention has overtaken it, which the findings will tell.
            let has_expired = |error: &anyhow::Error| {
                error.downcast_ref() == Some(&ErrorCode::OFFSET_OUT_OF_RANGE)
            };
            if let Some(error) = outcome.await.err().filter(|error| !has_expired(error)) {
                worker.note_read_error(&error);
            }
            ringlog_runtime::sleep(BACK_OFF).await;
            connected = fetcher.reconnect().await;
        }
    };
    or(worker.reach(Phase::Finished), read).await;
}

impl Fetcher<'_> {
    fn topic(&self) -> &String {
        &self.worker.shared.topics[self.id.set]
    }

    fn is_own(&self, partition: i32) -> bool {
        let (workload, partition) = (&self.worker.shared.workload, partition as u32);
        partition < workload.partitions && partition % workload.consumers == self.id.number
    }

    async fn connect(&self, leaders: &Leaders) -> Result<Vec<Source>> {
        let mut sources = Vec::new();
        for (address, led) in &leaders.0 {
            let own = Vec::from_iter(led.iter().copied().filter(|it| self.is_own(*it)));
            if !own.is_empty() {
                sources.push((
                    Connection::open(address, &self.worker.shared.plan().consumer).await?,
                    own,
                ));
            }
        }
        Ok(sources)
    }

    /// Also moves past whatever retention has removed meanwhile.
    async fn reconnect(&self) -> Result<Vec<Source>> {
        let shared = &self.worker.shared;
        let admin = Admin::connect(shared.plan().admin.clone()).await?;
        let own = (0..shared.workload.partitions as i32).filter(|it| self.is_own(*it));
        let own = Vec::from_iter(own.map(|it| TopicPartition::new(self.topic(), it)));
        let starts = admin.list_offsets(&own, Position::Beginning).await?;
        let checks = shared.checks(self.id.subscription, self.id.set);
        for (partition, &start) in own.iter().filter_map(|it| Some((it, starts.get(it)?))) {
            lock(&checks[partition.partition() as usize]).observe_batch(start..start);
        }
        let topic = std::slice::from_ref(self.topic());
        self.connect(&find_leaders(&admin, topic, shared.workload.partitions).await?[0]).await
    }

    /// Ends only with a failure.
    async fn read(&self, (connection, own): Source) -> Result<()> {
        let shared = &self.worker.shared;
        let checks = shared.checks(self.id.subscription, self.id.set);
        let (mut request, entry) = settings::fetch(&shared.workload);
        let partitions =
            own.iter().map(|&partition| FetchPartition { partition, ..entry.clone() }).collect();
        request.topics.push(FetchTopic {
            topic: self.topic().clone(),
            partitions,
            ..Default::default()
        });
        let hold = Duration::from_millis(request.max_wait_ms as u64);
        loop {
            while shared.consumers_paused.load(Ordering::Relaxed) {
                ringlog_runtime::sleep(TICK).await;
            }
            // A broker fills its answer in order, so the last partitions could otherwise starve.
            request.topics[0].partitions.rotate_left(1);
            for wanted in &mut request.topics[0].partitions {
                wanted.fetch_offset = lock(&checks[wanted.partition as usize]).next_offset();
            }
            let response = connection.send_held(&request, hold).await?;
            response.error_code.into_result().context("a fetch was refused")?;
            let fetched = response.responses.iter().flat_map(|topic| &topic.partitions);
            fetched
                .filter(|it| self.is_own(it.partition_index))
                .try_for_each(|it| self.count(it))?;
        }
    }

    fn count(&self, fetched: &PartitionData) -> Result<()> {
        fetched.error_code.into_result().context("a fetch was refused")?;
        let checks = self.worker.shared.checks(self.id.subscription, self.id.set);
        let mut check = lock(&checks[fetched.partition_index as usize]);
        let mut meter = self.worker.meter_now();
        for batch in batches(fetched.records.as_slice()) {
            let header = batch.context("a fetch brought no batch")?.header();
            let new = check.observe_batch(header.base_offset().0..header.next_offset().0);
            if new > 0 && !header.is_control() {
                // Compaction leaves a batch fewer records than offsets.
                let records = new.min(header.record_count().max(0) as u64);
                let bytes = self
                    .record_bytes
                    .map_or(header.size_bytes() as f64, |each| each * records as f64);
                meter.read(self.id.subscription, records, bytes.round() as u64);
            }
        }
        Ok(())
    }
}
