//! The series about mirror links. A partition's come from the node that copies into it, and those that the metadata
//! holds come from the active controller.

use std::collections::BTreeMap;

use ringlog_metadata::Image;

use super::catalog as metric;
use super::page::{Page, label};
use super::snapshot::Snapshot;

pub(super) fn add_copies(page: &mut Page, snapshot: &Snapshot) {
    let mut problems = BTreeMap::<_, usize>::new();
    for (link, copy) in snapshot.copies() {
        let Some(topic) = snapshot.image.topic_by_id(copy.key.topic_id) else { continue };
        let labels = [&label(link), &label(&topic.name), &label(copy.key.index)];
        page.add(metric::MIRROR_LAG, labels, copy.lag_records);
        page.add(metric::MIRROR_LAG_SECONDS, labels, copy.lag_ms as f64 / 1e3);
        if let Some(problem) = &copy.problem {
            *problems.entry((link, problem.kind)).or_default() += 1;
        }
    }
    for ((link, kind), count) in problems {
        page.add(metric::MIRROR_HELD_UP, [&label(link), &label(kind)], count);
    }
}

pub(super) fn add_links(page: &mut Page, image: &Image) {
    for link in image.links().iter() {
        let name = label(&link.name);
        page.add(metric::MIRROR_LINK, [&name, &label(link.mode), &label(link.state)], true);
        let halted = image.mirrored_by(link.id).filter(|(_, origin)| origin.halt.is_some());
        page.add(metric::MIRROR_HALTED, [&name], halted.count());
        let latest_ms = image.links().notices(link.id).kept.iter().map(|it| it.time_ms).max();
        page.add(metric::MIRROR_LAST_NOTICE, [&name], latest_ms.unwrap_or(0) as f64 / 1e3);
    }
}
