//! A sample as tables, fitted to a terminal if there is one. The live view only moves the cursor and erases, so however
//! it ends there is no mode to put back.

use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, UNIX_EPOCH};

use nix::libc;
use ringlog_common::text::safe;
use ringlog_format::units::fixed_size;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::sample::Sample;
use crate::output::Table;

const CURSOR_HOME: &str = "\x1b[H";
const ERASE_LINE: &str = "\x1b[2K";
const ERASE_BELOW: &str = "\x1b[J";

/// Names get a third of a terminal's width, and never less than this.
const NAME_MIN_COLUMNS: usize = 8;

/// What a terminal is taken to have if it does not say.
const USUAL_SIZE: Size = Size { columns: 80, rows: 24 };

#[derive(Clone, Copy)]
pub(super) struct Size {
    columns: usize,
    rows: usize,
}

impl Size {
    /// `None` unless standard output is a terminal that can be drawn on.
    pub(super) fn of_terminal() -> Option<Self> {
        let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: this request writes one `winsize`, to a place that has room for it.
        let outcome = unsafe { libc::ioctl(io::stdout().as_raw_fd(), libc::TIOCGWINSZ, &mut size) };
        let is_dumb = std::env::var_os("TERM").is_some_and(|kind| kind == "dumb");
        (outcome == 0 && !is_dumb).then(|| match (size.ws_col.into(), size.ws_row.into()) {
            (0, _) | (_, 0) => USUAL_SIZE,
            (columns, rows) => Self { columns, rows },
        })
    }
}

/// What replaces the previous sample on the screen.
pub(super) fn frame(sample: &Sample, size: Size) -> String {
    // The last row is the cursor's.
    let lines = lines(sample, size.columns, size.rows - 1).into_iter();
    let body: String = lines.map(|line| format!("{ERASE_LINE}{line}\n")).collect();
    format!("{CURSOR_HOME}{body}{ERASE_BELOW}")
}

/// Every row, as plain text.
pub(super) fn listing(sample: &Sample, size: Option<Size>, is_first: bool) -> String {
    let lines = lines(sample, size.map_or(usize::MAX, |size| size.columns), usize::MAX);
    format!("{}{}\n", if is_first { "" } else { "\n" }, lines.join("\n"))
}

fn lines(sample: &Sample, columns: usize, rows: usize) -> Vec<String> {
    let time = UNIX_EPOCH + Duration::from_millis(sample.timestamp_ms as u64);
    let sum = |of: fn(&super::sample::Topic) -> f64| bytes(sample.topics.iter().map(of).sum());
    let (appended, fetched) =
        (sum(|it| it.appended_bytes_per_second), sum(|it| it.fetched_bytes_per_second));
    let mut lines = vec![format!(
        "{}  in {appended}/s  out {fetched}/s",
        humantime::format_rfc3339_seconds(time)
    )];
    let silent = sample.silent_nodes.iter();
    lines.extend(silent.map(|it| format!("Node {} is left out: {}", it.node, safe(&it.cause))));

    let mut tables = tables(sample, (columns / 3).max(NAME_MIN_COLUMNS));
    tables.retain(|table| table.len() > 1);
    let shares = share(rows.saturating_sub(lines.len() + tables.len()), &tables);
    for (mut table, share) in tables.into_iter().zip(shares) {
        let left_out = table.len() - share;
        table.truncate(share);
        drop_columns(&mut table, columns);
        // The heading and one row are worth more than the count.
        if left_out > 0 && share > 2 {
            table[share - 1] = format!("and {} more", left_out + 1);
        }
        lines.push(String::new());
        lines.append(&mut table);
    }
    lines.truncate(rows);
    lines.iter().map(|line| cut(line, columns).trim_end().to_owned()).collect()
}

/// The columns that matter most come first, since a narrow terminal loses the last.
fn tables(sample: &Sample, name_columns: usize) -> Vec<Vec<String>> {
    let name = |name: &str| match safe(name) {
        name if name.width() > name_columns => format!("{}~", cut(&name, name_columns - 1)),
        name => name.into_owned(),
    };
    let mut shards = Table::new([
        "NODE",
        "SHARD",
        "CPU",
        "REQUESTS/S",
        "IN/S",
        "OUT/S",
        "CONNECTIONS",
        "LEADERS",
    ]);
    for it in &sample.shards {
        shards.row([
            it.node.to_string(),
            it.shard.to_string(),
            format!("{:.0}%", it.cpu_percent),
            format!("{:.0}", it.requests_per_second),
            bytes(it.received_bytes_per_second),
            bytes(it.sent_bytes_per_second),
            it.connections.to_string(),
            it.leaders.to_string(),
        ]);
    }
    let mut topics =
        Table::new(["TOPIC", "IN/S", "OUT/S", "RECORDS-IN/S", "RECORDS-OUT/S", "IN-SYNC", "SIZE"]);
    for it in &sample.topics {
        topics.row([
            name(&it.topic),
            bytes(it.appended_bytes_per_second),
            bytes(it.fetched_bytes_per_second),
            format!("{:.0}", it.appended_records_per_second),
            format!("{:.0}", it.fetched_records_per_second),
            format!(
                "{}/{}",
                it.led_partitions.saturating_sub(it.under_replicated_partitions),
                it.led_partitions
            ),
            bytes(it.size_bytes as f64),
        ]);
    }
    let mut groups = Table::new(["GROUP", "LAG", "TOPIC", "MEMBERS", "STATE"]);
    for it in &sample.groups {
        groups.row([
            name(&it.group),
            it.lag.map(|lag| lag.to_string()).unwrap_or_default(),
            it.topic.as_deref().map(name).unwrap_or_default(),
            it.members.to_string(),
            it.state.clone(),
        ]);
    }
    let mut links = Table::new(["LINK", "LAG", "SECONDS", "PROBLEMS"]);
    for it in &sample.links {
        links.row([
            name(&it.link),
            it.lag.to_string(),
            format!("{:.1}", it.lag_seconds),
            it.problems.to_string(),
        ]);
    }
    vec![
        shards.lines().collect(),
        topics.lines().collect(),
        groups.lines().collect(),
        links.lines().collect(),
    ]
}

fn bytes(count: f64) -> String {
    fixed_size(count as u64)
}

/// Divides `rows` evenly, and gives what a short table does not need to the others.
fn share(mut rows: usize, tables: &[Vec<String>]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..tables.len());
    order.sort_by_key(|&index| tables[index].len());
    let mut shares = vec![0; tables.len()];
    for (served, index) in order.into_iter().enumerate() {
        shares[index] = tables[index].len().min(rows / (tables.len() - served));
        rows -= shares[index];
    }
    shares
}

/// Drops whole columns from the right, since half a number would pass for a smaller one.
fn drop_columns(table: &mut [String], columns: usize) {
    let Some(heading) = table.first().filter(|_| table.iter().any(|line| line.width() > columns))
    else {
        return;
    };
    let ends = (0..heading.len())
        .filter(|&at| heading[at..].strip_prefix("  ").is_some_and(|it| !it.starts_with(' ')));
    let end = ends.take_while(|&end| end <= columns).last().unwrap_or(columns);
    table.iter_mut().for_each(|line| line.truncate(cut(line, end).len()));
}

/// As much of `text` as fits.
fn cut(text: &str, columns: usize) -> &str {
    let mut used = 0;
    let overflows = |&(_, character): &(usize, char)| {
        used += character.width().unwrap_or(0);
        used > columns
    };
    text.char_indices().find(overflows).map_or(text, |(at, _)| &text[..at])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::top::sample::{Group, Topic};

    fn crowded() -> Sample {
        let group = |number| Group {
            group: format!("注文\x1b[2J{}", "x".repeat(number)),
            topic: Some("orders".into()),
            lag: Some(123_456_789),
            state: "Stable".into(),
            members: 1,
        };
        let topics = vec![Topic { topic: "orders".into(), ..Topic::default() }];
        Sample { topics, groups: (0..100).map(group).collect(), ..Sample::default() }
    }

    #[test]
    fn any_terminal_gets_lines_that_fit_it_and_no_part_of_a_number() {
        let sample = crowded();
        for (columns, rows) in
            (1..90).flat_map(|columns| [0, 1, 5, 9, 24].map(|rows| (columns, rows)))
        {
            let lines = lines(&sample, columns, rows);
            assert!(
                lines.len() <= rows && lines.iter().all(|line| line.width() <= columns),
                "{lines:#?}"
            );
            assert!(
                lines.iter().all(|line| line.contains(" 1234") == line.contains(" 123456789")),
                "{lines:#?}"
            );
            assert!(!lines.concat().contains('\x1b'));
        }
    }

    #[test]
    fn a_long_table_takes_the_rows_that_a_short_one_leaves_and_says_what_is_missing() {
        let lines = lines(&crowded(), 80, 20);
        assert_eq!((lines.len(), &*lines[19]), (20, "and 87 more"));
        assert!(lines[3].starts_with("orders") && lines[5].starts_with("GROUP"), "{lines:#?}");
    }
}
