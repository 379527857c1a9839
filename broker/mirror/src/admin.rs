//! Adds, alters and describes links for an operator. Any node can serve these requests.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ringlog_client::Properties;
use ringlog_common::clock::now_ms;
use ringlog_controller::{AddLink, AlterLink, ControllerError, LinkCommandResult, check_link};
use ringlog_metadata::{Image, Link, LinkMode, LinkState, Notice, NoticeKind, SourceSetting};
use ringlog_shard::Shard;

use super::commands;
use super::copy::{MirrorRegistry, reports};
use super::link_source::LinkSource;
use super::plan::discovery::{SourceTopics, TopicChanges};
use super::plan::placement::planning_node;
use super::plan::status::statuses;
use super::plan::unmatched;
use super::service::Mirroring;
use super::source::SourceMetadata;
use super::wire::{
    AddLinkResponse, InspectLinksRequest, InspectLinksResponse, LinkStatus, MirrorPartitionReport,
    PlannerReport,
};

/// The topics that match exist when this returns, so that a link in the other direction finds them
/// and is refused.
pub async fn add(shard: &Rc<Shard>, link: Link) -> Result<AddLinkResponse, ControllerError> {
    check_link(&link)?;
    let mut link = Link { source_cluster_id: String::new(), ..link };
    let mut source =
        LinkSource::of(&Arc::new(link.clone())).await.map_err(ControllerError::Request)?;
    let mut problems = Vec::from_iter(groups_cannot_follow(&link));
    let seen = match observe(&mut source, &link).await {
        Ok(seen) => Some(seen),
        Err(problem) if problem.kind == NoticeKind::Unreachable => {
            problems.push(problem);
            None
        }
        Err(problem) => return Err(ControllerError::Request(problem.detail)),
    };
    if let Some((metadata, described)) = &seen {
        let own_id = shard.image().cluster_id_text();
        // A link to this cluster itself is left to the controller, whose error is clearer.
        if metadata.cluster_id != own_id {
            described
                .topics
                .iter()
                .try_for_each(|topic| ringlog_controller::check_is_no_loop(topic, &own_id))?;
        }
        link.source_cluster_id.clone_from(&metadata.cluster_id);
    }

    let name = link.name.clone();
    let result = shard.command(&AddLink { link }, 0).await?;
    let added = shard.image().links().named(&name).cloned();
    let Some(link) = added.filter(|_| result.error_code.is_ok()) else {
        return Ok(AddLinkResponse { result, topics: Vec::new() });
    };
    if let Some((metadata, described)) = seen {
        let mut changes = TopicChanges { new: described.topics, ..TopicChanges::default() };
        let followed =
            commands::sync_topics(shard, &link, &source.admin, &metadata, &mut changes, |_| false)
                .await;
        problems.extend(described.problems);
        problems.extend(followed.unwrap_or_else(|problem| vec![problem]));
        problems.extend(left_out(&source, &link, &metadata).await);
    }
    let image = shard.image();
    let mut topics: Vec<_> =
        image.mirrored_by(link.id).map(|(it, _)| it.name.to_string()).collect();
    topics.sort_unstable();
    let warning = warn_of_exposure(shard, &name, &link.source_settings);
    Ok(AddLinkResponse { result: LinkCommandResult { problems, warning, ..result }, topics })
}

async fn observe(
    source: &mut LinkSource,
    link: &Link,
) -> Result<(SourceMetadata, SourceTopics), Notice> {
    let metadata = source.admin.metadata(&source.filters).await?;
    let described = source.admin.describe_topics(link, &metadata, &HashMap::default()).await?;
    Ok((metadata, described))
}

/// Reports the topics and groups that the link's patterns miss.
async fn left_out(source: &LinkSource, link: &Link, metadata: &SourceMetadata) -> Vec<Notice> {
    let mut problems = unmatched::topics(&link.topics, &metadata.topic_names().collect());
    if link.follows_groups() {
        let (groups, failures) = source.synced_groups(metadata, false).await;
        problems.extend(unmatched::groups(link, groups.len()).filter(|_| failures.is_empty()));
    }
    problems.extend(unmatched::unfollowed(&source.unfollowed_groups(metadata).await.0));
    problems
}

/// New connection settings are tested first, so that a typing error does not stop a working link.
pub async fn alter(
    shard: &Rc<Shard>,
    mut change: AlterLink,
) -> Result<LinkCommandResult, ControllerError> {
    change.resolutions.iter_mut().for_each(|resolution| resolution.time_ms = now_ms());
    let mut problems = Vec::new();
    let known = shard.image().links().named(&change.name).cloned();
    if let Some(known) = known.filter(|_| {
        change.source.is_some() || change.source_settings.is_some() || change.groups.is_some()
    }) {
        let link = Arc::new(change.applied_to(&known));
        check_link(&link)?;
        let LinkSource { mut admin, filters, .. } =
            LinkSource::of(&link).await.map_err(ControllerError::Request)?;
        match admin.metadata(&filters).await {
            Ok(metadata) if [&*metadata.cluster_id, ""].contains(&&*link.source_cluster_id) => {}
            Ok(_) => {
                let reason = "that source is another cluster than the link's; add a link for it";
                return Err(ControllerError::Request(reason.to_owned()));
            }
            Err(problem) if problem.kind == NoticeKind::Unreachable => problems.push(problem),
            Err(problem) => return Err(ControllerError::Request(problem.detail)),
        }
    }
    let result = shard.command(&change, 0).await?;
    let stored = change.source_settings.filter(|_| result.error_code.is_ok());
    let warning = stored.and_then(|settings| warn_of_exposure(shard, &change.name, &settings));
    Ok(LinkCommandResult { problems, warning, ..result })
}

/// Logs a warning and returns it, if `settings` have secrets that reach other nodes unencrypted.
fn warn_of_exposure(shard: &Shard, name: &str, settings: &[SourceSetting]) -> Option<String> {
    let config = shard.config();
    let is_exposed = config.quorum.expects_peers() && !config.peers.controllers.protocol.uses_tls();
    let has_secrets = settings.iter().any(|given| Properties::is_secret(&given.name));
    (is_exposed && has_secrets).then(|| {
        let warning = format!(
            "the password or key of the link {name} goes from node to node unencrypted, since the \
             controllers' listener has no TLS. Give it SSL or SASL_SSL in \
             listener.security.protocol.map, and then replace the secret"
        );
        tracing::warn!("{warning}");
        warning
    })
}

/// Answers another node's request for the state of this node's planners or partitions.
pub async fn inspect(mirroring: &Mirroring, request: &InspectLinksRequest) -> InspectLinksResponse {
    if !request.asks_planners {
        return reports::local(&mirroring.registry, request).await;
    }
    let planner_reports = mirroring.planners.reports(&request.link_ids).await;
    InspectLinksResponse { planner_reports, ..Default::default() }
}

/// Describes the named link, or all links. The sources' end offsets are read before the partitions'
/// progress, so that a lag of zero is never out of date.
pub async fn describe(mirroring: &Mirroring, name: Option<&str>) -> Vec<LinkStatus> {
    let MirrorRegistry { shard, peers, .. } = &*mirroring.registry;
    let is_wanted = |link: &&Arc<Link>| name.is_none_or(|name| link.name == name);
    let image = shard.image();
    let link_ids: Vec<_> = image.links().iter().filter(is_wanted).map(|link| link.id).collect();
    if link_ids.is_empty() {
        return Vec::new();
    }
    let request = InspectLinksRequest { link_ids, asks_planners: true, asks_outcomes: false };
    let planner_reports = match planning_node(&image) {
        Some(id) if id == shard.config().node_id => {
            inspect(mirroring, &request).await.planner_reports
        }
        Some(id) => peers.ask(id, &request).await.unwrap_or_default().planner_reports,
        None => Vec::new(),
    };
    let copies = reports::collect(
        &mirroring.registry,
        InspectLinksRequest { asks_planners: false, ..request },
    )
    .await;

    let image = shard.image();
    let mut links: Vec<_> = image.links().iter().filter(is_wanted).collect();
    links.sort_unstable_by_key(|link| &link.name);
    let report_of = |link: &Link| planner_reports.iter().find(|report| report.link_id == link.id);
    links.into_iter().map(|link| status(&image, link, report_of(link), &copies)).collect()
}

fn status(
    image: &Image,
    link: &Link,
    report: Option<&PlannerReport>,
    copies: &[MirrorPartitionReport],
) -> LinkStatus {
    let is_promoted = link.state == LinkState::Promoted;
    let stored = image.links().notices(link.id);
    let notices = stored.kept.into_iter();
    let notices: Vec<_> =
        notices.filter(|it| !is_promoted || it.kind != NoticeKind::NotPromoted).collect();

    let mut problems = Vec::new();
    if is_promoted {
        problems.extend(report.into_iter().flat_map(|report| report.problems.clone()));
    } else {
        let detail = "the link's planner has not reported yet, so the figures may be old";
        let no_report = || vec![Notice::new(NoticeKind::Unreachable, "", detail)];
        problems.extend(report.map_or_else(no_report, |report| report.problems.clone()));
        // When the whole source is unreachable, every partition reports that too, which adds
        // nothing.
        let is_unreachable =
            problems.iter().any(|it| it.kind == NoticeKind::Unreachable && it.topic.is_empty());
        let of_partitions = copies.iter().filter(|copy| copy.link_id == link.id);
        let of_partitions = of_partitions.filter_map(|copy| copy.problem.clone());
        problems.extend(
            of_partitions.filter(|it| !is_unreachable || it.kind != NoticeKind::Unreachable),
        );
        problems.extend(groups_cannot_follow(link));
    }
    // A topic stays halted after newer notices have pushed out the one that gave the reason.
    let listed: HashSet<_> = notices.iter().map(|notice| (notice.kind, &*notice.topic)).collect();
    problems.extend(image.mirrored_by(link.id).filter_map(|(topic, origin)| {
        let kind = origin.halt.filter(|&kind| !listed.contains(&(kind, &*topic.name)))?;
        Some(Notice::new(kind, &topic.name, "the copy is left as it is, and gets nothing more"))
    }));
    let mut seen = HashSet::default();
    problems.retain(|problem| seen.insert(problem.to_string()));

    let source_ends = report.map_or(&[][..], |report| &report.source_ends);
    let (source_settings, resolutions, promoted_topics) = Default::default();
    let unfollowed_groups = report.filter(|_| !is_promoted).map(|it| it.unfollowed_groups.clone());
    LinkStatus {
        unfollowed_groups: unfollowed_groups.unwrap_or_default(),
        link: Link { source_settings, resolutions, promoted_topics, ..link.clone() },
        partitions: statuses(image, link.id, copies, source_ends),
        problems,
        notices,
        notices_dropped: stored.dropped,
    }
}

fn groups_cannot_follow(link: &Link) -> Option<Notice> {
    let detail = "group offsets cannot follow a link that merges, since records get new offsets";
    let is_asked = link.groups.is_some() && link.mode == LinkMode::Merge;
    is_asked.then(|| Notice::new(NoticeKind::Group, "", detail))
}
