//! What commands show: lines and tables for people, JSON for scripts, and the question before a destructive step.
//! Names come from anybody who can reach the cluster, so nothing that is printed here can steer a terminal.

use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::sync::OnceLock;

use ringlog_format::table::left_aligned;

use super::Failure;

pub(super) use ringlog_common::text::{safe, safe_json};

/// More than any answer to a question of yes or no.
const MAX_ANSWER_BYTES: u64 = 1024;

/// The first reason why a result could not be written, other than that its reader had seen enough.
static WRITE_FAILURE: OnceLock<io::Error> = OnceLock::new();

#[derive(clap::Args, Clone, Copy)]
pub(super) struct Format {
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub(super) json: bool,
}

impl Format {
    /// Prints a result in the form that was asked for.
    pub(super) fn show(self, result: &impl serde::Serialize, for_people: impl FnOnce()) {
        if self.json { print_json(result) } else { for_people() }
    }
}

#[derive(clap::Args, Clone, Copy)]
pub struct Confirmation {
    /// Do it without asking
    #[arg(long, short)]
    yes: bool,
}

impl Confirmation {
    /// Shows the lines of `plan`, and fails unless the user agrees to it. Both go to standard error, so that standard
    /// output holds the result alone.
    pub fn confirm(self, plan: impl IntoIterator<Item = impl AsRef<str>>) -> Result<(), Failure> {
        plan.into_iter().for_each(eprint_line);
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            return Err("nothing was changed: there is no terminal to ask at. \
                        To go ahead, run this again with --yes"
                .into());
        }
        write!(io::stderr(), "Go ahead? [y/N] ")?;
        let mut answer = Vec::new();
        io::stdin().lock().take(MAX_ANSWER_BYTES).read_until(b'\n', &mut answer)?;
        match &*answer.trim_ascii().to_ascii_lowercase() {
            b"y" | b"yes" => Ok(()),
            _ => Err("nothing was changed".into()),
        }
    }
}

/// Rows under a heading, in columns as wide as their cells.
pub(super) struct Table<const COLUMNS: usize>(Vec<[String; COLUMNS]>);

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub(super) fn new(heading: [&str; COLUMNS]) -> Self {
        Self(vec![heading.map(str::to_owned)])
    }

    /// An empty cell shows as `-`, so that `awk` counts the columns as the eye does.
    pub(super) fn row(&mut self, cells: [String; COLUMNS]) {
        let shown = |cell: String| if cell.is_empty() { "-".into() } else { safe(&cell).into() };
        self.0.push(cells.map(shown));
    }

    /// The heading, and then the rows.
    pub(super) fn lines(&self) -> impl Iterator<Item = String> {
        left_aligned(&self.0).into_iter()
    }

    pub(super) fn print(&self) {
        print_text(&self.lines().map(|line| line + "\n").collect::<String>());
    }
}

/// Prints a line of the result. Work goes on if nobody reads it.
pub fn print_line(line: impl AsRef<str>) {
    print_text(&format!("{}\n", safe(line.as_ref())));
}

/// Prints a line that is not part of the result.
pub fn eprint_line(line: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", safe(line.as_ref()));
}

pub(super) fn print_json(result: &impl serde::Serialize) {
    match serde_json::to_string_pretty(result) {
        Ok(json) => print_text(&format!("{}\n", safe_json(&json))),
        Err(error) => drop(WRITE_FAILURE.set(error.into())),
    }
}

/// Prints text as it is.
pub fn print_text(text: &str) {
    if let Err(error) = io::stdout().write_all(text.as_bytes())
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        let _ = WRITE_FAILURE.set(error);
    }
}

/// Fails if some of the result was lost, as on a full disk.
pub fn check_written() -> Result<(), Failure> {
    WRITE_FAILURE.get().map_or(Ok(()), |it| Err(format!("cannot write the output: {it}").into()))
}

/// A table's cell, for what may not be known.
pub(super) fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub(super) fn comma_separated(numbers: &[impl ToString]) -> String {
    numbers.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_under_wide_characters_and_ignore_a_huge_cell() {
        let mut table = Table::new(["NAME", "N"]);
        table.row(["注文表".into(), "1".into()]);
        table.row([String::new(), "2".into()]);
        table.row(["x".repeat(100), "3".into()]);
        let lines: Vec<_> = table.lines().collect();
        assert_eq!(lines[..3], ["NAME    N", "注文表  1", "-       2"]);
        assert_eq!(lines[3].len(), 103);
    }
}
