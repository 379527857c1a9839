//! The files in the directory that `--output` names.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use ringlog_loadgen_report::hdr;

use ringlog_loadgen_model::result::{self, Document, Latency, Measurement, Run};

pub const PAGE_NAME: &str = "report.html";

/// Makes sure that results can be written, before any time is spent on them.
pub fn prepare_directory(directory: &Path) -> Result<()> {
    fs::create_dir_all(directory)
        .and_then(|()| tempfile::tempfile_in(directory))
        .map(drop)
        .with_context(|| format!("cannot write to the directory {}", directory.display()))
}

pub fn write_file(directory: &Path, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
    let path = directory.join(name);
    fs::write(&path, contents).with_context(|| format!("cannot write {}", path.display()))
}

/// Writes the result and every file that is derived from it.
pub fn write_all(directory: &Path, document: &Document) -> Result<()> {
    write_file(directory, result::FILE_NAME, serde_json::to_string_pretty(document)? + "\n")?;
    write_file(directory, PAGE_NAME, ringlog_loadgen_page::of_one(document)?)?;
    let files: [(&str, RunFile); 6] = [
        ("ack.hgrm", |run| distribution(&run.latency.ack)),
        ("end-to-end.hgrm", |run| distribution(&run.latency.end_to_end)),
        ("ack-from-send.hgrm", |run| distribution(&run.latency.ack_from_send)),
        ("end-to-end-from-send.hgrm", |run| distribution(&run.latency.end_to_end_from_send)),
        ("ack.hlog", |run| hdr::interval_log(run, |interval| &interval.ack)),
        ("end-to-end.hlog", |run| hdr::interval_log(run, |interval| &interval.end_to_end)),
    ];
    for (name, contents) in files {
        match &document.measurement {
            Measurement::Run(run) => write_file(directory, name, contents(run)?)?,
            // Those of the run that this result replaces would pass for its own.
            _ => drop(fs::remove_file(directory.join(name))),
        }
    }
    Ok(())
}

/// Makes the contents of a file that only runs have.
type RunFile = fn(&Run) -> Result<Vec<u8>>;

fn distribution(latency: &Latency) -> Result<Vec<u8>> {
    Ok(hdr::percentile_distribution(&latency.histogram()?).into_bytes())
}
