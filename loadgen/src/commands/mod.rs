//! The command line, with one file for each subcommand.

mod compare;
mod lookup;
mod merge;
mod run;
mod serve;
mod sweep;
mod workload_flags;

use ringlog_loadgen_model::console;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, Parser};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::output;
use ringlog_loadgen_engine::bootstrap::read_security;
use ringlog_loadgen_engine::interrupt;
use ringlog_loadgen_engine::target::Target;
use ringlog_loadgen_model::result::{Document, Measurement};
use ringlog_loadgen_report::terminal;

/// A load generator and latency meter for Kafka-compatible brokers.
///
/// Exits with 1 if records fail their check or a comparison its threshold, with 2 if it cannot do
/// what was asked, and with 130 after Ctrl-C.
#[derive(Parser)]
#[command(name = "ringlog-loadgen", version)]
pub enum Cli {
    Run(run::Run),
    Sweep(sweep::Sweep),
    Lookup(lookup::Lookup),
    Compare(compare::Compare),
    Merge(merge::Merge),
    #[command(name = ringlog_loadgen_launcher::hosted::SUBCOMMAND, hide = true)]
    Serve(serve::Serve),
}

pub enum Verdict {
    Passed,
    Failed,
}

impl Cli {
    pub fn execute(self) -> Result<Verdict> {
        match self {
            Self::Run(command) => command.execute(),
            Self::Sweep(command) => command.execute(),
            Self::Lookup(command) => command.execute(),
            Self::Compare(command) => command.execute(),
            Self::Merge(command) => command.execute(),
            Self::Serve(command) => command.execute(),
        }
    }
}

/// The flags of every subcommand that talks to a broker.
#[derive(Args)]
struct TargetArgs {
    /// The broker to test; without this, a temporary Ringlog is started
    #[arg(short, long, value_name = "HOST:PORT", alias = "bootstrap-servers")]
    bootstrap_server: Option<String>,
    /// A Kafka client properties file, for TLS and SASL; nothing of it goes into results
    #[arg(long, value_name = "FILE", requires = "bootstrap_server")]
    command_config: Option<PathBuf>,
    /// Write result.json, report.html and the histogram files here
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Leave the topics and groups that were created on the broker
    #[arg(long, requires = "bootstrap_server")]
    keep_topics: bool,
}

impl TargetArgs {
    /// Connects, measures and reports.
    fn measure(
        &self,
        measure: impl AsyncFnOnce(&Target) -> Result<Measurement>,
    ) -> Result<Verdict> {
        self.output.as_deref().map(output::prepare_directory).transpose()?;
        let security = self.command_config.as_deref().map(read_security).transpose()?;
        interrupt::listen()?;
        // Every client has connections of its own, and the usual soft limit is 1,024.
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        let mut document = ringlog_runtime::block_on(async {
            let address = self.bootstrap_server.as_deref();
            let target =
                Target::connect(address, security.unwrap_or_default(), self.keep_topics).await?;
            anyhow::Ok(Document::new(target.broker.clone(), measure(&target).await?))
        })??;
        if cfg!(debug_assertions) {
            document.measurement.warn(
                "The generator is a debug build, many times slower than one made with --release.",
            );
        }
        publish(&document, self.output.as_deref())
    }
}

/// Prints a result and writes its files.
fn publish(document: &Document, output: Option<&Path>) -> Result<Verdict> {
    let written = output
        .map(|directory| output::write_all(directory, document).map(|()| announce_page(directory)));
    terminal::print_document(document);
    written.transpose()?;
    Ok(if document.measurement.failure().is_some() { Verdict::Failed } else { Verdict::Passed })
}

fn announce_page(directory: &Path) {
    console::eprint_line(&format!("The report is {}", directory.join(output::PAGE_NAME).display()));
}

/// Refuses to write over the files of a result that is being read.
fn ensure_apart(inputs: &[PathBuf], output: Option<&Path>) -> Result<()> {
    let result_in = |directory: &Path| {
        directory.join(ringlog_loadgen_model::result::FILE_NAME).canonicalize().ok()
    };
    let Some(overwritten) = output.and_then(result_in) else { return Ok(()) };
    for input in inputs {
        ensure!(
            result_in(input).or_else(|| input.canonicalize().ok()).as_ref() != Some(&overwritten),
            "--output would write over {}; give it another directory",
            input.display()
        );
    }
    Ok(())
}

/// Loads results, each named by the shortest end of its path that tells it from the others.
fn load_results(paths: &[PathBuf]) -> Result<Vec<(String, Document)>> {
    let name = |path: &PathBuf, depth: usize| {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.clone());
        let path = if path.ends_with(ringlog_loadgen_model::result::FILE_NAME) {
            path.parent().unwrap_or(&path)
        } else {
            &path
        };
        let parts: Vec<_> = path.iter().collect();
        PathBuf::from_iter(&parts[parts.len().saturating_sub(depth)..]).display().to_string()
    };
    let names_at = |depth| paths.iter().map(|path| name(path, depth)).collect::<Vec<_>>();
    let distinct = |depth| std::collections::HashSet::<String>::from_iter(names_at(depth)).len();
    let depth = (1..).find(|depth| distinct(*depth) == distinct(usize::MAX)).unwrap_or(1);
    names_at(depth)
        .into_iter()
        .zip(paths)
        .map(|(name, path)| Ok((name, Document::load(path)?)))
        .collect()
}
