//! `ringlog mirror status`. The JSON's fields are promised to scripts.

use ringlog_format::units::fixed_size;
use ringlog_metadata::{Notice, NoticeKind};
use ringlog_protocol::Offset;
use ringlog_protocol::messages::mirror::{LinkStatus, MirrorPartitionStatus};
use serde::Serialize;

use super::{describe, describe_one};
use crate::Failure;
use crate::client::Client;
use crate::output::{Format, Table, cell, print_json, print_line};
use crate::values::time_text;

#[derive(Serialize)]
struct Report<'a> {
    name: &'a str,
    source: &'a str,
    source_cluster_id: Option<&'a str>,
    mode: &'static str,
    state: &'static str,
    topics: &'a str,
    groups: Option<&'a str>,
    prefix: &'a str,
    throttle_bytes_per_second: Option<u64>,
    #[serde(flatten)]
    lag: Lag,
    partitions: Vec<Partition<'a>>,
    problems: Vec<Problem<'a>>,
    problems_dropped: i64,
    unfollowed_groups: &'a [String],
}

#[derive(Serialize, Clone, Copy, Default)]
struct Lag {
    lag_records: Option<i64>,
    lag_seconds: Option<f64>,
}

#[derive(Serialize)]
struct Partition<'a> {
    topic: &'a str,
    source_topic: &'a str,
    partition: i32,
    source_end_offset: Option<i64>,
    copied_offset: Option<i64>,
    #[serde(flatten)]
    lag: Lag,
}

#[derive(Serialize)]
struct Problem<'a> {
    kind: &'static str,
    topic: Option<&'a str>,
    partition: Option<i64>,
    first_offset: Option<i64>,
    last_offset: Option<i64>,
    detail: &'a str,
    time_ms: Option<i64>,
    stored: bool,
    #[serde(skip)]
    notice: &'a Notice,
}

/// Returns whether it has shown a problem.
pub(super) async fn show(
    client: &Client,
    name: Option<&str>,
    format: Format,
) -> Result<bool, Failure> {
    if let Some(name) = name {
        let status = describe_one(client, name).await?;
        let report = Report::of(&status);
        format.show(&report, || report.print());
        Ok(!report.problems.is_empty())
    } else {
        let links = describe(client, None).await?;
        let reports: Vec<_> = links.iter().map(Report::of).collect();
        format.show(&reports, || print_all(&reports));
        Ok(reports.iter().any(|report| !report.problems.is_empty()))
    }
}

/// `null` for a link that is gone.
pub(super) fn print_as_json(status: Option<&LinkStatus>) {
    print_json(&status.map(Report::of));
}

fn print_all(reports: &[Report<'_>]) {
    let mut table =
        Table::new(["LINK", "SOURCE", "MODE", "STATE", "PARTITIONS", "LAG-RECORDS", "LAG-SECONDS"]);
    for report in reports {
        let [records, seconds] = report.lag.cells();
        let [name, source, mode, state] =
            [report.name, report.source, report.mode, report.state].map(str::to_owned);
        table.row([
            name,
            source,
            mode,
            state,
            report.partitions.len().to_string(),
            records,
            seconds,
        ]);
    }
    table.print();
    reports.iter().for_each(Report::print_findings);
}

impl<'a> Report<'a> {
    fn of(status: &'a LinkStatus) -> Self {
        let link = &status.link;
        let passing = status.problems.iter().map(|notice| Problem::of(notice, false));
        let stored = status.notices.iter().map(|notice| Problem::of(notice, true));
        let throttle = u64::try_from(link.throttle_bytes_per_second).ok();
        Self {
            name: &link.name,
            source: &link.source,
            source_cluster_id: given(&link.source_cluster_id),
            mode: link.mode.word(),
            state: link.state.word(),
            topics: &link.topics,
            groups: link.groups.as_deref(),
            prefix: &link.prefix,
            throttle_bytes_per_second: throttle.filter(|&rate| rate > 0),
            lag: Lag::of_link(status),
            partitions: status.partitions.iter().map(Partition::of).collect(),
            problems: passing.chain(stored).collect(),
            problems_dropped: status.notices_dropped,
            unfollowed_groups: &status.unfollowed_groups,
        }
    }

    fn print(&self) {
        print_line(format!("Link:      {} ({}, {})", self.name, self.mode, self.state));
        let cluster = self.source_cluster_id.map(|id| format!(" (cluster {id})"));
        print_line(format!("Source:    {}{}", self.source, cluster.unwrap_or_default()));
        print_line(format!("Topics:    {}", self.topics));
        let throttle = self.throttle_bytes_per_second.map(|it| format!("{}/s", fixed_size(it)));
        let optional = [
            ("Prefix:", given(self.prefix)),
            ("Groups:", self.groups),
            ("Throttle:", throttle.as_deref()),
        ];
        for (label, value) in optional {
            value.inspect(|value| print_line(format!("{label:<11}{value}")));
        }
        match (self.lag.lag_records, self.lag.lag_seconds) {
            (Some(records), Some(seconds)) => {
                print_line(format!("Lag:       {records} records, {seconds:.1} seconds"))
            }
            _ => print_line("Lag:       unknown"),
        }
        if !self.partitions.is_empty() {
            print_line("");
            self.print_partitions();
        }
        self.print_findings();
    }

    fn print_findings(&self) {
        if !self.unfollowed_groups.is_empty() {
            print_line("");
            print_line(format!(
                "Groups that read the topics of {} at the source, and whose offsets do not follow:",
                self.name
            ));
            self.unfollowed_groups.iter().for_each(|id| print_line(format!("  {id}")));
        }
        if !self.problems.is_empty() {
            self.print_problems();
        }
    }

    fn print_partitions(&self) {
        let mut table = Table::new([
            "TOPIC",
            "PARTITION",
            "SOURCE-END",
            "COPIED",
            "LAG-RECORDS",
            "LAG-SECONDS",
        ]);
        for partition in &self.partitions {
            let [end, copied] = [partition.source_end_offset, partition.copied_offset].map(cell);
            let [records, seconds] = partition.lag.cells();
            let (topic, index) = (partition.topic.to_owned(), partition.partition.to_string());
            table.row([topic, index, end, copied, records, seconds]);
        }
        table.print();
    }

    fn print_problems(&self) {
        print_line("");
        print_line(format!("Problems of {}:", self.name));
        for problem in &self.problems {
            let time = problem.time_ms.filter(|_| problem.stored).map(time_text);
            print_line(format!(
                "  {}{}",
                problem.notice,
                time.map(|it| format!(" ({it})")).unwrap_or_default()
            ));
        }
        if self.problems_dropped > 0 {
            print_line(format!(
                "  and {} older ones, which only the brokers' logs have",
                self.problems_dropped
            ));
        }
    }
}

impl Lag {
    fn of(partition: &MirrorPartitionStatus) -> Self {
        let lag_records = partition.lag_records();
        let seconds =
            |records| if records == 0 { 0.0 } else { partition.lag_ms.max(0) as f64 / 1000.0 };
        Self { lag_records, lag_seconds: lag_records.map(seconds) }
    }

    /// The records of all partitions and the seconds of the worst. A source that cannot be seen, or was left behind,
    /// may hold anything, so the lag is then never given as zero.
    fn of_link(status: &LinkStatus) -> Self {
        let mut live =
            status.partitions.iter().filter(|partition| !partition.is_halted).map(Self::of);
        let total = live.try_fold((0_i64, 0.0_f64), |(records, seconds), lag| {
            Some((records.saturating_add(lag.lag_records?), seconds.max(lag.lag_seconds?)))
        });
        let is_source_unseen =
            status.problems.iter().any(|problem| match problem.kind {
                NoticeKind::Unreachable | NoticeKind::SourceChanged => true,
                NoticeKind::Refused | NoticeKind::Loop => problem.topic.is_empty(),
                NoticeKind::Gone => status.partitions.is_empty(),
                _ => false,
            }) || status.notices.iter().any(|notice| notice.kind == NoticeKind::Missing);
        let (lag_records, lag_seconds) =
            total.filter(|&(records, _)| records > 0 || !is_source_unseen).unzip();
        Self { lag_records, lag_seconds }
    }

    fn cells(self) -> [String; 2] {
        [cell(self.lag_records), self.lag_seconds.map(|it| format!("{it:.1}")).unwrap_or_default()]
    }
}

impl<'a> Partition<'a> {
    fn of(partition: &'a MirrorPartitionStatus) -> Self {
        Self {
            topic: &partition.topic,
            source_topic: &partition.source_topic,
            partition: partition.partition,
            source_end_offset: known(partition.source_end_offset.0),
            copied_offset: known(partition.copied_offset.0),
            lag: Lag::of(partition),
        }
    }
}

impl<'a> Problem<'a> {
    fn of(notice: &'a Notice, stored: bool) -> Self {
        let is_range = notice.end_offset > notice.first_offset.max(Offset(0));
        Self {
            kind: notice.kind.word(),
            topic: given(&notice.topic),
            partition: known(notice.partition.into()),
            first_offset: known(notice.first_offset.0),
            last_offset: is_range.then(|| notice.end_offset.0 - 1),
            detail: &notice.detail,
            time_ms: Some(notice.time_ms).filter(|&time_ms| time_ms > 0),
            stored,
            notice,
        }
    }
}

fn known(number: i64) -> Option<i64> {
    (number >= 0).then_some(number)
}

fn given(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}
