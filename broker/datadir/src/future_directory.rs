//! Moves a partition between data directories, like Kafka's future replica. The copy is made under a name that start-up
//! deletes, and replaces the original with one rename. Until the original is removed, a marker file in the copy tells
//! start-up which of the two to keep.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringlog_storage::stored_topic_id;
use uuid::Uuid;

use super::names::{TRASH_SUFFIX, set_stray_aside};
use super::partition::{TopicIdentity, directory_name};
use super::{DataDirs, sync_parent};

const MOVE_MARKER_FILE: &str = "arrived";

/// Dropping it before [`commit`](Self::commit) deletes the copy.
pub struct FutureDirectory {
    dirs: Arc<DataDirs>,
    topic_id: Uuid,
    partition: i32,
    root: usize,
    original: PathBuf,
    draft: PathBuf,
    destination: PathBuf,
}

impl FutureDirectory {
    /// Makes a directory in `root` to copy the partition into.
    pub fn prepare(
        dirs: Arc<DataDirs>,
        topic: TopicIdentity<'_>,
        partition: i32,
        root: usize,
    ) -> io::Result<Self> {
        let original_root = dirs.root_of(topic.id, partition).ok_or(io::ErrorKind::NotFound)?;
        let original = dirs.path(original_root, topic.name, partition);
        let destination = dirs.roots[root].path.join(directory_name(topic.name, partition));
        let draft = destination.with_file_name(format!("{}{TRASH_SUFFIX}", Uuid::new_v4()));
        let future =
            Self { dirs, topic_id: topic.id, partition, root, original, draft, destination };
        fs::create_dir(&future.draft)?;
        File::create(future.draft.join(MOVE_MARKER_FILE))?;
        // With a marker from an earlier move, start-up could not tell the two apart.
        remove_move_marker(&future.original)?;
        Ok(future)
    }

    pub fn draft(&self) -> &Path {
        &self.draft
    }

    /// Switches the partition to the copy, which must be complete and synced, and returns its directory.
    pub fn commit(&mut self) -> io::Result<PathBuf> {
        let (topic_id, partition) = (self.topic_id, self.partition);
        // The topic may be deleted at any time. Returns the root that the partition had.
        let switch_to = |root| {
            let mut placement = self.dirs.placement();
            placement.root_of(topic_id, partition)?;
            placement.insert(topic_id, partition, root)
        };
        let take_back = || {
            remove_move_marker(&self.destination).and(fs::rename(&self.destination, &self.draft))
        };
        let _changing = self.dirs.roots[self.root].names.lock();
        self.dirs.root_of(topic_id, partition).ok_or(io::ErrorKind::NotFound)?;
        set_stray_aside(&self.destination)?;
        fs::rename(&self.draft, &self.destination)?;
        let switched = sync_parent(&self.destination)
            .and_then(|()| switch_to(self.root).ok_or(io::ErrorKind::NotFound.into()));
        if let Err(error) = switched {
            // The original carries on, so the copy must not win at the next start.
            return take_back().and(Err(error));
        }
        Ok(self.destination.clone())
    }

    /// Call this after the commit, once nothing uses the original any more.
    pub fn remove_original(self) -> io::Result<()> {
        // With the lock held, no new topic of the same name can take the path between the check and the rename.
        let names = self.dirs.names_beside(&self.original);
        let changing = names.lock();
        if stored_topic_id(&self.original)
            .map_err(io::Error::other)?
            .is_none_or(|id| id == self.topic_id)
        {
            names.discard(&self.original)?;
        }
        drop(changing);
        sync_parent(&self.original)?;
        remove_move_marker(&self.destination)
    }
}

impl Drop for FutureDirectory {
    fn drop(&mut self) {
        self.dirs.roots[self.root].names.delete_later(self.draft.clone());
    }
}

/// Whether this copy of a partition took over from another, which a crash may have left behind.
pub(super) fn has_move_marker(directory: &Path) -> bool {
    directory.join(MOVE_MARKER_FILE).exists()
}

fn remove_move_marker(directory: &Path) -> io::Result<()> {
    let marker = directory.join(MOVE_MARKER_FILE);
    if marker.exists() {
        fs::remove_file(&marker).and_then(|()| sync_parent(&marker))
    } else {
        Ok(())
    }
}
