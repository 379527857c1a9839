//! Moves a partition between data directories, like Kafka's future replica. The copy is made under a name that start-up
//! deletes, and replaces the original with one rename. Until the original is removed, a marker file in the copy tells
//! start-up which of the two to keep.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use ringlog_storage::stored_topic_id;
use uuid::Uuid;

use super::names::{TRASH_SUFFIX, set_stray_aside};
use super::partition::{TopicIdentity, directory_name};
use super::removals::Key;
use super::{DataDirs, marker, sync_parent};

/// Dropping it before [`commit`](Self::commit) deletes the copy.
pub struct FutureDirectory {
    dirs: Arc<DataDirs>,
    key: Key,
    original_root: usize,
    root: usize,
    original: PathBuf,
    draft: PathBuf,
    destination: PathBuf,
    is_switching: bool,
}

impl FutureDirectory {
    /// Makes a directory in `root` to copy the partition into.
    pub fn prepare(
        dirs: Arc<DataDirs>,
        topic: TopicIdentity<'_>,
        partition: i32,
        root: usize,
    ) -> io::Result<Self> {
        let key = (topic.id, partition);
        let original_root = dirs.root_of(topic.id, partition).ok_or(io::ErrorKind::NotFound)?;
        let original = dirs.path(original_root, topic.name, partition);
        // With a marker in the original too, start-up could not tell the two apart. That one must not be needed any more.
        for root in dirs.roots.iter().filter(|root| root.removals.is_pending(key)) {
            root.sync()?;
            if root.removals.is_pending(key) {
                let reason = format!("an older copy in {:?} has yet to be removed", root.path);
                return Err(io::Error::new(io::ErrorKind::ResourceBusy, reason));
            }
        }
        marker::remove_from(&original)?;

        let destination = dirs.roots[root].path.join(directory_name(topic.name, partition));
        let draft = destination.with_file_name(format!("{}{TRASH_SUFFIX}", Uuid::new_v4()));
        let is_switching = false;
        let future =
            Self { dirs, key, original_root, root, original, draft, destination, is_switching };
        fs::create_dir(&future.draft)?;
        marker::write_in(&future.draft)?;
        Ok(future)
    }

    pub fn draft(&self) -> &Path {
        &self.draft
    }

    /// From now until this is dropped, the partition's log cannot be opened, since whatever were written to the original
    /// would be lost. Call it while the log that was copied is still open. It does not wait for a disk.
    pub fn begin_switch(&mut self) {
        self.dirs.placement().switching.insert(self.key);
        self.is_switching = true;
    }

    /// Switches the partition to the copy, which must be complete and synced, and returns its directory.
    pub fn commit(&mut self) -> io::Result<PathBuf> {
        assert!(self.is_switching, "the original may be in use");
        let (roots, (topic_id, partition)) = (&self.dirs.roots, self.key);
        // The topic may be deleted at any time.
        let switch = || {
            let mut placement = self.dirs.placement();
            placement.root_of(topic_id, partition).ok_or(io::ErrorKind::NotFound)?;
            placement.insert(topic_id, partition, self.root);
            roots[self.original_root].removals.begin(self.key);
            roots[self.root].marked().insert(self.key, self.destination.clone());
            Ok(())
        };
        let take_back = || {
            marker::remove_from(&self.destination).and(fs::rename(&self.destination, &self.draft))
        };
        let _changing = roots[self.root].names.lock();
        self.dirs.root_of(topic_id, partition).ok_or(io::ErrorKind::NotFound)?;
        set_stray_aside(&self.destination)?;
        fs::rename(&self.draft, &self.destination)?;
        if let Err(error) = sync_parent(&self.destination).and_then(|()| switch()) {
            // The original carries on, so the copy must not win at the next start. If it keeps its marker, a second one
            // has that start ask which to keep.
            if take_back().is_err() {
                roots[self.root].removals.begin(self.key);
                marker::write_in(&self.original)?;
            }
            return Err(error);
        }
        Ok(self.destination.clone())
    }

    /// Call this after the commit, once nothing uses the original any more. A disk that hangs does it later.
    pub fn remove_original(self) -> io::Result<()> {
        let (root, original) = (&self.dirs.roots[self.original_root], self.original.clone());
        let (topic_id, _) = self.key;
        root.remove(self.key, move |names| {
            // With the lock held, no new topic of the same name can take the path between the check and the rename.
            let _changing = names.lock();
            match stored_topic_id(&original).map_err(io::Error::other)? {
                Some(id) if id != topic_id => Ok(()),
                _ => names.discard(&original),
            }
        })?;
        root.sync()?;
        // No later directory can take over from the copy while it has its marker. If this fails, the probe removes that.
        let (dirs, index) = (self.dirs.clone(), self.root);
        let _ = self.dirs.roots[index].call(move |_| {
            dirs.tidy(&dirs.roots[index]);
            Ok(())
        });
        Ok(())
    }
}

impl Drop for FutureDirectory {
    fn drop(&mut self) {
        if self.is_switching {
            self.dirs.placement().switching.remove(&self.key);
        }
        self.dirs.roots[self.root].names.delete_later(self.draft.clone());
    }
}
