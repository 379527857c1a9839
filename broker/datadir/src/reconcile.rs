//! Matches the directories on disk with the topics in the metadata at start-up. Data is deleted only on proof that its
//! topic was deleted or its replica reassigned. If starting would hide records, the node refuses to start and changes
//! nothing.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::path::PathBuf;

use foldhash::{HashMap, HashSet};
use ringlog_common::safeguard::Safeguard;
use ringlog_storage::stored_topic_id;
use tracing::{error, warn};
use uuid::Uuid;

use super::error::{DataDirError, at};
use super::format::{FIRST_WITH_CHECKS, FORMAT_VERSION};
use super::meta_properties::MetaProperties;
use super::names::set_aside;
use super::partition::{TopicIdentity, directory_name};
use super::{DataDirs, Placement, marker};

/// What the metadata says that the directories should hold.
pub struct ExpectedPartitions<'a> {
    pub cluster_id: Uuid,
    /// Each topic, and for each of its partitions whether this node has a replica.
    pub topics: Vec<(TopicIdentity<'a>, Vec<bool>)>,
    /// The topics whose deletion may not have been finished.
    pub deleted: HashSet<Uuid>,
    /// Whether the metadata has lost changes, and so cannot prove that another node has a replica's records.
    pub is_recovered: bool,
}

impl ExpectedPartitions<'_> {
    /// The partitions of which this node has a replica.
    fn held(&self) -> impl Iterator<Item = (&TopicIdentity<'_>, i32)> {
        self.topics.iter().flat_map(|(topic, held)| {
            (0..).zip(held).filter(|&(_, &is_held)| is_held).map(move |(index, _)| (topic, index))
        })
    }
}

#[derive(Default)]
struct Scan {
    placement: Placement,
    /// Partitions of deleted topics, replicas that have gone to other nodes, and the originals of those that have moved
    /// between directories.
    unwanted: Vec<PathBuf>,
    trash: Vec<PathBuf>,
    /// Replicas that the metadata assigns to other nodes, after a forced recovery that may have lost a reassignment.
    uncertain: Vec<PathBuf>,
    /// The partitions whose directories have something in them.
    present: HashSet<(Uuid, i32)>,
    /// The directories that have a marker, each with its root and partition.
    marked: Vec<(usize, (Uuid, i32), PathBuf)>,
}

impl DataDirs {
    /// Finds every partition, finishes interrupted deletions, and writes each directory's properties file.
    pub fn reconcile(&self, expected: &ExpectedPartitions<'_>) -> Result<(), DataDirError> {
        for root in &self.roots {
            if root
                .properties
                .as_ref()
                .is_some_and(|properties| properties.cluster_id != expected.cluster_id)
            {
                return Err(DataDirError::OtherCluster(root.path.clone()));
            }
        }
        let scan = self.scan(expected)?;
        self.check_nothing_is_on_an_absent_disk(expected, &scan.placement)?;

        self.write_properties(expected.cluster_id)?;
        *self.placement() = scan.placement;
        let held = expected.held().map(|(topic, partition)| (topic.id, partition));
        self.note_vanished_logs(&held.filter(|key| !scan.present.contains(key)).collect());
        for path in scan.uncertain {
            let aside = set_aside(&path).map_err(at(&path))?;
            error!(
                "this node has no replica for {path:?}, which is now {aside:?}. If the partition was moved here just \
                 before `ringlog recover`, that may be the only copy of its records"
            );
        }
        scan.trash.into_iter().for_each(|path| self.names_beside(&path).delete_later(path.clone()));
        for path in scan.unwanted {
            self.names_beside(&path).discard(&path).map_err(at(&path))?;
        }
        // What a marker stands against is gone once every root is synced, unless it is on a disk that may come back.
        if !scan.marked.is_empty() && self.absent_directory()?.is_none() {
            for (index, key, path) in scan.marked {
                self.roots.iter().for_each(|root| root.removals.await_sync(key));
                // A directory that has lost to another is gone, and a new one may get its path.
                if self.root_of(key.0, key.1) == Some(index) {
                    self.roots[index].marked().insert(key, path);
                }
            }
            // If this fails, the removals stay pending and the probes try again.
            let _ = self.sync();
        }
        Ok(())
    }

    fn scan(&self, expected: &ExpectedPartitions<'_>) -> Result<Scan, DataDirError> {
        let by_name: HashMap<_, _> =
            expected.topics.iter().map(|entry| (entry.0.name, entry)).collect();
        let mut scan = Scan { placement: Placement::new(self.roots.len()), ..Scan::default() };
        for (index, root) in self.roots.iter().enumerate() {
            let contents = root.contents()?;
            scan.trash.extend(contents.trash);
            for (name, partition, path) in contents.partitions {
                // A power failure can lose the file with the topic id. The partition is then matched by name.
                let id = stored_topic_id(&path)?;
                let known = by_name.get(&*name).filter(|(topic, _)| {
                    id.is_none_or(|id| id == topic.id) || !Safeguard::IdentifyByTopicId.is_enabled()
                });
                match known.and_then(|(topic, held)| Some((topic, *held.get(partition as usize)?)))
                {
                    Some((_, false)) if expected.is_recovered => scan.uncertain.push(path),
                    Some((_, false)) if id.is_some() => scan.unwanted.push(path),
                    Some((topic, true)) => {
                        if id.is_some() || !marker::is_bare(&path).map_err(at(&path))? {
                            scan.present.insert((topic.id, partition));
                        }
                        if self.roots.len() > 1 && marker::exists_in(&path) {
                            scan.marked.push((index, (topic.id, partition), path.clone()));
                        }
                        if let Some(other) = scan.placement.insert(topic.id, partition, index) {
                            let earlier = self.path(other, topic.name, partition);
                            // A disk that hangs may make an empty directory after another has taken the partition.
                            let rank = |path: &PathBuf| {
                                (!marker::is_bare(path).unwrap_or(false), marker::exists_in(path))
                            };
                            match rank(&earlier).cmp(&rank(&path)) {
                                Ordering::Less => scan.unwanted.push(earlier),
                                Ordering::Greater => {
                                    scan.placement.insert(topic.id, partition, other);
                                    scan.unwanted.push(path);
                                }
                                Ordering::Equal if !rank(&path).0 => scan.unwanted.push(earlier),
                                Ordering::Equal => {
                                    return Err(DataDirError::Duplicate(earlier, path));
                                }
                            }
                        }
                    }
                    _ if id.is_some_and(|id| expected.deleted.contains(&id)) => {
                        scan.unwanted.push(path)
                    }
                    _ => warn!(
                        "{path:?} is not a partition of any topic in the metadata, and is left alone"
                    ),
                }
            }
        }
        Ok(scan)
    }

    /// A partition has no directory if the node was killed while creating it, but also if its disk is not mounted. In
    /// that case, starting it again empty would hide its records and reuse their offsets.
    fn check_nothing_is_on_an_absent_disk(
        &self,
        expected: &ExpectedPartitions<'_>,
        found: &Placement,
    ) -> Result<(), DataDirError> {
        let absent = self.absent_directory()?;
        let mut missing = (expected.held())
            .filter(|&(topic, partition)| found.root_of(topic.id, partition).is_none())
            .map(|(topic, partition)| directory_name(topic.name, partition));
        match (missing.next(), absent) {
            (Some(partition), Some((id, last_path))) => Err(DataDirError::Absent {
                partition,
                last_path: last_path.clone(),
                id: id.to_string(),
            }),
            (Some(partition), None) => {
                warn!(
                    "{partition} and {} more partitions have no directory, and start without their records",
                    missing.count()
                );
                Ok(())
            }
            (None, _) => Ok(()),
        }
    }

    /// The id and last path of a directory that the properties files list, but that is not among `log.dirs`.
    pub fn absent_directory(&self) -> Result<Option<(&Uuid, &String)>, DataDirError> {
        let all_properties = || self.roots.iter().filter_map(|root| root.properties.as_ref());
        let is_present =
            |id: &Uuid| all_properties().any(|properties| properties.directory_id == *id);
        let named = all_properties().flat_map(|properties| &properties.directories);
        let absent: BTreeMap<_, _> = named.filter(|(id, _)| !is_present(id)).collect();
        // A directory that has only lost its properties file still has its partitions.
        let mut unidentified = 0;
        for root in self.roots.iter().filter(|root| root.properties.is_none()) {
            unidentified += usize::from(root.is_used()?);
        }
        Ok(absent.into_iter().nth(unidentified))
    }

    /// Whether the first release, which wrote format 2, was the last to run here.
    pub fn has_format_2(&self) -> bool {
        let mut all_properties =
            self.roots.iter().filter_map(|root| root.properties.as_ref()).peekable();
        all_properties.peek().is_some()
            && all_properties.all(|properties| properties.format_version < FIRST_WITH_CHECKS)
    }

    /// Call this before the first write that an older Ringlog would misread.
    pub fn raise_format(&self) -> Result<(), DataDirError> {
        if self.has_format_2() {
            self.forget_log_ends();
        }
        for root in &self.roots {
            if let Some(properties) =
                root.properties.clone().filter(|it| it.format_version < FORMAT_VERSION)
            {
                root.set_properties(MetaProperties {
                    format_version: FORMAT_VERSION,
                    ..properties
                })?;
            }
        }
        Ok(())
    }

    fn write_properties(&self, cluster_id: Uuid) -> Result<(), DataDirError> {
        let id_of = |properties: &Option<MetaProperties>| {
            properties.as_ref().map_or_else(Uuid::new_v4, |properties| properties.directory_id)
        };
        let ids: Vec<_> = self.roots.iter().map(|root| id_of(&root.properties)).collect();
        let directories: BTreeMap<_, _> = ids
            .iter()
            .zip(&self.roots)
            .map(|(id, root)| (*id, format!("{:?}", root.path)))
            .collect();
        for (directory_id, root) in ids.into_iter().zip(&self.roots) {
            let properties = MetaProperties {
                format_version: FORMAT_VERSION,
                cluster_id,
                node_id: self.node_id,
                directory_id,
                directories: directories.clone(),
            };
            root.set_properties(properties)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use ringlog_storage::Log;

    use super::*;
    use ringlog_common::safeguard::without_safeguard;
    use ringlog_config::Config;

    /// Starts a node twice, each time to find a topic of the same name with another id, and returns
    /// whose log the second is given.
    fn owner_of_the_recreated_topics_log() -> u128 {
        let home = tempfile::tempdir().unwrap();
        let config = Config::from_settings([("log.dirs", home.path().to_str().unwrap())]).unwrap();
        let [_, owner] = [1, 2].map(|id| {
            let topic = TopicIdentity { name: "orders", id: Uuid::from_u128(id) };
            let (topics, deleted) = (vec![(topic, vec![true])], HashSet::default());
            let dirs = DataDirs::open(&config.broker).unwrap();
            let expected = ExpectedPartitions {
                cluster_id: Uuid::max(),
                topics,
                deleted,
                is_recovered: false,
            };
            dirs.reconcile(&expected).unwrap();
            let path = dirs.place(topic, 0).unwrap();
            stored_topic_id(&path)
                .unwrap()
                .unwrap_or_else(|| Log::open(path, topic.id, Arc::default(), 0).unwrap().topic_id())
        });
        owner.as_u128()
    }

    #[test]
    fn a_topic_that_was_created_again_while_the_node_was_away_does_not_get_the_old_log() {
        assert_eq!(owner_of_the_recreated_topics_log(), 2);
        assert_eq!(
            without_safeguard(Safeguard::IdentifyByTopicId, owner_of_the_recreated_topics_log),
            1
        );
    }
}
