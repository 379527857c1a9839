//! Making and removing the partitions' directories in one of `log.dirs`.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::{fs, io, thread};

use tracing::warn;
use uuid::Uuid;

use super::marker;
use super::partition::delete_in_place;

/// The suffix of a directory that is waiting to be deleted. No partition's name ends with it.
pub(super) const TRASH_SUFFIX: &str = ".deleted";

pub(super) struct Names {
    changing: Mutex<()>,
    /// The queue of the thread that deletes directories, which can take seconds for a large one.
    trash: flume::Sender<PathBuf>,
}

/// A new directory. It is removed again unless it is kept, since whoever asked for it may have given up waiting.
pub(super) struct Created(Option<PathBuf>);

impl Created {
    pub fn keep(mut self) -> PathBuf {
        self.0.take().expect("it is kept only once")
    }
}

impl Drop for Created {
    fn drop(&mut self) {
        let _ = self.0.take().map(|it| marker::remove_from(&it).and_then(|()| fs::remove_dir(it)));
    }
}

impl Names {
    pub fn start() -> io::Result<Self> {
        let (trash, discarded) = flume::unbounded();
        let deleter = thread::Builder::new().name("ringlog-trash".to_owned());
        deleter.spawn(move || discarded.iter().for_each(delete))?;
        Ok(Self { changing: Mutex::new(()), trash })
    }

    /// While it is held, no new partition takes a name.
    pub fn lock(&self) -> MutexGuard<'_, ()> {
        self.changing.lock().expect("never poisoned")
    }

    /// With `takes_over`, a start prefers it to any directory that the partition has had.
    pub fn create(&self, path: PathBuf, takes_over: bool) -> io::Result<Created> {
        let _changing = self.lock();
        set_stray_aside(&path)?;
        fs::create_dir(&path)?;
        let created = Created(Some(path.clone()));
        if takes_over {
            marker::write_in(&path)?;
        }
        Ok(created)
    }

    pub fn discard(&self, directory: &Path) -> io::Result<()> {
        let aside = directory.with_file_name(format!("{}{TRASH_SUFFIX}", Uuid::new_v4()));
        // On a full disk there may be no space even for the new name.
        fs::rename(directory, &aside)
            .map(|()| self.delete_later(aside))
            .or_else(|_| delete_in_place(directory))
    }

    pub fn delete_later(&self, directory: PathBuf) {
        self.trash.send(directory).expect("the thread that deletes outlives its sender");
    }
}

pub(super) fn set_stray_aside(path: &Path) -> io::Result<()> {
    if path.exists() {
        // Its records are not this topic's, and nothing proves that they are unwanted.
        let aside = set_aside(path)?;
        warn!("{path:?} was in the way of a new partition, and is now {aside:?}");
    }
    Ok(())
}

pub(super) fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let aside = path.with_file_name(format!("{}.stray", Uuid::new_v4()));
    fs::rename(path, &aside).map(|()| aside)
}

fn delete(directory: PathBuf) {
    match fs::remove_dir_all(&directory) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            warn!(
                "cannot delete {directory:?}, which will be tried again at the next start: {error}"
            );
        }
        _ => {}
    }
}
