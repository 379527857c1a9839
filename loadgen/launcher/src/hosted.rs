//! The temporary broker's own side: the child process, which lives as long as its standard input is
//! open. The program supplies the broker itself, behind the hidden subcommand [`SUBCOMMAND`].

use std::io;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal};
use tempfile::TempDir;

pub use crate::greeting::Settings;
use crate::greeting::{self, Answer, Serving};
use crate::log;

pub const SUBCOMMAND: &str = "temporary-broker";
const DIRECTORY_PREFIX: &str = "ringlog-loadgen-";
/// Names, to the process that a broker turns into at its end, the directory to remove.
const LEFTOVER_VARIABLE: &str = "RINGLOG_LOADGEN_LEFTOVER";
/// The kernel may still be creating a file for a broker that has just ended.
const REMOVAL_ATTEMPTS: usize = 5;

/// A running broker, and where its listener and its metrics are bound.
pub struct Started<B> {
    pub broker: B,
    pub address: SocketAddr,
    pub metrics_address: SocketAddr,
}

/// This executable, even if its file has been replaced since it started.
pub(crate) fn command() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(std::env::args_os().next().unwrap_or_default()).arg(SUBCOMMAND);
    command.env_remove(LEFTOVER_VARIABLE);
    command
}

/// The whole life of the child process. It must come before any other thread starts.
pub fn serve<B>(start: impl FnOnce(Settings) -> Result<Started<B>>) -> Result<()> {
    // Whoever signals both processes means the generator, which needs its broker to finish the run.
    SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]).thread_block()?;
    // It logs from outside the terminal's foreground group, for which it could be stopped.
    SigSet::from(Signal::SIGTTOU).thread_block()?;
    if let Some(directory) = std::env::var_os(LEFTOVER_VARIABLE) {
        remove(Path::new(&directory));
        return Ok(());
    }
    // Process lists would otherwise show "exe".
    let _ = nix::sys::prctl::set_name(c"loadgen-broker");
    let settings = greeting::receive(io::stdin()).context("only the generator can start this")?;
    log::start()?;
    let (started, directory) = match start_in_new_directory(settings, start) {
        Ok(both) => both,
        Err(error) => return greeting::send(io::stdout(), &Answer::Err(format!("{error:#}"))),
    };
    let Started { broker: _running, address, metrics_address } = started;
    let serving = Serving { address, metrics_address, directory: directory.clone() };
    if greeting::send(io::stdout(), &Answer::Ok(serving)).is_ok() {
        // However this ends, the generator has gone.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
    }
    // An exec ends all of the broker's threads at once, so none writes while its files are removed.
    let error = command().env(LEFTOVER_VARIABLE, &directory).exec();
    remove(&directory);
    Err(error.into())
}

fn start_in_new_directory<B>(
    mut settings: Settings,
    start: impl FnOnce(Settings) -> Result<Started<B>>,
) -> Result<(Started<B>, PathBuf)> {
    let directory = TempDir::with_prefix(DIRECTORY_PREFIX).context("cannot make its directory")?;
    let path = directory.path().to_str().filter(|path| !path.contains(','));
    let place = [
        ("listeners", "PLAINTEXT://127.0.0.1:0"),
        ("metrics.listener", "127.0.0.1:0"),
        ("log.dirs", path.context("TMPDIR must be UTF-8, and without a comma")?),
    ];
    settings.extend(place.map(|(name, value)| (name.to_owned(), value.to_owned())));
    Ok((start(settings)?, directory.keep()))
}

/// Removes a directory, if it is a temporary broker's.
pub(crate) fn remove(directory: &Path) {
    let name = directory.file_name().unwrap_or_default();
    if name.as_encoded_bytes().starts_with(DIRECTORY_PREFIX.as_bytes()) {
        (0..REMOVAL_ATTEMPTS).any(|_| std::fs::remove_dir_all(directory).is_ok());
    }
}
