//! The files in the directory that `--output` names. The generator replaces its own earlier results
//! there, but nobody else's files, and no finished result by one that was interrupted.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use ringlog_format::units::GIB;
use ringlog_loadgen_model::console;
use ringlog_loadgen_model::result::{self, Document, Latency, Measurement, Run};
use ringlog_loadgen_model::workload::file::read_bounded;
use ringlog_loadgen_report::comparison::Comparison;
use ringlog_loadgen_report::hdr;

const PAGE_NAME: &str = "report.html";
const COMPARISON_NAME: &str = "comparison.json";
/// Where an interrupted result goes if a finished one is in its way.
const INTERRUPTED_NAME: &str = "interrupted";

/// Makes the contents of a file that only runs have.
type RunFile = fn(&Run) -> Result<Vec<u8>>;

const RUN_FILES: [(&str, RunFile); 6] = [
    ("ack.hgrm", |run| distribution(&run.latency.ack)),
    ("end-to-end.hgrm", |run| distribution(&run.latency.end_to_end)),
    ("ack-from-send.hgrm", |run| distribution(&run.latency.ack_from_send)),
    ("end-to-end-from-send.hgrm", |run| distribution(&run.latency.end_to_end_from_send)),
    ("ack.hlog", |run| hdr::interval_log(run, |interval| &interval.ack)),
    ("end-to-end.hlog", |run| hdr::interval_log(run, |interval| &interval.end_to_end)),
];

#[derive(Args)]
pub struct OutputArgs {
    /// Write the report and the other files here
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Replace files there even if they are not the generator's, or a finished result by an interrupted one
    #[arg(long, requires = "output")]
    overwrite: bool,
}

/// Whether a target's name can be that of a directory beside the files of a comparison.
pub fn is_free_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=64).contains(&name.len())
        && name.bytes().all(is_plain)
        && !name.starts_with('.')
        && ![PAGE_NAME, COMPARISON_NAME, INTERRUPTED_NAME, result::FILE_NAME].contains(&name)
}

impl OutputArgs {
    /// Makes sure that results of these names can be written, before any time is spent on them.
    /// One result goes into the directory itself, and several into one of its own each.
    pub fn prepare(&self, names: &[String]) -> Result<()> {
        let Some(directory) = &self.output else { return Ok(()) };
        if names.len() > 1 {
            self.prepare_result(directory)?;
        }
        places(directory, names).try_for_each(|place| self.prepare_result(&place))
    }

    fn prepare_result(&self, directory: &Path) -> Result<()> {
        let has_result = Document::load(directory).is_ok();
        for name in RUN_FILES.map(|(name, _)| name).into_iter().chain([result::FILE_NAME]) {
            self.ensure_replaceable(&directory.join(name), has_result)?;
        }
        self.prepare_page(directory)
    }

    pub fn prepare_comparison(&self) -> Result<()> {
        let Some(directory) = &self.output else { return Ok(()) };
        ensure!(
            self.overwrite || !directory.join(result::FILE_NAME).exists(),
            "--output would write over the report of the result in {}; give it another directory, or --overwrite",
            directory.display()
        );
        self.prepare_page(directory)
    }

    fn prepare_page(&self, directory: &Path) -> Result<()> {
        for (name, mark) in [
            (PAGE_NAME, "Made by ringlog-loadgen"),
            (COMPARISON_NAME, "\"ringlog-loadgen-comparison\""),
        ] {
            let path = directory.join(name);
            let is_own = read_bounded(&path, GIB)
                .is_ok_and(|it| String::from_utf8_lossy(&it).contains(mark));
            self.ensure_replaceable(&path, is_own)?;
        }
        fs::create_dir_all(directory)
            .and_then(|()| tempfile::tempfile_in(directory))
            .map(drop)
            .with_context(|| format!("cannot write to the directory {}", directory.display()))
    }

    fn ensure_replaceable(&self, path: &Path, is_own: bool) -> Result<()> {
        ensure!(
            is_own || self.overwrite || path.symlink_metadata().is_err(),
            "{} is not part of an earlier result; give --output another directory, or --overwrite",
            path.display()
        );
        Ok(())
    }

    /// Writes what [`prepare`](Self::prepare) was told of, with their comparison if they are several.
    pub fn write(
        &self,
        names: &[String],
        results: &[(String, Document)],
        comparison: Option<&Comparison>,
    ) -> Result<()> {
        let Some(mut directory) = self.output.clone() else { return Ok(()) };
        let is_finished =
            |place: PathBuf| Document::load(&place).is_ok_and(|it| !it.was_interrupted());
        if results.iter().any(|(_, document)| document.was_interrupted())
            && !self.overwrite
            && places(&directory, names).chain([directory.clone()]).any(is_finished)
        {
            console::eprint_line(&format!(
                "The finished result in {} is kept.",
                directory.display()
            ));
            directory.push(INTERRUPTED_NAME);
            Self { output: Some(directory.clone()), overwrite: false }.prepare(names)?;
        }
        if names.len() > 1 {
            for place in places(&directory, names).chain([directory.clone()]) {
                remove_result(&place);
            }
        }
        for (place, (_, document)) in places(&directory, names).zip(results) {
            write_result(&place, document)?;
            if comparison.is_none() {
                announce(&place);
            }
        }
        comparison.map_or(Ok(()), |comparison| write_comparison(&directory, comparison))
    }

    pub fn write_comparison(&self, comparison: &Comparison) -> Result<()> {
        self.output.as_ref().map_or(Ok(()), |directory| write_comparison(directory, comparison))
    }

    /// Refuses to write over the files of a result that is being read.
    pub fn ensure_apart(&self, inputs: &[PathBuf]) -> Result<()> {
        let result_in = |directory: &Path| directory.join(result::FILE_NAME).canonicalize().ok();
        let Some(overwritten) = self.output.as_deref().and_then(result_in) else { return Ok(()) };
        for input in inputs {
            ensure!(
                result_in(input).or_else(|| input.canonicalize().ok()).as_ref()
                    != Some(&overwritten),
                "--output would write over {}; give it another directory",
                input.display()
            );
        }
        Ok(())
    }
}

fn places(directory: &Path, names: &[String]) -> impl Iterator<Item = PathBuf> {
    names
        .iter()
        .map(move |name| if names.len() > 1 { directory.join(name) } else { directory.into() })
}

/// What is left of an earlier result would pass for part of the new one.
fn remove_result(directory: &Path) {
    let names = [result::FILE_NAME, PAGE_NAME, COMPARISON_NAME];
    for name in names.into_iter().chain(RUN_FILES.map(|(name, _)| name)) {
        let _ = fs::remove_file(directory.join(name));
    }
}

fn write_result(directory: &Path, document: &Document) -> Result<()> {
    write_file(directory, result::FILE_NAME, document.to_json()?)?;
    write_file(directory, PAGE_NAME, ringlog_loadgen_page::of_one(document)?)?;
    // What is left of the result that this one replaces would pass for its own.
    let _ = fs::remove_file(directory.join(COMPARISON_NAME));
    for (name, contents) in RUN_FILES {
        match &document.measurement {
            Measurement::Run(run) => write_file(directory, name, contents(run)?)?,
            _ => drop(fs::remove_file(directory.join(name))),
        }
    }
    Ok(())
}

fn write_comparison(directory: &Path, comparison: &Comparison) -> Result<()> {
    let page = ringlog_loadgen_page::of_comparison(comparison)?;
    remove_result(directory);
    write_file(directory, PAGE_NAME, page)?;
    write_file(directory, COMPARISON_NAME, comparison.to_json())?;
    announce(directory);
    Ok(())
}

fn announce(directory: &Path) {
    console::eprint_line(&format!("The report is {}", directory.join(PAGE_NAME).display()));
}

/// The earlier file stays whole until the new one is.
fn write_file(directory: &Path, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
    let path = directory.join(name);
    let write = || {
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(directory)?;
        file.write_all(contents.as_ref())?;
        file.persist(&path)?;
        anyhow::Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn distribution(latency: &Latency) -> Result<Vec<u8>> {
    Ok(hdr::percentile_distribution(&latency.histogram()?).into_bytes())
}
