//! From two rounds of the nodes' counts to rates for the whole cluster. The field names are those of `--json`, which
//! later releases keep.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use ringlog_common::clock::now_ms;
use ringlog_protocol::messages::describe_load::{DescribeLoadResponse, ShardLoad, TopicLoad};
use serde::Serialize;

/// What each node has answered, or why it has not, by its id.
pub(super) type Answers = BTreeMap<i32, Result<DescribeLoadResponse, String>>;

/// Each list has what needs attention first.
#[derive(Default, Serialize)]
pub(super) struct Sample {
    pub(super) timestamp_ms: i64,
    /// Nodes whose share is missing from the lists.
    pub(super) silent_nodes: Vec<SilentNode>,
    pub(super) shards: Vec<Shard>,
    pub(super) topics: Vec<Topic>,
    pub(super) groups: Vec<Group>,
    pub(super) links: Vec<Link>,
}

#[derive(Serialize)]
pub(super) struct SilentNode {
    pub(super) node: i32,
    pub(super) cause: String,
}

#[derive(Serialize)]
pub(super) struct Shard {
    pub(super) node: i32,
    pub(super) shard: usize,
    pub(super) cpu_percent: f64,
    pub(super) requests_per_second: f64,
    pub(super) received_bytes_per_second: f64,
    pub(super) sent_bytes_per_second: f64,
    pub(super) connections: i64,
    pub(super) leaders: i64,
}

#[derive(Default, Serialize)]
pub(super) struct Topic {
    pub(super) topic: String,
    pub(super) appended_bytes_per_second: f64,
    pub(super) appended_records_per_second: f64,
    pub(super) fetched_bytes_per_second: f64,
    pub(super) fetched_records_per_second: f64,
    pub(super) led_partitions: i64,
    pub(super) under_replicated_partitions: i64,
    pub(super) size_bytes: i64,
}

/// One group on one topic.
#[derive(Serialize)]
pub(super) struct Group {
    pub(super) group: String,
    /// `None` for a group that has committed nothing.
    pub(super) topic: Option<String>,
    pub(super) lag: Option<i64>,
    pub(super) state: String,
    pub(super) members: i64,
}

#[derive(Default, Serialize)]
pub(super) struct Link {
    pub(super) link: String,
    pub(super) lag: i64,
    pub(super) lag_seconds: f64,
    pub(super) problems: i64,
}

impl Sample {
    pub(super) fn between(earlier: &Answers, later: &Answers) -> Self {
        let mut sample = Self { timestamp_ms: now_ms(), ..Self::default() };
        let (mut topics, mut links) = (BTreeMap::new(), BTreeMap::<_, Link>::new());
        for (&node, answer) in later {
            let now = match answer {
                Ok(now) => now,
                Err(cause) => {
                    sample.silent_nodes.push(SilentNode { node, cause: cause.clone() });
                    continue;
                }
            };
            // A node that has only just appeared, or has started again, shows no activity this once.
            let before = earlier.get(&node).and_then(|answer| answer.as_ref().ok());
            let before = before.filter(|before| before.uptime_ms < now.uptime_ms).unwrap_or(now);
            let span = Span { before, now };
            sample.shards.extend(span.shards(node));
            span.add_topics(&mut topics);
            sample.add_groups(now);
            for load in &now.links {
                let link = links.entry(&load.name).or_default();
                link.link.clone_from(&load.name);
                link.lag = link.lag.saturating_add(load.lag);
                link.lag_seconds = link.lag_seconds.max(load.lag_ms as f64 / 1e3);
                link.problems = link.problems.saturating_add(load.problems);
            }
        }
        (sample.topics, sample.links) =
            (topics.into_values().collect(), links.into_values().collect());
        sample.shards.sort_by_key(|shard| Reverse(shard.cpu_percent.round() as u64));
        sample.topics.sort_by_key(|it| {
            Reverse((it.appended_bytes_per_second + it.fetched_bytes_per_second) as u64)
        });
        sample.groups.sort_by(|a, b| (b.lag, &a.group, &a.topic).cmp(&(a.lag, &b.group, &b.topic)));
        sample.links.sort_by_key(|link| Reverse(link.lag));
        sample
    }

    fn add_groups(&mut self, load: &DescribeLoadResponse) {
        for group in &load.groups {
            let row = |topic, lag| Group {
                group: group.group_id.clone(),
                topic,
                lag,
                state: group.state.clone(),
                members: group.members,
            };
            let rows = group
                .topics
                .iter()
                .map(|it| row(Some(it.name.clone()), (it.lag >= 0).then_some(it.lag)));
            self.groups.extend(rows.chain(group.topics.is_empty().then(|| row(None, None))));
        }
    }
}

/// Two answers of one node.
struct Span<'a> {
    before: &'a DescribeLoadResponse,
    now: &'a DescribeLoadResponse,
}

impl Span<'_> {
    fn per_second(&self, before: i64, now: i64) -> f64 {
        let elapsed_ms = self.now.uptime_ms.saturating_sub(self.before.uptime_ms).max(1);
        now.saturating_sub(before).max(0) as f64 * 1e3 / elapsed_ms as f64
    }

    fn shards(&self, node: i32) -> impl Iterator<Item = Shard> {
        self.now.shards.iter().enumerate().map(move |(shard, now)| {
            let before = self.before.shards.get(shard).unwrap_or(now);
            let rate = |of: fn(&ShardLoad) -> i64| self.per_second(of(before), of(now));
            Shard {
                node,
                shard,
                cpu_percent: rate(|it| it.cpu_us) / 1e4,
                requests_per_second: rate(|it| it.requests),
                received_bytes_per_second: rate(|it| it.received_bytes),
                sent_bytes_per_second: rate(|it| it.sent_bytes),
                connections: now.connections,
                leaders: now.leaders,
            }
        })
    }

    fn add_topics(&self, topics: &mut BTreeMap<String, Topic>) {
        let earlier: HashMap<_, _> = self.before.topics.iter().map(|it| (&it.name, it)).collect();
        for now in &self.now.topics {
            let before = earlier.get(&now.name).copied();
            let rate = |of: fn(&TopicLoad) -> i64| self.per_second(before.map_or(0, of), of(now));
            let topic = topics.entry(now.name.clone()).or_default();
            topic.topic.clone_from(&now.name);
            topic.appended_bytes_per_second += rate(|it| it.appended_bytes);
            topic.appended_records_per_second += rate(|it| it.appended_records);
            topic.fetched_bytes_per_second += rate(|it| it.fetched_bytes);
            topic.fetched_records_per_second += rate(|it| it.fetched_records);
            topic.led_partitions = topic.led_partitions.saturating_add(now.leaders);
            topic.under_replicated_partitions =
                topic.under_replicated_partitions.saturating_add(now.under_replicated);
            topic.size_bytes = topic.size_bytes.saturating_add(now.size_bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(uptime_ms: i64, count: i64) -> Result<DescribeLoadResponse, String> {
        let topic = TopicLoad {
            name: "t".into(),
            appended_records: count,
            leaders: 2,
            ..Default::default()
        };
        let shard = ShardLoad { cpu_us: count * 1000, ..Default::default() };
        Ok(DescribeLoadResponse {
            uptime_ms,
            topics: vec![topic],
            shards: vec![shard],
            ..Default::default()
        })
    }

    #[test]
    fn rates_go_by_each_nodes_own_clock_and_survive_its_restart() {
        let earlier =
            Answers::from([(1, load(1000, 100)), (2, load(9000, 0)), (3, load(9000, 500))]);
        let later = [
            (1, load(3000, 1100)),
            (2, load(9500, 50)),
            (3, load(200, 7)),
            (4, Err("gone".into())),
        ];
        let sample = Sample::between(&earlier, &later.into());
        let cpu = Vec::from_iter(sample.shards.iter().map(|shard| (shard.node, shard.cpu_percent)));
        assert_eq!(cpu, [(1, 50.0), (2, 10.0), (3, 0.0)]);
        assert_eq!(
            (sample.topics[0].appended_records_per_second, sample.topics[0].led_partitions),
            (600.0, 6)
        );
        assert_eq!(sample.silent_nodes[0].node, 4);
    }
}
