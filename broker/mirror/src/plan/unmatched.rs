//! Reports what a link's patterns leave out. A typing error in one would otherwise look like a link
//! that has nothing to do.

use std::collections::BTreeSet;

use ringlog_config::Quoted;
use ringlog_metadata::{Link, Notice, NoticeKind};

use super::offsets::SourceGroup;

/// How many groups get a notice each. The rest share one.
const GROUPS_NAMED: usize = 50;

/// A status lists at most this many groups.
const GROUPS_LISTED: usize = 1000;

/// Reports a pattern that matches no topic, or the names in a list such as `a|b` that are not in
/// `matched`.
pub(crate) fn topics(pattern: &str, matched: &BTreeSet<&str>) -> Vec<Notice> {
    let notice = |text: &str, hint: &str| {
        let detail =
            format!("{} of --topics matches no topic that the source shows{hint}", Quoted(text));
        Notice::new(NoticeKind::Gone, "", detail)
    };
    if matched.is_empty() {
        return vec![notice(pattern, hint(pattern))];
    }
    let is_list = !pattern.contains(['(', '[']);
    let is_absent = |part: &&str| {
        let name = part.replace(r"\.", ".");
        let is_like = |topic: &&str| {
            topic.len() == name.len()
                && topic.bytes().zip(name.bytes()).all(|(a, b)| a == b || b == b'.')
        };
        !name.is_empty()
            && !name.contains(['\\', '*', '+', '?', '{', '^', '$'])
            && !matched.contains(&*name)
            && !matched.iter().any(is_like)
    };
    pattern
        .split('|')
        .filter(|_| is_list)
        .filter(is_absent)
        .map(|it| notice(it, hint(it)))
        .collect()
}

/// Reports the link's pattern for groups if the `count` of its matches is zero.
pub(crate) fn groups(link: &Link, count: usize) -> Option<Notice> {
    let pattern = link.groups.as_deref().filter(|_| count == 0)?;
    let detail = format!(
        "{} of --groups matches no group that the source shows{}",
        Quoted(pattern),
        hint(pattern)
    );
    Some(Notice::new(NoticeKind::Group, "", detail))
}

fn hint(pattern: &str) -> &'static str {
    if pattern.contains([',', ' ']) {
        ". It is a regular expression, so put | between names"
    } else {
        ""
    }
}

/// The sorted ids of those `groups` that have an offset in a topic that is copied.
pub(crate) fn consumer_groups(
    groups: Vec<SourceGroup>,
    is_copied: impl Fn(&str) -> bool,
) -> Vec<String> {
    let reads = |group: &SourceGroup| {
        group.commits.iter().any(|it| it.offset.is_known() && is_copied(&it.topic))
    };
    let ids: BTreeSet<_> = groups.into_iter().filter(reads).map(|group| group.id).collect();
    ids.into_iter().take(GROUPS_LISTED).collect()
}

/// Makes notices for the groups that [`consumer_groups`] has found.
pub(crate) fn unfollowed(ids: &[String]) -> Vec<Notice> {
    let cause = "the link's topics at the source, and --groups does not bring";
    let named = ids.iter().take(GROUPS_NAMED);
    let named = named.map(|id| format!("group {} reads {cause} its offsets over", Quoted(id)));
    let more = ids.len().checked_sub(GROUPS_NAMED).filter(|&count| count > 0);
    let more = more.map(|count| format!("{count} more groups read {cause} their offsets over"));
    named.chain(more).map(|detail| Notice::new(NoticeKind::Group, "", detail)).collect()
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn a_name_in_a_list_is_missed_but_a_part_of_a_larger_pattern_is_not() {
        let matched = BTreeSet::from(["orders", "pay.eu", "pay_us"]);
        let missed = |pattern| topics(pattern, &matched).len();
        assert_eq!([r"orders|pay\.eu|pay.us|new-.*", "(or|di)ders", "orders|"].map(missed), [0; 3]);
        assert_eq!(["orders|paymnets", "orders|a,b|c"].map(missed), [1, 2]);
    }
}
