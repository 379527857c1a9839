//! Lines for the terminal. Everything goes through [`print_line`] or [`eprint_line`], which keep
//! control characters from a file or a broker out of it, and carry on if nobody is reading.

use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;

use anyhow::{Result, bail};

/// Kept until the end, so that it does not cost the result files or the clean-up.
static OUTPUT_FAILURE: OnceLock<io::Error> = OnceLock::new();

fn write_line(mut stream: impl Write, line: &str) -> io::Result<()> {
    let line: String = line
        .chars()
        .map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c })
        .collect();
    writeln!(stream, "{line}")
}

/// Prints a line of results.
pub fn print_line(line: &str) {
    match write_line(io::stdout(), line) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => drop(OUTPUT_FAILURE.set(error)),
        _ => {}
    }
}

/// Fails if results that somebody wanted could not be printed, as on a full disk.
pub fn check_written() -> Result<()> {
    match OUTPUT_FAILURE.get() {
        Some(error) => bail!("cannot print the results: {error}"),
        None => Ok(()),
    }
}

/// Prints a line about the work in progress.
pub fn eprint_line(line: &str) {
    let _ = write_line(io::stderr(), line);
}
