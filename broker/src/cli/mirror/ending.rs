//! `promote` and `remove`. The cluster carries both out by itself; the command starts one, and tells how it goes.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::{change_of_state, describe, describe_one, order};
use crate::cli::Failure;
use crate::cli::output::remark;
use crate::cli::remote::Remote;
use crate::metadata::{AlterLink, LinkMode, LinkState, Promotion, Trouble};
use crate::mirror::wire::LinkStatus;

const POLL_PAUSE: Duration = Duration::from_millis(100);

/// How often a wait that goes on is mentioned again.
const REMINDER_PERIOD: Duration = Duration::from_secs(5);

/// Sealing takes a moment, unless a partition here has no leader. That is not for this command to wait out.
const SEALING_PATIENCE: Duration = Duration::from_secs(60);

pub(super) async fn promote(
    remote: &mut Remote,
    name: &str,
    promotion: Promotion,
) -> Result<Vec<String>, Failure> {
    let change = AlterLink { promotion, ..change_of_state(name, LinkState::CatchingUp) };
    let is_forced = change.promotion.is_forced;
    let before = begin(remote, change, "promote").await?;
    let status = watch(remote, name).await?.ok_or("the link was removed meanwhile")?;
    if status.link.state != LinkState::Promoted {
        let reasons = status.notices.iter().filter(|it| it.kind == Trouble::NotPromoted);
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
    if is_forced && status.notices.iter().all(|notice| notice.kind != Trouble::Missing) {
        lines.push("Nothing that the link was still copying is missing.".to_owned());
    }
    Ok(lines)
}

pub(super) async fn remove(remote: &mut Remote, name: &str) -> Result<Vec<String>, Failure> {
    let before = begin(remote, change_of_state(name, LinkState::Removing), "remove").await?;
    watch(remote, name).await?;
    Ok(vec![match before.partitions.is_empty() {
        true => format!("Removed the link {name}."),
        false => format!("Removed the link {name}. {}", writable(&before)),
    }])
}

fn writable(status: &LinkStatus) -> &'static str {
    match status.link.mode {
        LinkMode::Exact => "Its topics are writable.",
        LinkMode::Merge => "Its topics are writable, unless another link feeds them.",
    }
}

/// Returns the link as it was before.
async fn begin(remote: &mut Remote, change: AlterLink, verb: &str) -> Result<LinkStatus, Failure> {
    // So that the command outlasts the node that it was pointed at.
    remote.metadata(Some(&[])).await?;
    let before = describe_one(remote, &change.name).await?;
    order(remote, change, verb).await?;
    Ok(before)
}

/// Waits until the link has come to rest, or is gone.
async fn watch(remote: &mut Remote, name: &str) -> Result<Option<LinkStatus>, Failure> {
    let (mut told, mut reminded_at, mut sealing_since) = (HashSet::new(), Instant::now(), None);
    loop {
        let Some(status) = describe(remote, Some(name)).await?.pop() else { return Ok(None) };
        let state = status.link.state;
        if !state.seals() && state != LinkState::CatchingUp {
            return Ok(Some(status));
        }
        if reminded_at.elapsed() >= REMINDER_PERIOD {
            told.remove(&Trouble::Behind);
            reminded_at = Instant::now();
        }
        for problem in status.problems.iter().filter(|problem| told.insert(problem.kind)) {
            remark(format!("{state}: {problem}"));
        }
        if state.seals()
            && sealing_since.get_or_insert_with(Instant::now).elapsed() > SEALING_PATIENCE
        {
            return Err(format!(
                "the link {name} is still {state}. It will finish by itself once all its partitions \
                 here have leaders.\nSee which nodes are down with: ringlog cluster status"
            )
            .into());
        }
        ringlog_runtime::sleep(POLL_PAUSE).await;
    }
}
