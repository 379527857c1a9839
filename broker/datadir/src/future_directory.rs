//! Moves a partition between data directories, like Kafka's future replica. The copy is made under a name that start-up
//! deletes, and replaces the original with one rename. Until the original is removed, a marker file in the copy tells
//! start-up which of the two to keep.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringlog_storage::stored_topic_id;
use uuid::Uuid;

use super::partition::{TopicIdentity, directory_name};
use super::root::TRASH_SUFFIX;
use super::{DataDirs, set_stray_aside, sync_parent};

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
        let original_root = {
            let mut placement = self.dirs.placement();
            // The topic may have been deleted meanwhile.
            let original_root =
                placement.root_of(self.topic_id, self.partition).ok_or(io::ErrorKind::NotFound)?;
            set_stray_aside(&self.destination)?;
            fs::rename(&self.draft, &self.destination)?;
            placement.insert(self.topic_id, self.partition, self.root);
            original_root
        };
        if let Err(error) = sync_parent(&self.destination) {
            // The original carries on, so the copy must not win at the next start.
            let mut placement = self.dirs.placement();
            if placement.root_of(self.topic_id, self.partition).is_some() {
                placement.insert(self.topic_id, self.partition, original_root);
                remove_move_marker(&self.destination)
                    .and(fs::rename(&self.destination, &self.draft))?;
            }
            return Err(error);
        }
        Ok(self.destination.clone())
    }

    /// Call this after the commit, once nothing uses the original any more.
    pub fn remove_original(self) -> io::Result<()> {
        // With the lock held, no new topic of the same name can take the path between the check and the rename.
        let placement = self.dirs.placement();
        if stored_topic_id(&self.original)
            .map_err(io::Error::other)?
            .is_none_or(|id| id == self.topic_id)
        {
            self.dirs.discard(&self.original)?;
        }
        drop(placement);
        sync_parent(&self.original)?;
        remove_move_marker(&self.destination)
    }
}

impl Drop for FutureDirectory {
    fn drop(&mut self) {
        self.dirs.delete_later(self.draft.clone());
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
