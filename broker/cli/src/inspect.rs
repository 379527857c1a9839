//! `ringlog inspect`: verifies, dumps and repairs partitions while no broker is using them. It exits
//! with 1 if records are damaged and stay so; what a start puts right by itself is only mentioned.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use ringlog_common::clock::now_ms;
use ringlog_datadir::parse_directory_name;
use ringlog_metadata::OffsetRanges;
use ringlog_protocol::Offset;
use ringlog_protocol::batch::{Batch, Record, Scratch};
use ringlog_storage::inspect::{self, Loss, Report};
use ringlog_storage::{Error, Leftovers};

use super::Failure;

#[derive(clap::Args)]
pub struct Arguments {
    /// Data directories, or directories of single partitions
    #[arg(value_name = "DIR", default_value = "data")]
    dirs: Vec<PathBuf>,

    /// Move damaged bytes into files of their own, say which offsets are lost, and rebuild the indexes
    #[arg(long)]
    repair: bool,

    /// Print every segment and batch
    #[arg(long)]
    batches: bool,

    /// Print every segment, batch and record
    #[arg(long)]
    records: bool,
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let mut out = BufWriter::new(io::stdout().lock());
    let (mut inspected, mut unsound) = (0, 0);
    for dir in &arguments.dirs {
        let (_lock, root, partitions) = lock_partitions(dir)?;
        let journal = Leftovers::peek(&root).map_err(|error| error.to_string())?;
        for file in journal.iter().flat_map(Leftovers::damaged) {
            unsound += 1;
            writeln!(
                out,
                "{file:?} is damaged. The next start names the losses that it can tell."
            )?;
        }
        for partition in partitions {
            inspected += 1;
            match inspect_partition(&partition, journal.as_ref(), &arguments, &mut out) {
                Ok(is_sound) => unsound += usize::from(!is_sound),
                // The reader has seen enough, as `head` does.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe && !arguments.repair => {
                    return Ok(ExitCode::SUCCESS);
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
    writeln!(out, "Partitions inspected: {inspected}. Damaged: {unsound}.")?;
    if unsound > 0 && !arguments.repair {
        writeln!(
            out,
            "With --repair, the damaged bytes are set aside now, and the next start repairs the logs from other replicas."
        )?;
    }
    out.flush()?;
    Ok(if unsound == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The lock that keeps a broker away, the data directory, and the partitions that `dir` is or holds.
fn lock_partitions(dir: &Path) -> Result<(File, PathBuf, Vec<PathBuf>), Failure> {
    let unreadable = |error| format!("cannot read the directory {dir:?}: {error}");
    let real = dir.canonicalize().map_err(unreadable)?;
    let mut entries = Vec::new();
    for entry in fs::read_dir(&real).map_err(unreadable)? {
        entries.push(entry.map_err(unreadable)?.path());
    }
    let is_segment = |path: &PathBuf| {
        let stem = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".log"));
        stem.is_some_and(|stem| stem.len() == 20 && stem.parse::<u64>().is_ok())
    };
    let (root, partitions) = match real.parent() {
        Some(parent) if entries.iter().any(is_segment) => (parent, vec![real.clone()]),
        _ if real.join("ringlog.properties").exists() => {
            entries.retain(|path| path.is_dir() && partition_of(path).is_some());
            entries.sort_by(|first, second| partition_of(first).cmp(&partition_of(second)));
            (&*real, entries)
        }
        _ => {
            return Err(
                format!("{dir:?} is neither a Ringlog data directory nor a partition's").into()
            );
        }
    };
    let lock = File::open(root).map_err(unreadable)?;
    lock.try_lock().map_err(|_| format!("{root:?} is in use; stop the broker first"))?;
    Ok((lock, root.to_owned(), partitions))
}

fn partition_of(path: &Path) -> Option<(&str, i32)> {
    parse_directory_name(path.file_name()?.to_str()?)
}

/// Says whether the partition is sound afterwards.
fn inspect_partition(
    dir: &Path,
    journal: Option<&Leftovers>,
    arguments: &Arguments,
    out: &mut impl Write,
) -> io::Result<bool> {
    let name = dir.file_name().unwrap_or_default().to_string_lossy().escape_debug().to_string();
    let journaled_offset = match consult(journal, dir, arguments.repair) {
        Ok(offset) => offset,
        Err(error) => return writeln!(out, "{name}: {error}").map(|()| false),
    };
    let mut dump = Dump {
        out,
        segment: PathBuf::new(),
        with_records: arguments.records,
        scratch: Scratch::new(),
    };
    let mut dumped = Ok(());
    let report = inspect::verify(dir, &mut |segment, position, batch| {
        if (arguments.batches || arguments.records) && dumped.is_ok() {
            dumped = dump.batch(segment, position, batch);
        }
    });
    dumped?;
    let report = match report {
        Ok(report) => report,
        Err(error) => return writeln!(out, "{name}: {error}").map(|()| false),
    };
    summarize(&name, &report, out)?;
    if let Some(offset) = journaled_offset.filter(|&offset| offset > report.offsets.end) {
        writeln!(
            out,
            "  The journal has records up to offset {}, which the next start or --repair adds.",
            offset - 1
        )?;
    }
    list_set_aside(dir, out)?;
    // Whatever happens next, the user has been told what is lost.
    out.flush()?;
    if !arguments.repair {
        return Ok(report.losses().all(|loss| loss.end_offset.is_none()));
    }
    if let Err(error) = inspect::repair(dir, &report, now_ms()) {
        return writeln!(out, "  not repaired: {error}").map(|()| false);
    }
    for loss in report.losses() {
        writeln!(out, "  repaired: {} bytes are set aside", loss.size_bytes)?;
    }
    Ok(true)
}

/// How far the journal has records that the log may lack. A repair begins by putting them in place.
fn consult(
    journal: Option<&Leftovers>,
    dir: &Path,
    repairs: bool,
) -> Result<Option<Offset>, Error> {
    match journal {
        Some(journal) if repairs => journal.flush_log(dir).map(|()| None),
        Some(journal) => journal.end_offset(dir),
        None => Ok(None),
    }
}

fn summarize(name: &str, report: &Report, out: &mut impl Write) -> io::Result<()> {
    let sum =
        |count: fn(&inspect::SegmentReport) -> u64| report.segments.iter().map(count).sum::<u64>();
    writeln!(
        out,
        "{name}: start={} end={} segments={} batches={} records={} bytes={}",
        report.offsets.start,
        report.offsets.end,
        report.segments.len(),
        sum(|segment| segment.batch_count),
        sum(|segment| segment.record_count),
        sum(|segment| segment.size_bytes),
    )?;
    for Loss { damage, size_bytes, end_offset, .. } in report.losses() {
        let consequence = match *end_offset {
            Some(end) if end > damage.offset => {
                format!("Offsets {} to {} are lost", damage.offset, end - 1)
            }
            Some(_) => "No offset is lost".to_owned(),
            None => "This is a torn tail, which the next start cuts off".to_owned(),
        };
        writeln!(out, "  {damage}. {consequence} ({size_bytes} bytes).")?;
    }
    if !report.holes.is_empty() {
        let holes = OffsetRanges(report.holes.iter().cloned());
        writeln!(
            out,
            "  It lacks {holes}. The broker fetches them from another replica, or reports them as lost."
        )?;
    }
    report.bad_side_files.iter().try_for_each(|file| {
        writeln!(out, "  {file:?} is missing or wrong. It holds no records, and is rebuilt.")
    })
}

fn list_set_aside(dir: &Path, out: &mut impl Write) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "damaged") {
            writeln!(out, "  {path:?} holds damaged bytes that were cut out earlier.")?;
        }
    }
    Ok(())
}

struct Dump<'a, W> {
    out: &'a mut W,
    /// The one whose name was printed last.
    segment: PathBuf,
    with_records: bool,
    scratch: Scratch,
}

impl<W: Write> Dump<'_, W> {
    fn batch(&mut self, segment: &Path, position: u64, batch: Batch<'_>) -> io::Result<()> {
        if self.segment != segment {
            segment.clone_into(&mut self.segment);
            writeln!(self.out, "segment {segment:?}")?;
        }
        let header = batch.header();
        writeln!(
            self.out,
            "  batch offsets={}-{} position={position} bytes={} records={} codec={} max_timestamp={} \
             leader_epoch={} producer_id={} producer_epoch={} base_sequence={}",
            header.base_offset(),
            header.last_offset(),
            header.size_bytes(),
            header.record_count(),
            header.compression().map_or("unknown".to_owned(), |codec| codec.to_string()),
            header.max_timestamp(),
            header.partition_leader_epoch(),
            header.producer_id(),
            header.producer_epoch(),
            header.base_sequence(),
        )?;
        if !self.with_records {
            return Ok(());
        }
        match batch.records(&mut self.scratch).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
            Ok(records) => records.iter().try_for_each(|record| write_record(record, self.out)),
            Err(error) => writeln!(self.out, "    unreadable: {error}"),
        }
    }
}

fn write_record(record: &Record<'_>, out: &mut impl Write) -> io::Result<()> {
    let Record { offset, timestamp, key, value, headers } = *record;
    write!(
        out,
        "    record offset={offset} timestamp={timestamp} key={} value={}",
        quoted(key),
        quoted(value)
    )?;
    for header in headers.iter() {
        write!(out, " header={}:{}", quoted(Some(header.key)), quoted(header.value))?;
    }
    writeln!(out)
}

/// Escaped, so that nothing in a record can act on the terminal.
fn quoted(bytes: Option<&[u8]>) -> String {
    match bytes.map(|bytes| (bytes, str::from_utf8(bytes))) {
        None => "null".to_owned(),
        Some((_, Ok(text))) => format!("{text:?}"),
        Some((bytes, Err(_))) => format!("\"{}\"", bytes.escape_ascii()),
    }
}
