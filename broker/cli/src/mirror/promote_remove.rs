//! `promote` and `remove`. The cluster carries both out by itself; the command starts one, and tells how it goes.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use ringlog_controller::AlterLink;
use ringlog_format::units::counted;
use ringlog_metadata::{LinkMode, LinkState, NoticeKind, Promotion};
use ringlog_protocol::messages::mirror::{LinkStatus, MirrorPartitionStatus};

use super::{alter_link, change_of_state, describe, describe_one};
use crate::Failure;
use crate::client::Client;
use crate::output::{Confirmation, eprint_line};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// How often a wait that goes on is mentioned again.
const REMINDER_PERIOD: Duration = Duration::from_secs(5);

/// Sealing takes a moment, unless a partition here has no leader. That is not for this command to wait out.
const SEALING_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) async fn promote(
    client: &Client,
    name: &str,
    promotion: Promotion,
) -> Result<Vec<String>, Failure> {
    let change = AlterLink { promotion, ..change_of_state(name, LinkState::CatchingUp) };
    let is_forced = change.promotion.is_forced;
    let before = begin(client, change, "promote").await?;
    let status = watch(client, name).await?.ok_or("the link was removed meanwhile")?;
    if status.link.state != LinkState::Promoted {
        let reasons = status.notices.iter().filter(|it| it.kind == NoticeKind::NotPromoted);
        let reason = reasons.filter(|it| !before.notices.contains(it)).max_by_key(|it| it.time_ms);
        return Err(format!(
            "the link {name} was not promoted, and is {} again: {}\nTry again when that is cured, or \
             accept what may be missing with --force.",
            status.link.state,
            reason.map_or("somebody has called the promotion off", |notice| &notice.detail),
        )
        .into());
    }
    let mut lines = vec![format!("Promoted the link {name}. {}", writable(&before))];
    lines.extend(status.notices.iter().map(ToString::to_string));
    if is_forced && status.notices.iter().all(|notice| notice.kind != NoticeKind::Missing) {
        lines.push("Nothing that the link was still copying is missing.".to_owned());
    }
    Ok(lines)
}

pub(super) async fn remove(
    client: &Client,
    name: &str,
    confirmation: Confirmation,
) -> Result<Vec<String>, Failure> {
    let status = describe_one(client, name).await?;
    let mut open = open_transactions(&status);
    if open.is_empty()
        && (status.link.mode, status.link.state) == (LinkMode::Exact, LinkState::Running)
    {
        open = open_transactions_when_stopped(client, name).await?;
    }
    if !open.is_empty() {
        let heading =
            "This aborts transactions in the copy, for good, even if the source commits them:";
        confirmation.confirm([heading.to_owned()].into_iter().chain(open))?;
    }
    let before = begin(client, change_of_state(name, LinkState::Removing), "remove").await?;
    watch(client, name).await?;
    // Nothing will be left to tell of them.
    for problem in before.notices.iter().chain(&before.problems) {
        eprint_line(format!("warning: {problem}"));
    }
    let lags = before.partitions.iter().filter_map(MirrorPartitionStatus::lag_records);
    if let lag @ 1.. = lags.fold(0, i64::saturating_add) {
        eprint_line(format!(
            "warning: the copy was {} behind its source",
            counted(lag as usize, "record")
        ));
    }
    Ok(vec![match before.partitions.is_empty() {
        true => format!("Removed the link {name}."),
        false => format!("Removed the link {name}. {}", writable(&before)),
    }])
}

/// A line for each partition that has any, or may have.
fn open_transactions(status: &LinkStatus) -> Vec<String> {
    let is_undecided = status.link.mode == LinkMode::Exact && !status.link.state.seals();
    let open = status.partitions.iter().filter(|it| is_undecided && it.open_transactions != 0);
    let line = |it: &MirrorPartitionStatus| {
        let count =
            usize::try_from(it.open_transactions).map(|count| counted(count, "open transaction"));
        let count =
            count.unwrap_or_else(|_| "its leader does not say whether any are open".to_owned());
        format!("  {} partition {}: {count}", it.topic, it.partition)
    };
    open.map(line).collect()
}

/// A link that copies can open one at any moment. If it has none once it is paused, it stays so.
async fn open_transactions_when_stopped(
    client: &Client,
    name: &str,
) -> Result<Vec<String>, Failure> {
    alter_link(client, change_of_state(name, LinkState::Paused), "remove").await?;
    let open = open_transactions(&describe_one(client, name).await?);
    if !open.is_empty() {
        alter_link(client, change_of_state(name, LinkState::Running), "resume").await?;
    }
    Ok(open)
}

fn writable(status: &LinkStatus) -> &'static str {
    match status.link.mode {
        LinkMode::Exact => "Its topics are writable.",
        LinkMode::Merge => "Its topics are writable, unless another link feeds them.",
    }
}

/// Returns the link as it was before.
async fn begin(client: &Client, change: AlterLink, verb: &str) -> Result<LinkStatus, Failure> {
    // So that the command outlasts the node that it was pointed at.
    client.metadata(Some(&[])).await?;
    let before = describe_one(client, &change.name).await?;
    alter_link(client, change, verb).await?;
    Ok(before)
}

/// Waits until the link has come to rest, or is gone.
async fn watch(client: &Client, name: &str) -> Result<Option<LinkStatus>, Failure> {
    let (mut reported, mut reminded_at, mut sealing_since) = (HashSet::new(), Instant::now(), None);
    loop {
        let Some(status) = describe(client, Some(name)).await?.pop() else { return Ok(None) };
        let state = status.link.state;
        if !state.seals() && state != LinkState::CatchingUp {
            return Ok(Some(status));
        }
        if reminded_at.elapsed() >= REMINDER_PERIOD {
            reported.remove(&NoticeKind::Behind);
            reminded_at = Instant::now();
        }
        for problem in status.problems.iter().filter(|problem| reported.insert(problem.kind)) {
            eprint_line(format!("{state}: {problem}"));
        }
        if state.seals()
            && sealing_since.get_or_insert_with(Instant::now).elapsed() > SEALING_TIMEOUT
        {
            return Err(format!(
                "the link {name} is still {state}. It will finish by itself once all its partitions \
                 here have leaders.\nSee which nodes are down with: ringlog cluster status"
            )
            .into());
        }
        ringlog_runtime::sleep(POLL_INTERVAL).await;
    }
}
