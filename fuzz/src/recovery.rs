//! Segment recovery. The input is a history, which writes a log, and then harm to its files. The
//! log must open. Then it serves sound batches in order, all that were written if no segment was
//! harmed, and takes another once its holes are given up.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arbitrary::{Arbitrary, Unstructured};
use ringlog_protocol::batch::{self, BatchBuilder, Compression, Marker, ProducerStamp, Scratch};
use ringlog_protocol::{LeaderEpoch, Offset, ProducerEpoch};
use ringlog_storage::{Error, Log, LogConfig, Origin, ValidatedBatch, Workspace};
use uuid::Uuid;

use crate::batches::sealed;

const NOW_MS: i64 = 1_700_000_000_000;
const SEGMENT_BYTES: u64 = 400;

#[derive(Arbitrary, Debug)]
struct Case {
    harms: [Option<Harm>; 3],
    history: [Step; 12],
}

#[derive(Arbitrary, Debug)]
enum Step {
    Append { records: u8 },
    AppendInTransaction { producer: bool },
    EndTransaction { producer: bool, committed: bool },
    Checkpoint,
    Roll,
    NewEpoch,
}

#[derive(Arbitrary, Debug)]
struct Harm {
    file: u8,
    position: u16,
    kind: HarmKind,
}

#[derive(Arbitrary, Debug)]
enum HarmKind {
    Remove,
    Cut,
    Flip(u8),
    Overwrite([u8; 8]),
    Insert([u8; 12]),
    /// As if a block had been written twice.
    Repeat,
    /// Flips bits in a file's first batch, and hides that from its checksum.
    Forge(u8),
}

pub(crate) fn check(input: &[u8]) -> bool {
    let Ok(case) = Case::arbitrary(&mut Unstructured::new(input)) else { return false };
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();

    let mut writer = Opened::open(dir).unwrap();
    case.history.iter().for_each(|step| writer.take(step));
    let written = writer.batches();
    let trusted = writer.trusted.take();
    drop(writer);
    let harmed: Vec<_> = case.harms.iter().flatten().filter_map(|harm| harm.apply(dir)).collect();
    if trusted.is_some_and(|(file, bytes)| {
        fs::read(file).is_ok_and(|now| now.len() > bytes.len() && !now.starts_with(&bytes))
    }) {
        return Opened::open(dir).is_ok();
    }

    let mut opened = match Opened::open(dir) {
        Ok(opened) => opened,
        // Without a checkpoint, nothing tells a changed topic id from another topic's directory.
        Err(Error::OtherTopic { .. }) => return false,
        Err(error) => panic!("{error}"),
    };
    let needed_repair = !opened.log.holes().is_empty();
    opened.log.forget_holes().unwrap();
    let recovered = opened.batches();
    if !harmed.iter().any(|file| is_segment(file)) {
        assert!(!needed_repair && recovered == written, "side files hold no records");
    }
    opened.take(&Step::Append { records: 1 });
    let extended = opened.batches();
    assert_eq!(extended.len(), recovered.len() + 1);
    drop(opened);
    assert_eq!(Opened::open(dir).expect("it opens again").batches(), extended);
    !needed_repair
}

struct Opened {
    log: Log,
    workspace: Workspace,
    epoch: i32,
    /// The active segment at the last checkpoint, and its bytes then. If the file grows, a start
    /// takes them on trust, as docs/internals/replication.md says.
    trusted: Option<(PathBuf, Vec<u8>)>,
}

impl Opened {
    fn open(dir: &Path) -> Result<Self, Error> {
        let mut config = LogConfig::default();
        config.segment_bytes = SEGMENT_BYTES;
        let log = Log::open(dir, Uuid::from_u128(1), Arc::new(config), NOW_MS)?;
        Ok(Self { log, workspace: Workspace::new(4), epoch: 0, trusted: None })
    }

    fn take(&mut self, step: &Step) {
        let mut builder = BatchBuilder::new();
        builder.push(NOW_MS, Some(b"key"), Some(b"value"), []);
        match *step {
            Step::Append { records } => {
                (0..records % 8).for_each(|_| builder.push(NOW_MS + 1, None, None, []));
                let stamp = ProducerStamp::NONE;
                self.produce(builder, stamp);
            }
            Step::AppendInTransaction { producer } => {
                let id = producer.into();
                let base_sequence = self.log.producer(id).map_or(0, |it| it.last_sequence + 1);
                let stamp = ProducerStamp { id, epoch: ProducerEpoch(0), base_sequence };
                builder.set_transactional();
                self.produce(builder, stamp);
            }
            Step::EndTransaction { producer, committed } => {
                let producer_id = producer.into();
                let marker = Marker {
                    producer_id,
                    producer_epoch: ProducerEpoch(0),
                    coordinator_epoch: LeaderEpoch(0),
                    committed,
                };
                let origin = Origin::Marker { ends_epoch: false };
                self.append(ValidatedBatch::from_broker(marker.to_batch(NOW_MS).into(), origin));
            }
            Step::Checkpoint => {
                self.log.checkpoint().unwrap();
                let active = files(self.log.dir()).into_iter().rfind(|file| is_segment(file));
                self.trusted = active.map(|file| (file.clone(), fs::read(file).unwrap()));
            }
            Step::Roll => self.log.roll_if_old(i64::MAX).unwrap(),
            Step::NewEpoch => {
                self.epoch += 1;
                self.log.begin_epoch(LeaderEpoch(self.epoch));
            }
        }
    }

    fn produce(&mut self, builder: BatchBuilder, stamp: ProducerStamp) {
        let scratch = &mut Scratch::new();
        let bytes = builder.finish(Compression::None, stamp, scratch).into();
        self.append(ValidatedBatch::from_producer(bytes, self.log.config(), NOW_MS, scratch));
    }

    fn append(&mut self, batch: ValidatedBatch) {
        let mut results = Vec::new();
        self.log.append(
            &mut self.workspace,
            &[batch],
            LeaderEpoch(self.epoch),
            NOW_MS,
            &mut results,
        );
        results.remove(0).expect("the log takes a batch");
    }

    /// Every batch, read as a consumer would.
    fn batches(&mut self) -> Vec<Vec<u8>> {
        let (mut found, mut next) = (Vec::new(), self.log.start_offset());
        let everything = next..self.log.end_offset();
        self.log.aborted_transactions(&mut self.workspace, everything).expect("aborts are listed");
        while let Some(range) =
            self.log.read(&mut self.workspace, next, Offset::MAX, 1, true).expect("it can be read")
        {
            let bytes = range.to_vec().unwrap();
            for batch in batch::batches(&bytes) {
                let batch = batch.expect("only batches are served");
                batch.verify_checksum().expect("only sound batches are served");
                assert!(batch.header().base_offset() >= next, "offsets rise");
                next = batch.header().next_offset();
                found.push(batch.as_bytes().to_vec());
            }
        }
        found
    }
}

impl Harm {
    /// Returns the file that it hit.
    fn apply(&self, dir: &Path) -> Option<PathBuf> {
        let files = files(dir);
        let file = files.get(usize::from(self.file).checked_rem(files.len())?)?.clone();
        let mut bytes = fs::read(&file).unwrap();
        let position = usize::from(self.position) % (bytes.len() + 1);
        match self.kind {
            HarmKind::Remove => {
                fs::remove_file(&file).unwrap();
                return Some(file);
            }
            HarmKind::Cut => bytes.truncate(position),
            HarmKind::Flip(bits) => *bytes.get_mut(position)? ^= bits,
            HarmKind::Overwrite(with) => {
                bytes.splice(position..bytes.len().min(position + with.len()), with);
            }
            HarmKind::Insert(more) => drop(bytes.splice(position..position, more)),
            HarmKind::Repeat => bytes.extend_from_within(position..),
            HarmKind::Forge(bits) => {
                let size = batch::batches(&bytes).next()?.ok()?.as_bytes().len();
                bytes[position % size] ^= bits;
                let forged = sealed(&bytes[..size]);
                bytes[..size].copy_from_slice(&forged);
            }
        }
        // The clock that stamps files is coarse enough to miss an edit that follows a write at once.
        let later = file.metadata().unwrap().modified().unwrap() + Duration::from_secs(1);
        fs::write(&file, bytes).unwrap();
        File::open(&file).unwrap().set_modified(later).unwrap();
        Some(file)
    }
}

fn files(dir: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = dir.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn is_segment(file: &Path) -> bool {
    file.extension() == Some("log".as_ref())
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..24).map(|_| (0..128).map(|_| random.u8(..)).collect()).collect()
}
