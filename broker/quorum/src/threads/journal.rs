//! One file of the metadata journal, which stores bytes and knows nothing of records. It holds a label, a snapshot, one
//! checksummed frame for each commit, and an empty frame as a seal.
//!
//! A commit is one write and one sync, so a crash can tear only the last frame. The seal is written after the sync, and
//! the next commit overwrites it. So a bad frame that is followed by a valid one is damage, and is never truncated like
//! a torn tail. The label, also written after the sync, gives the synced length, so a shortened file is detected too.
//! It also gives the file's creation time, which a copy of the file cannot match.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, PosixFadviseAdvice, fallocate, posix_fadvise};
use ringlog_datadir::{DiskSpace, sync_parent};

const MAGIC: [u8; 4] = *b"\xffRLM";
/// The magic, the payload's length, the payload's checksum, and the checksum of those.
const HEADER_BYTES: usize = 16;

/// The label is a frame of two numbers. Format 2 has no label, and no snapshot is this short.
const LABEL_BYTES: usize = HEADER_BYTES + 16;

/// Only the owner may read the file, since it holds the secrets of mirror links and the users' verifiers.
const MODE: u32 = 0o600;

/// Space is allocated beyond the end of the file, so that the metadata can change even on a full disk. Until the next
/// rewrite, it must hold several changes of every partition, and all that a leader may send to a member that was away.
pub const RESERVE_MIN_BYTES: u64 = 256 << 10;
const RESERVE_MAX_BYTES: u64 = 256 << 20;
const RESERVE_PER_BYTE: u64 = 16;

/// Rewriting a journal smaller than this would save nothing worth its syncs.
const MIN_REWRITE_BYTES: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is missing")]
    Missing,
    #[error("it is damaged at byte {0}")]
    Damaged(usize),
    #[error("it no longer holds what was written to it")]
    Changed,
    #[error("it cannot be read: {0}")]
    Io(io::Error),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::NotFound { Self::Missing } else { Self::Io(error) }
    }
}

impl ReadError {
    /// Whether the file is damaged. A lack of permission or of file descriptors does not count.
    pub fn is_damage(&self) -> bool {
        !matches!(self, Self::Io(error) if error.raw_os_error() != Some(Errno::EIO as i32))
    }
}

#[derive(Debug)]
pub enum WriteError {
    /// Nothing was stored, and the journal is still usable.
    Abandoned(io::Error),
    /// Nobody can tell what a power failure would leave, so the journal must not be used again.
    Uncertain(io::Error),
}

pub struct Journal {
    path: PathBuf,
    file: File,
    /// The identity in the label, if there is a label.
    file_identity: Option<u64>,
    /// Where the seal is, and where the next frame goes.
    end: u64,
    snapshot_bytes: u64,
    /// The checksum of everything between the label and the seal.
    checksum: u32,
}

impl Journal {
    /// Atomically creates a journal at `path` that holds only `snapshot`.
    pub fn create(path: &Path, snapshot: &[u8]) -> Result<Self, WriteError> {
        let draft = draft_path(path);
        let write = || {
            let file = File::options().write(true).create_new(true).mode(MODE).open(&draft)?;
            let (path, end) =
                (path.to_owned(), (LABEL_BYTES + HEADER_BYTES + snapshot.len()) as u64);
            let mut journal =
                Self { path, file, file_identity: None, end, snapshot_bytes: 0, checksum: 0 };
            journal.allocate(reserve_bytes(end))?;
            journal.begin(snapshot)?;
            fs::rename(&draft, &journal.path)?;
            Ok(journal)
        };
        let _ = fs::remove_file(&draft);
        let journal = write()
            .inspect_err(|_| drop(fs::remove_file(&draft)))
            .map_err(WriteError::Abandoned)?;
        sync_parent(path).map_err(WriteError::Uncertain)?;
        Ok(journal)
    }

    /// Works like [`create`](Self::create), but within the file's own space. A crash meanwhile leaves it damaged.
    pub fn overwrite(&mut self, snapshot: &[u8]) -> io::Result<()> {
        self.blank_from(0)?;
        self.begin(snapshot)
    }

    fn begin(&mut self, snapshot: &[u8]) -> io::Result<()> {
        let frame = frame(snapshot);
        self.file_identity = Some(identity_of(&self.file)?);
        self.end = (LABEL_BYTES + frame.len()) as u64;
        (self.snapshot_bytes, self.checksum) = (self.end, crc32c::crc32c(&frame));
        self.file.write_all_at(&frame, LABEL_BYTES as u64)?;
        self.seal()?;
        self.file.sync_all()
    }

    /// Also returns all that was committed, joined, with the snapshot first.
    pub fn open(path: &Path) -> Result<(Self, Vec<u8>), ReadError> {
        let mut file = OpenOptions::new().read(true).write(true).open(path)?;
        // An earlier release or a restored backup may have left it readable. Only its owner can change that.
        if let Err(error) = file.set_permissions(Permissions::from_mode(MODE)) {
            tracing::warn!("cannot keep other users from reading {path:?}: {error}");
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let label = read_label(&bytes);
        let start = label.map_or(0, |_| LABEL_BYTES);
        // The snapshot was synced before anything relied on the file, so it cannot be torn.
        let mut committed = payload(&bytes[start..])
            .filter(|snapshot| !snapshot.is_empty())
            .ok_or(ReadError::Damaged(start))?
            .to_vec();
        let snapshot_bytes = start + HEADER_BYTES + committed.len();
        let (mut last, mut end) = (snapshot_bytes, snapshot_bytes);
        while let Some(commit) = payload(&bytes[end..]).filter(|commit| !commit.is_empty()) {
            committed.extend_from_slice(commit);
            (last, end) = (end, end + HEADER_BYTES + commit.len());
        }
        if label.is_some_and(|(_, synced)| synced > end as u64)
            || (end + 1..bytes.len()).any(|later| payload(&bytes[later..]).is_some())
        {
            return Err(ReadError::Damaged(end));
        }

        let journal = Self {
            path: path.to_owned(),
            file,
            file_identity: label.map(|(file_identity, _)| file_identity),
            end: end as u64,
            snapshot_bytes: snapshot_bytes as u64,
            checksum: crc32c::crc32c(&bytes[start..end]),
        };
        if !bytes[end..].starts_with(&frame(&[])) {
            // A kill between write and sync leaves a frame that is whole but not yet safe to act on. So does a
            // failed sync, after which the kernel takes the pages for clean until they are written again.
            journal.file.write_all_at(&bytes[last..end], last as u64)?;
            journal.blank_from(journal.end)?;
            let _ = journal.seal();
        }
        // Neither is needed to go on, and on a full disk the broker must still start.
        let _ = fs::remove_file(draft_path(path));
        let _ = journal.allocate(journal.affordable_reserve(journal.end));
        Ok((journal, committed))
    }

    /// Whether the file was made by copying one that Ringlog wrote.
    pub fn is_copy(&self) -> bool {
        self.file_identity.is_some_and(|file_identity| {
            identity_of(&self.file).is_ok_and(|actual| actual != file_identity)
        })
    }

    pub fn has_label(&self) -> bool {
        self.file_identity.is_some()
    }

    /// Checks that the next start would find all that was written, on the disk and not just in the page cache.
    pub fn verify(&self) -> Result<(), ReadError> {
        let file = File::open(&self.path)?;
        let is_ours = file.metadata()?.ino() == self.file.metadata()?.ino();
        let _ = posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
        let mut bytes = Vec::new();
        file.take(self.end).read_to_end(&mut bytes)?;
        let start = self.file_identity.map_or(0, |_| LABEL_BYTES);
        let is_intact = is_ours
            && bytes.len() as u64 == self.end
            && read_label(&bytes).is_some() == self.has_label()
            && crc32c::crc32c(&bytes[start..]) == self.checksum;
        if is_intact { Ok(()) } else { Err(ReadError::Changed) }
    }

    pub fn size_bytes(&self) -> u64 {
        self.end
    }

    /// Space that is allocated and not yet used.
    pub fn held_bytes(&self) -> u64 {
        self.file.metadata().map_or(0, |file| (file.blocks() * 512).saturating_sub(self.end))
    }

    /// Makes `bytes`, which must not be empty, durable. The reserve is used only if it cannot be renewed.
    pub fn commit(&mut self, bytes: &[u8]) -> Result<(), WriteError> {
        let frame = frame(bytes);
        let needed = (frame.len() + HEADER_BYTES) as u64;
        let reserve = self.affordable_reserve(self.end + needed);
        (self.allocate(needed + reserve).or_else(|_| self.allocate(needed)))
            .map_err(WriteError::Abandoned)?;
        if let Err(error) = self.file.write_all_at(&frame, self.end) {
            // Where space cannot be held in advance, this is how a full disk shows.
            self.file.set_len(self.end).map_err(WriteError::Uncertain)?;
            return Err(WriteError::Abandoned(error));
        }
        self.file.sync_data().map_err(WriteError::Uncertain)?;
        self.end += frame.len() as u64;
        self.checksum = crc32c::crc32c_append(self.checksum, &frame);
        // The commit is durable without the seal.
        let _ = self.seal();
        Ok(())
    }

    /// Whether the commits outweigh the snapshot. Rewriting then keeps the total cost of writing linear.
    pub fn is_due_for_rewrite(&self) -> bool {
        self.end > MIN_REWRITE_BYTES.max(2 * self.snapshot_bytes)
    }

    /// Notes that so much of the file is entries of the log. A start copies those into the first frame, where they
    /// would pass for a snapshot, and a node that restarts often would never shed them.
    pub fn note_entries(&mut self, entry_bytes: u64) {
        self.snapshot_bytes = self.snapshot_bytes.min(self.end.saturating_sub(entry_bytes));
    }

    /// The next attempt waits until the file has doubled again.
    pub fn postpone_rewrite(&mut self) {
        self.snapshot_bytes = self.end;
    }

    /// Whether the disk could give a journal of this size its whole reserve, and leave as much to the partitions.
    pub fn can_afford(&self, size_bytes: u64) -> bool {
        DiskSpace::of(&self.file).free_bytes.cast_unsigned() / 2 >= reserve_bytes(size_bytes)
    }

    /// The first space that an operator frees on a full disk must not all go here.
    fn affordable_reserve(&self, size_bytes: u64) -> u64 {
        if self.can_afford(size_bytes) { reserve_bytes(size_bytes) } else { RESERVE_MIN_BYTES }
    }

    fn seal(&self) -> io::Result<()> {
        self.file.write_all_at(&frame(&[]), self.end)?;
        let label = |file_identity: u64| {
            frame([file_identity, self.end].map(u64::to_be_bytes).as_flattened())
        };
        self.file_identity
            .map_or(Ok(()), |file_identity| self.file.write_all_at(&label(file_identity), 0))
    }

    /// Writes zeros, since truncating the file would free its reserve.
    fn blank_from(&self, position: u64) -> io::Result<()> {
        let length = self.file.metadata()?.len().saturating_sub(position);
        let blanked = self.file.write_all_at(&vec![0; length as usize], position);
        blanked.or_else(|_| self.file.set_len(position))?;
        self.file.sync_data()
    }

    /// Allocates disk space for `bytes` beyond the end, without changing the file's length.
    fn allocate(&self, bytes: u64) -> io::Result<()> {
        let start = self.end.min(self.file.metadata()?.len());
        let length = (self.end + bytes - start).cast_signed();
        match fallocate(
            &self.file,
            FallocateFlags::FALLOC_FL_KEEP_SIZE,
            start.cast_signed(),
            length,
        ) {
            // Some file systems, such as NFS 3, cannot hold space in advance.
            Ok(()) | Err(Errno::EOPNOTSUPP) => Ok(()),
            // XFS needs free space even to allocate what the file has already.
            Err(_) if self.held_bytes() >= bytes => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }
}

fn reserve_bytes(size_bytes: u64) -> u64 {
    (RESERVE_PER_BYTE * size_bytes).clamp(RESERVE_MIN_BYTES, RESERVE_MAX_BYTES)
}

/// A value that renaming the file keeps and copying it changes: its creation time, or else its inode number.
fn identity_of(file: &File) -> io::Result<u64> {
    let found = file.metadata()?;
    let created = found.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok(created.map_or(found.ino(), |since| since.as_nanos() as u64))
}

/// Returns the file's identity and its synced length.
fn read_label(bytes: &[u8]) -> Option<(u64, u64)> {
    match payload(bytes)?.as_chunks() {
        (&[file_identity, synced], []) => {
            Some((u64::from_be_bytes(file_identity), u64::from_be_bytes(synced)))
        }
        _ => None,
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

/// The payload of the frame at the start of `bytes`, if that frame is complete and its checksums match.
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

    /// A journal of a snapshot and two commits, with the file's bytes and where the last commit starts. The
    /// bytes have the label that a crash during the last commit would leave.
    fn journal(directory: &Path) -> (PathBuf, Vec<u8>, usize) {
        let path = directory.join("journal");
        let mut journal = Journal::create(&path, b"snapshot,").unwrap();
        journal.commit(b"one,two,").unwrap();
        let last = journal.end as usize;
        let label = fs::read(&path).unwrap()[..LABEL_BYTES].to_vec();
        journal.commit(b"three,").unwrap();
        (path.clone(), [&label, &fs::read(path).unwrap()[LABEL_BYTES..]].concat(), last)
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
    fn entries_that_a_start_has_copied_do_not_put_off_the_next_rewrite() {
        let directory = tempfile::tempdir().unwrap();
        let mut journal = Journal::create(&directory.path().join("j"), &[1; 200_000]).unwrap();
        journal.note_entries(90_000);
        assert!(!journal.is_due_for_rewrite());
        journal.note_entries(110_000);
        assert!(journal.is_due_for_rewrite());
    }

    #[test]
    fn the_reserve_is_held_after_growth_and_after_a_torn_tail_is_cut_off() {
        let directory = tempfile::tempdir().unwrap();
        let (path, ..) = journal(directory.path());
        let spare_bytes =
            || fs::metadata(&path).map(|file| file.blocks() * 512 - file.len()).unwrap();
        let (mut journal, _) = Journal::open(&path).unwrap();
        journal.commit(&[1; RESERVE_MIN_BYTES as usize]).unwrap();
        let reserve = RESERVE_PER_BYTE * RESERVE_MIN_BYTES;
        assert!(spare_bytes() >= reserve);

        journal.file.set_len(journal.end + 1).unwrap();
        Journal::open(&path).unwrap();
        assert!(spare_bytes() >= reserve);
    }

    #[test]
    fn only_its_owner_can_read_it_when_it_is_new_restored_or_rewritten() {
        let directory = tempfile::tempdir().unwrap();
        let (path, ..) = journal(directory.path());
        let mode = || fs::metadata(&path).unwrap().mode() & 0o777;
        assert_eq!(mode(), 0o600);
        fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
        Journal::open(&path).unwrap();
        assert_eq!(mode(), 0o600);
        Journal::create(&path, b"another").unwrap();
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
        assert_eq!(written_bytes() - before, bytes.len() - last + LABEL_BYTES);
    }

    #[test]
    fn a_lost_seal_loses_no_commit() {
        let directory = tempfile::tempdir().unwrap();
        let (path, bytes, _) = journal(directory.path());
        fs::write(&path, &bytes[..bytes.len() - 5]).unwrap();
        assert_eq!(Journal::open(&path).unwrap().1, b"snapshot,one,two,three,");
        assert_eq!(fs::read(&path).unwrap()[LABEL_BYTES..], bytes[LABEL_BYTES..]);
    }

    #[test]
    fn a_file_that_was_shortened_anywhere_is_damaged_and_not_torn() {
        let directory = tempfile::tempdir().unwrap();
        let (path, ..) = journal(directory.path());
        let bytes = fs::read(&path).unwrap();
        for kept in 0..bytes.len() - HEADER_BYTES {
            fs::write(&path, &bytes[..kept]).unwrap();
            assert!(matches!(Journal::open(&path), Err(ReadError::Damaged(_))), "{kept} bytes");
        }
    }

    #[test]
    fn overwriting_keeps_the_space_and_nothing_of_the_old_commits() {
        let directory = tempfile::tempdir().unwrap();
        let (path, ..) = journal(directory.path());
        let (mut journal, _) = Journal::open(&path).unwrap();
        let blocks = fs::metadata(&path).unwrap().blocks();
        journal.overwrite(b"new,").unwrap();
        journal.commit(b"one").unwrap();
        journal.verify().unwrap();
        assert_eq!(Journal::open(&path).unwrap().1, b"new,one");
        assert!(fs::metadata(&path).unwrap().blocks() >= blocks);
    }
}
