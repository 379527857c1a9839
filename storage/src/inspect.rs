//! Checking and repairing a partition's directory while no broker has it open. Unlike start-up,
//! this takes nothing on trust: it reads every batch.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringlog_protocol::Offset;
use ringlog_protocol::batch::Batch;
use uuid::Uuid;

use crate::batch_info::BatchInfo;
use crate::checkpoint::Checkpoint;
use crate::disk::{Dir, Name};
use crate::error::{Damage, Error, Result};
use crate::listing::Listing;
use crate::segment::Segment;
use crate::segment::scan::Scanner;
use crate::transactions::Transactions;
use crate::{CleanupPolicy, Log, LogConfig, identity, synced};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    pub topic_id: Option<Uuid>,
    pub offsets: Range<Offset>,
    pub segments: Vec<SegmentReport>,
    /// Offsets that were found to be lost earlier, and that the log still hopes to get from another replica.
    pub holes: Vec<Range<Offset>>,
    /// Indexes, checkpoint and `partition.metadata` that are unsound. They hold no records.
    pub bad_side_files: Vec<PathBuf>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SegmentReport {
    pub file: PathBuf,
    pub offsets: Range<Offset>,
    pub size_bytes: u64,
    pub batch_count: u64,
    pub record_count: u64,
    pub losses: Vec<Loss>,
}

/// A run of damaged bytes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Loss {
    pub damage: Damage,
    pub size_bytes: u64,
    /// Where the offsets lost from `damage.offset` on end. `None` for a torn tail: bytes at the end
    /// of the log that are not known to have been synced.
    pub end_offset: Option<Offset>,
}

impl Report {
    pub fn losses(&self) -> impl Iterator<Item = &Loss> {
        self.segments.iter().flat_map(|segment| &segment.losses)
    }
}

/// Reads the whole log and changes nothing. `visit` sees each intact batch, with file and position.
pub fn verify(dir: &Path, visit: &mut dyn FnMut(&Path, u64, Batch<'_>)) -> Result<Report> {
    let dir = Dir::new(dir.to_owned());
    let listing = Listing::read(&dir)?;
    let checkpoint = Checkpoint::read(&dir)?;
    let synced_offset = synced::read(&dir)?
        .max(checkpoint.as_ref().map(Checkpoint::end_offset))
        .unwrap_or(Offset(0));
    let topic_id = identity::read(&dir)?;

    let mut bad_side_files = Vec::new();
    bad_side_files.extend(topic_id.is_none().then_some(Name::PartitionMetadata));
    bad_side_files
        .extend((listing.has_checkpoint && checkpoint.is_none()).then_some(Name::Checkpoint));
    let mut segments: Vec<SegmentReport> = Vec::new();
    let mut transactions = Transactions::default();
    for (number, &base_offset) in listing.segments.iter().enumerate() {
        if segments.last().is_some_and(|merged| base_offset < merged.offsets.end) {
            continue;
        }
        let later = &listing.segments[number + 1..];
        let next = later.iter().copied().find(|&next| !listing.was_being_merged(next));
        let (mut report, mut segment) =
            verify_segment(&dir, &listing, base_offset, next, &mut transactions, visit)?;
        if let Some(loss) = report.losses.last_mut().filter(|loss| loss.end_offset.is_none()) {
            let synced_end = (synced_offset > loss.damage.offset).then_some(synced_offset);
            loss.end_offset =
                later.iter().copied().find(|&next| next >= loss.damage.offset).or(synced_end);
        }
        if report.losses.is_empty() {
            segment.close();
            bad_side_files.extend(segment.wrong_index_files(&dir)?);
        }
        segments.push(report);
    }

    let first_offset = segments.first().map_or(Offset(0), |segment| segment.offsets.start);
    let start_offset = first_offset.max(listing.start_offset.unwrap_or(Offset(0)));
    let end_offset = segments.last().map_or(Offset(0), |last| {
        let lost_up_to = last.losses.last().and_then(|loss| loss.end_offset);
        last.offsets.end.max(lost_up_to.unwrap_or(Offset(0)))
    });
    Ok(Report {
        topic_id: checkpoint.map(|checkpoint| checkpoint.topic_id).or(topic_id),
        offsets: start_offset..end_offset.max(start_offset),
        segments,
        holes: listing.hole_marks,
        bad_side_files: bad_side_files.into_iter().map(|name| dir.path_of(name)).collect(),
    })
}

/// `next` is the base offset of the following segment.
fn verify_segment(
    dir: &Dir,
    listing: &Listing,
    base_offset: Offset,
    next: Option<Offset>,
    transactions: &mut Transactions,
    visit: &mut dyn FnMut(&Path, u64, Batch<'_>),
) -> Result<(SegmentReport, Segment)> {
    let file = dir.open(Name::Log(base_offset))?;
    let (path, size_bytes) = (file.path(), file.len()?);
    let mut scanner = Scanner::new(file, base_offset, size_bytes)
        .allowing_gaps(next.is_some() || listing.has_gaps)
        .ending_before(next.unwrap_or(Offset::MAX));
    let mut segment = Segment::empty(base_offset);
    let (mut batch_count, mut record_count, mut losses) = (0, 0, Vec::new());
    loop {
        let position = scanner.cursor().position;
        match scanner.next() {
            Ok(Some(batch)) => {
                segment.push(&BatchInfo::of_batch(batch), transactions, 0);
                batch_count += 1;
                record_count += batch.header().record_count().max(0) as u64;
                visit(&path, position, batch);
            }
            Ok(None) => break,
            Err(Error::Damaged(damage)) => {
                let resumed = scanner.find_intact_batch()?;
                losses.push(Loss {
                    damage,
                    size_bytes: resumed.map_or(size_bytes, |cursor| cursor.position) - position,
                    end_offset: resumed.map(|cursor| cursor.offset),
                });
                let Some(cursor) = resumed else { break };
                scanner.seek(cursor);
            }
            Err(error) => return Err(error),
        }
    }
    let offsets = base_offset..segment.next_offset;
    Ok((
        SegmentReport { file: path, offsets, size_bytes, batch_count, record_count, losses },
        segment,
    ))
}

/// Does what a start would do on finding all that `report` has found: the damaged bytes are set aside, their offsets
/// become holes, and the side files are rebuilt. Every intact batch keeps its offsets.
pub fn repair(dir: &Path, report: &Report, now_ms: i64) -> Result<()> {
    if report.losses().next().is_none() && report.bad_side_files.is_empty() {
        return Ok(());
    }
    let dir = Dir::new(dir.to_owned());
    for segment in report.segments.iter().filter(|segment| !segment.losses.is_empty()) {
        // A segment without its index is read in full.
        dir.remove(Name::Index(segment.offsets.start))?;
    }
    let Some(topic_id) = report.topic_id else {
        // Only the broker knows whose log this is. It does the rest when it starts.
        return dir.sync();
    };
    let config = Arc::new(LogConfig {
        // Under this policy no gap is taken for a lost write.
        cleanup_policy: CleanupPolicy::COMPACT,
        ..Default::default()
    });
    Log::open(dir.path(), topic_id, config, now_ms)?.checkpoint()?;
    dir.sync()
}
