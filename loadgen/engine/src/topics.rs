//! The topics and groups of one run. Only what this run created is ever removed.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, stream};
use ringlog_client::{ErrorCode, NewTopic, Position, TopicPartition};

use super::space;
use super::target::Target;
use crate::check::LogBounds;
use crate::interrupt;
use crate::records::RunId;
use crate::slowest::Place;
use ringlog_loadgen_model::console;
use ringlog_loadgen_model::workload::Workload;

/// How long a broker gets for each thing that is created or removed.
const CREATE_TIMEOUT: Duration = Duration::from_secs(60);
const REMOVE_TIMEOUT: Duration = Duration::from_secs(10);
/// How many topics are being created or removed at a time.
const AT_ONCE: usize = 128;
/// One request asks for the offsets of at most this many partitions.
const PARTITIONS_PER_REQUEST: usize = 10_000;
/// More names than this are left out of a message.
const MAX_NAMED: usize = 5;

pub fn group_id(run: RunId, group: usize, set: usize) -> String {
    format!("ringlog-loadgen-{:08x}-{set}-group-{group}", run.0)
}

pub fn transactional_id(run: RunId, producer: u32, set: usize) -> String {
    format!("ringlog-loadgen-{:08x}-{set}-producer-{producer}", run.0)
}

pub struct Topics<'a> {
    target: &'a Target,
    pub run: RunId,
    pub names: Vec<String>,
    partitions: u32,
    groups: Vec<String>,
    created: Vec<String>,
}

impl<'a> Topics<'a> {
    pub fn new(target: &'a Target, run: RunId) -> Self {
        Self {
            target,
            run,
            names: Vec::new(),
            partitions: 0,
            groups: Vec::new(),
            created: Vec::new(),
        }
    }

    /// The index of one of several topics, which its name ends in.
    pub fn index_of(name: &str) -> Option<usize> {
        name.rsplit_once('-')?.1.parse().ok()
    }

    /// Creates the workload's topics, or finds the one that it names. The workload takes on their shape.
    pub async fn create(&mut self, workload: &mut Workload) -> Result<()> {
        let nodes = self.target.broker.nodes;
        ensure!(
            workload.replication_factor as usize <= nodes,
            "replication-factor is {}, but the cluster has {nodes} broker{}",
            workload.replication_factor,
            if nodes == 1 { "" } else { "s" }
        );
        let own_name = |index| format!("ringlog-loadgen-{:08x}-{index}", self.run.0);
        self.names = match &workload.topic {
            Some(name) => vec![name.clone()],
            None => (0..workload.topics).map(own_name).collect(),
        };
        if workload.topic.is_none() || !workload.only_consumes() {
            self.create_missing(workload).await?;
        }
        let name = &self.names[0];
        let partitions = self.target.admin.describe_topic(name).await?.partitions;
        workload.replication_factor =
            partitions.first().context("it has no partitions")?.replicas.len() as u32;
        workload.partitions = partitions.len() as u32;
        self.partitions = workload.partitions;
        let sets = || 0..workload.topic_sets() as usize;
        let groups = (0..workload.groups as usize).flat_map(|it| sets().map(move |set| (it, set)));
        self.groups = groups.map(|(group, set)| group_id(self.run, group, set)).collect();
        if self.created.is_empty() {
            self.vet(workload).await?;
            workload.topic_configs.clear();
        }
        // From here on, its records can be ours.
        self.target.may_append.update(|may| may || workload.topic.is_some());
        Ok(())
    }

    /// Whether they are new, and not somebody's.
    pub fn are_own(&self) -> bool {
        !self.created.is_empty()
    }

    async fn create_missing(&mut self, workload: &Workload) -> Result<()> {
        let (admin, configs) = (&self.target.admin, space::topic_configs(workload));
        let create = async |name: &String| {
            let topic = NewTopic::new(name, workload.partitions as i32);
            let mut topic = match workload.replication_factor {
                0 => topic.default_replication_factor(),
                replicas => topic.replication_factor(replicas as i16),
            };
            for (key, value) in &configs {
                topic = topic.config(key, value);
            }
            let answer = ringlog_runtime::timeout(CREATE_TIMEOUT, admin.create_topic(&topic)).await;
            match answer.with_context(|| format!("cannot create the topic {name}"))? {
                Ok(()) => Ok(Some(name.clone())),
                Err(error)
                    if error.code() == Some(ErrorCode::TOPIC_ALREADY_EXISTS)
                        && workload.topic.is_some() =>
                {
                    Ok(None)
                }
                Err(error) => bail!(error),
            }
        };
        for names in self.names.chunks(AT_ONCE) {
            // All are waited for, even after a failure, so that each new one is removed again.
            let outcomes = futures_util::future::join_all(names.iter().map(create)).await;
            self.created.extend(outcomes.iter().flatten().flatten().cloned());
            outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))?;
            ensure!(!interrupt::is_requested(), interrupt::Interrupted);
        }
        Ok(())
    }

    /// Refuses to write into somebody's records unasked, or to read none.
    async fn vet(&self, workload: &Workload) -> Result<()> {
        let name = &self.names[0];
        let bounds = self.bounds().await?;
        let was_written = bounds.iter().any(|log| log.end_offset > 0);
        match workload.only_consumes() {
            true => ensure!(
                bounds.iter().any(|log| log.end_offset > log.start_offset),
                "the topic {name} has no records to read"
            ),
            false => ensure!(
                !was_written || self.target.may_append.get(),
                "the topic {name} is in use, and its readers would get the test's records. \
                 Give --append to write to it all the same, or --producers 0 to only read it"
            ),
        }
        console::eprint_line(&format!(
            "Using the topic {name} as it is, with {} partitions.",
            self.partitions
        ));
        Ok(())
    }

    /// For each partition of each topic, the idle round trip to its leader. The first topic has an
    /// exact answer, and for the others the longest to any broker stands in.
    pub async fn round_trips_us(&self) -> impl Fn(Place) -> f64 + use<> {
        let members = &self.target.broker.members;
        let longest = members.iter().filter_map(|node| node.round_trip_us).fold(0.0, f64::max);
        let described = self.target.admin.describe_topic(&self.names[0]).await;
        let to_leaders: Vec<_> = (described.into_iter().flat_map(|topic| topic.partitions))
            .map(|it| members.iter().find(|node| Some(node.id) == it.leader)?.round_trip_us)
            .collect();
        move |place| {
            let known = to_leaders.get(place.partition as usize).filter(|_| place.topic == 0);
            known.copied().flatten().unwrap_or(longest)
        }
    }

    /// The offsets that each partition holds now, by topic and then partition.
    pub async fn bounds(&self) -> Result<Vec<LogBounds>> {
        let of_topic = |name| {
            (0..self.partitions as i32).map(move |partition| TopicPartition::new(name, partition))
        };
        let partitions: Vec<_> = self.names.iter().map(String::as_str).flat_map(of_topic).collect();
        let mut bounds = Vec::new();
        for partitions in partitions.chunks(PARTITIONS_PER_REQUEST) {
            let starts = self.target.admin.list_offsets(partitions, Position::Beginning).await?;
            let ends = self.target.admin.list_offsets(partitions, Position::End).await?;
            for partition in partitions {
                let found = starts.get(partition).zip(ends.get(partition));
                let (&start_offset, &end_offset) =
                    found.context("the broker left out a partition")?;
                bounds.push(LogBounds { start_offset, end_offset });
            }
        }
        Ok(bounds)
    }

    /// Removes them, unless they are to be kept.
    pub async fn remove(self) {
        match self.target.spec.keeps_topics {
            true if self.are_own() => {
                console::eprint_line(&format!("Kept {}.", list(&self.created)))
            }
            true => {}
            false => self.discard().await,
        }
    }

    /// Whatever cannot be removed is named, and does not cost the run its result.
    pub async fn discard(self) {
        let admin = &self.target.admin;
        let mut groups = stream::iter(&self.groups)
            .map(|group| ringlog_runtime::timeout(REMOVE_TIMEOUT, admin.delete_group(group)))
            .buffered(AT_ONCE);
        // A group that stays behind is empty, and expires by itself.
        while let Some(Ok(_)) = groups.next().await {}
        let mut removals = stream::iter(&self.created)
            .map(|name| ringlog_runtime::timeout(REMOVE_TIMEOUT, admin.delete_topic(name)))
            .buffered(AT_ONCE)
            .enumerate();
        while let Some((index, removal)) = removals.next().await {
            if let Err(error) = removal.map_err(anyhow::Error::from).and_then(|it| Ok(it?)) {
                let left = list(&self.created[index..]);
                return console::eprint_line(&format!("Could not remove {left}: {error}."));
            }
        }
    }
}

fn list(names: &[String]) -> String {
    match names.split_at_checked(MAX_NAMED).filter(|(_, more)| !more.is_empty()) {
        Some((first, more)) => format!("the topics {} and {} more", first.join(", "), more.len()),
        None if names.len() == 1 => format!("the topic {}", names[0]),
        None => format!("the topics {}", names.join(", ")),
    }
}
