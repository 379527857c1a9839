//! The file that makes metadata durable. It knows bytes, not records: a snapshot, then one checksummed frame for each
//! commit, then an empty frame as a seal.
//!
//! A commit is one write and one sync, so a crash can tear only the last frame. The seal is written after the sync,
//! and the next commit overwrites it. Hence a bad frame with a sound one behind it is damage, and is never cut off as
//! if it were a torn tail.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};

use crate::datadir::sync_parent;

const MAGIC: [u8; 4] = *b"\xffRLM";
/// The magic, the payload's length, the payload's checksum, and the checksum of those.
const HEADER_BYTES: usize = 16;

/// For its owner alone: it holds the passwords and keys of mirror links, and the users' verifiers.
const MODE: u32 = 0o600;

/// Space held beyond the end of the file, so that a full disk can be emptied: enough to delete 2,000 topics one by one.
pub const RESERVE_BYTES: u64 = 256 << 10;

/// Rewriting a journal smaller than this would save nothing worth its two syncs.
const MIN_REWRITE_BYTES: u64 = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is damaged at byte {0}")]
    Damaged(usize),
}

#[derive(Debug)]
pub enum WriteError {
    /// Nothing was stored, and the journal is as sound as before.
    Abandoned(io::Error),
    /// Nobody can tell what a power cut would leave, so the journal must not be used again.
    Uncertain(io::Error),
}

pub struct Journal {
    path: PathBuf,
    file: File,
    /// Where the seal is, and where the next frame goes.
    end: u64,
    snapshot_bytes: u64,
}

impl Journal {
    /// Puts a journal that holds only `snapshot` at `path`, all at once.
    pub fn create(path: &Path, snapshot: &[u8]) -> Result<Self, WriteError> {
        let draft = draft_path(path);
        let write = || {
            let file =
                File::options().write(true).create(true).truncate(true).mode(MODE).open(&draft)?;
            let frame = frame(snapshot);
            let end = frame.len() as u64;
            let journal = Self { path: path.to_owned(), file, end, snapshot_bytes: end };
            journal.allocate(RESERVE_BYTES)?;
            journal.file.write_all_at(&frame, 0)?;
            journal.seal()?;
            journal.file.sync_all()?;
            fs::rename(&draft, path)?;
            Ok(journal)
        };
        let journal = write()
            .inspect_err(|_| drop(fs::remove_file(&draft)))
            .map_err(WriteError::Abandoned)?;
        sync_parent(path).map_err(WriteError::Uncertain)?;
        Ok(journal)
    }

    /// Also returns all that was committed, joined, with the snapshot first.
    pub fn open(path: &Path) -> Result<(Self, Vec<u8>), ReadError> {
        let mut file = OpenOptions::new().read(true).write(true).open(path)?;
        // An earlier release or a restored backup may have left it readable. Only its owner can mend that.
        if let Err(error) = file.set_permissions(Permissions::from_mode(MODE)) {
            tracing::warn!("cannot keep other users from reading {path:?}: {error}");
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        // The snapshot was synced before the file got its name, so it cannot be torn.
        let mut committed = payload(&bytes)
            .filter(|snapshot| !snapshot.is_empty())
            .ok_or(ReadError::Damaged(0))?
            .to_vec();
        let snapshot_bytes = HEADER_BYTES + committed.len();
        let (mut last, mut end) = (snapshot_bytes, snapshot_bytes);
        while let Some(commit) = payload(&bytes[end..]).filter(|commit| !commit.is_empty()) {
            committed.extend_from_slice(commit);
            (last, end) = (end, end + HEADER_BYTES + commit.len());
        }
        if (end + 1..bytes.len()).any(|later| payload(&bytes[later..]).is_some()) {
            return Err(ReadError::Damaged(end));
        }

        let journal = Self {
            path: path.to_owned(),
            file,
            end: end as u64,
            snapshot_bytes: snapshot_bytes as u64,
        };
        if bytes[end..] != frame(&[]) {
            // A kill between write and sync leaves a frame that is whole but not yet safe to act on. So does a
            // failed sync, after which the kernel takes the pages for clean until they are written again.
            journal.file.write_all_at(&bytes[last..end], last as u64)?;
            journal.file.set_len(journal.end)?;
            journal.file.sync_data()?;
            let _ = journal.seal();
        }
        // Neither is needed to go on, and on a full disk the broker must still start.
        let _ = fs::remove_file(draft_path(path));
        let _ = journal.allocate(RESERVE_BYTES);
        Ok((journal, committed))
    }

    /// Space that is claimed and not yet used.
    pub fn held_bytes(&self) -> u64 {
        self.file.metadata().map_or(0, |file| (file.blocks() * 512).saturating_sub(file.len()))
    }

    /// Makes `bytes`, which must not be empty, durable. The reserve is used only if it cannot be renewed.
    pub fn commit(&mut self, bytes: &[u8]) -> Result<(), WriteError> {
        let frame = frame(bytes);
        let needed = (frame.len() + HEADER_BYTES) as u64;
        (self.allocate(needed + RESERVE_BYTES).or_else(|_| self.allocate(needed)))
            .map_err(WriteError::Abandoned)?;
        if let Err(error) = self.file.write_all_at(&frame, self.end) {
            // Where space cannot be held in advance, this is how a full disk shows.
            self.file.set_len(self.end).map_err(WriteError::Uncertain)?;
            return Err(WriteError::Abandoned(error));
        }
        self.file.sync_data().map_err(WriteError::Uncertain)?;
        self.end += frame.len() as u64;
        // The commit stands without it.
        let _ = self.seal();
        Ok(())
    }

    /// Whether the commits outweigh the snapshot. Rewriting then keeps the total cost of writing linear.
    pub fn is_due_for_rewrite(&self) -> bool {
        self.end > MIN_REWRITE_BYTES.max(2 * self.snapshot_bytes)
    }

    /// Replaces everything by `snapshot`.
    pub fn rewrite(&mut self, snapshot: &[u8]) -> Result<(), WriteError> {
        // If this fails, the next attempt waits until the file has doubled again.
        self.snapshot_bytes = self.end;
        *self = Self::create(&self.path, snapshot)?;
        Ok(())
    }

    fn seal(&self) -> io::Result<()> {
        self.file.write_all_at(&frame(&[]), self.end)
    }

    /// Claims disk space beyond the end, without changing the file's length.
    fn allocate(&self, bytes: u64) -> io::Result<()> {
        match fallocate(
            &self.file,
            FallocateFlags::FALLOC_FL_KEEP_SIZE,
            self.end.cast_signed(),
            bytes.cast_signed(),
        ) {
            // Some file systems, such as NFS 3, cannot hold space in advance.
            Ok(()) | Err(Errno::EOPNOTSUPP) => Ok(()),
            // XFS wants free space even to claim what the file has already.
            Err(_) if self.file.metadata()?.blocks() * 512 >= self.end + bytes => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }
}

fn draft_path(path: &Path) -> PathBuf {
    path.with_extension("new")
}

fn frame(payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(HEADER_BYTES + payload.len());
    frame.extend(MAGIC);
    frame.extend(
        u32::try_from(payload.len()).expect("metadata is far smaller than 4 GiB").to_be_bytes(),
    );
    frame.extend(crc32c::crc32c(payload).to_be_bytes());
    frame.extend(crc32c::crc32c(&frame).to_be_bytes());
    frame.extend(payload);
    frame
}

/// The payload of the frame that `bytes` start with, if that frame is whole and sound.
fn payload(bytes: &[u8]) -> Option<&[u8]> {
    let (header, rest) = bytes
        .split_first_chunk::<HEADER_BYTES>()
        .filter(|(header, _)| header.starts_with(&MAGIC))?;
    let word = |index: usize| u32::from_be_bytes(header.as_chunks().0[index]);
    let payload =
        rest.get(..word(1) as usize).filter(|_| crc32c::crc32c(&header[..12]) == word(3))?;
    (crc32c::crc32c(payload) == word(2)).then_some(payload)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A journal of a snapshot and two commits, with the file's bytes and where the last commit starts.
    fn journal(directory: &Path) -> (PathBuf, Vec<u8>, usize) {
        let path = directory.join("journal");
        let mut journal = Journal::create(&path, b"snapshot,").unwrap();
        journal.commit(b"one,two,").unwrap();
        let last = journal.end as usize;
        journal.commit(b"three,").unwrap();
        (path.clone(), fs::read(path).unwrap(), last)
    }

    #[test]
    fn a_last_commit_torn_at_any_byte_is_dropped_and_writing_goes_on() {
        let directory = tempfile::tempdir().unwrap();
        let (path, bytes, last) = journal(directory.path());
        for kept in last..bytes.len() - HEADER_BYTES {
            for padding in [0, 100] {
                fs::write(&path, [&bytes[..kept], &vec![0; padding]].concat()).unwrap();
                let (mut journal, committed) = Journal::open(&path).unwrap();
                assert_eq!(committed, b"snapshot,one,two,");
                journal.commit(b"four").unwrap();
                assert_eq!(Journal::open(&path).unwrap().1, b"snapshot,one,two,four");
            }
        }
    }

    #[test]
    fn a_flipped_bit_in_any_commit_is_reported_and_nothing_is_cut_off() {
        let directory = tempfile::tempdir().unwrap();
        let (path, bytes, _) = journal(directory.path());
        for position in 0..bytes.len() - HEADER_BYTES {
            let mut damaged = bytes.clone();
            damaged[position] ^= 0x10;
            fs::write(&path, &damaged).unwrap();
            assert!(
                matches!(Journal::open(&path), Err(ReadError::Damaged(at)) if at <= position),
                "byte {position}"
            );
            assert_eq!(fs::read(&path).unwrap(), damaged);
        }
    }

    #[test]
    fn the_reserve_is_held_after_growth_and_after_a_torn_tail_is_cut_off() {
        let directory = tempfile::tempdir().unwrap();
        let (path, ..) = journal(directory.path());
        let spare_bytes =
            || fs::metadata(&path).map(|file| file.blocks() * 512 - file.len()).unwrap();
        let (mut journal, _) = Journal::open(&path).unwrap();
        journal.commit(&[1; RESERVE_BYTES as usize]).unwrap();
        assert!(spare_bytes() >= RESERVE_BYTES);

        journal.file.set_len(journal.end - 1).unwrap();
        Journal::open(&path).unwrap();
        assert!(spare_bytes() >= RESERVE_BYTES - HEADER_BYTES as u64);
    }

    #[test]
    fn only_its_owner_can_read_it_when_it_is_new_restored_or_rewritten() {
        let directory = tempfile::tempdir().unwrap();
        let (path, ..) = journal(directory.path());
        let mode = || fs::metadata(&path).unwrap().mode() & 0o777;
        assert_eq!(mode(), 0o600);
        fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
        let (mut journal, _) = Journal::open(&path).unwrap();
        assert_eq!(mode(), 0o600);
        journal.rewrite(b"another").unwrap();
        assert_eq!(mode(), 0o600);
    }

    #[test]
    fn a_commit_without_its_seal_is_written_again_since_its_sync_may_have_failed() {
        let written_bytes = || {
            let counters = fs::read_to_string("/proc/thread-self/io").unwrap();
            let count = counters.lines().find_map(|line| line.strip_prefix("wchar: "));
            count.unwrap().parse::<usize>().unwrap()
        };
        let directory = tempfile::tempdir().unwrap();
        let (path, bytes, last) = journal(directory.path());
        fs::write(&path, &bytes[..bytes.len() - HEADER_BYTES]).unwrap();
        let before = written_bytes();
        Journal::open(&path).unwrap();
        assert_eq!(written_bytes() - before, bytes.len() - last);
    }

    #[test]
    fn a_lost_seal_loses_no_commit() {
        let directory = tempfile::tempdir().unwrap();
        let (path, bytes, _) = journal(directory.path());
        fs::write(&path, &bytes[..bytes.len() - 5]).unwrap();
        assert_eq!(Journal::open(&path).unwrap().1, b"snapshot,one,two,three,");
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
}
