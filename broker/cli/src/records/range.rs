//! Which records `ringlog consume` reads: the partitions, where it starts in them, and where it stops.

use std::time::Duration;

use ringlog_client::{Position, TopicPartition};

use crate::client::Client;
use crate::output::eprint_line;
use crate::partitions::Offsets;
use crate::{Failure, values};

#[derive(clap::Args)]
#[command(next_help_heading = "Where to start [default: at the end, or where the group left off]")]
#[group(multiple = false)]
pub(super) struct Start {
    /// At the oldest record; with --group, only where the group has no offset
    #[arg(long)]
    pub(super) from_beginning: bool,
    /// At this offset, or if it is negative, that many before the end
    #[arg(long, short, allow_negative_numbers = true, conflicts_with = "group")]
    offset: Option<i64>,
    /// At the first record from this time on, as in 2025-03-01T09:30:00Z, or of this age, as in 15m
    #[arg(long, value_name = "TIME", value_parser = values::time_ms, conflicts_with = "group")]
    since: Option<i64>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "When to stop [default: at Ctrl-C]")]
pub(super) struct Stop {
    /// After this many records
    #[arg(long, short = 'n', value_name = "COUNT")]
    pub(super) count: Option<u64>,
    /// After the records that exist now. It starts at the oldest, unless told otherwise
    #[arg(long, short = 'e')]
    pub(super) until_end: bool,
    /// When no record has come for this long, as in 5s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub(super) idle_timeout: Option<Duration>,
}

impl Start {
    /// The first offset to read in each partition of `ends`.
    pub(super) async fn locate(
        &self,
        client: &Client,
        ends: &Offsets,
        stop: &Stop,
    ) -> Result<Offsets, Failure> {
        let all = Vec::from_iter(ends.keys().cloned());
        let position = self.since.map_or(Position::Beginning, Position::Timestamp);
        let found = client.admin.offsets(&all, position).await?;
        let locate = |key: TopicPartition| {
            let (first, end) = (found[&key], ends[&key]);
            let offset = match self.offset {
                Some(back @ ..0) => end.saturating_add(back).max(first),
                Some(offset) if offset > end => {
                    let hint = "Choose a smaller --offset, or a --partition.";
                    return Err(format!("{key} ends at offset {end}\n{hint}").into());
                }
                Some(offset) if offset < first => {
                    eprint_line(format!("{key} now starts at offset {first}."));
                    first
                }
                Some(offset) => offset,
                None if self.since.is_some() || self.from_beginning || stop.until_end => first,
                None => end,
            };
            Ok((key, offset))
        };
        all.into_iter().map(locate).collect()
    }
}
