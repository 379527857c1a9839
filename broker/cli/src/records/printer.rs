//! Lays records out for standard output. A pipe or a file gets their bytes unchanged, and a terminal gets escapes.

use std::io::{self, IsTerminal, Write};

use ringlog_client::Record;

use super::json::Entry;
use super::{EscapedBytes, escaped_bytes, pipe};
use crate::output::{safe, safe_json};
use crate::values::time_text;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub(super) struct Layout {
    /// What to print of each record, in this order
    #[arg(
        long,
        value_name = "FIELDS",
        value_delimiter = ',',
        default_value = "value",
        ignore_case = true
    )]
    print: Vec<Field>,
    /// What to print between the fields
    #[arg(long, value_name = "TEXT", default_value = r"\t", value_parser = escaped_bytes)]
    separator: EscapedBytes,
    /// What to print after each record
    #[arg(long, short, value_name = "TEXT", default_value = r"\n", value_parser = escaped_bytes)]
    delimiter: EscapedBytes,
    /// What to print for a null
    #[arg(long, value_name = "TEXT", default_value = "null", value_parser = escaped_bytes)]
    null_marker: EscapedBytes,
    /// Print each record whole, as a line of JSON
    #[arg(long, conflicts_with_all = ["print", "separator", "delimiter", "null_marker"])]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Field {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Headers,
    Key,
    Value,
}

pub(super) struct Printer<'a> {
    layout: &'a Layout,
    is_terminal: bool,
    /// Whether it has to be known that a pipe's reader got the records.
    needs_confirmed_writes: bool,
    pending: Vec<u8>,
}

impl<'a> Printer<'a> {
    pub(super) fn new(layout: &'a Layout, needs_confirmed_writes: bool) -> Self {
        Self {
            layout,
            is_terminal: io::stdout().is_terminal(),
            needs_confirmed_writes,
            pending: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, record: &Record<'_>) -> io::Result<()> {
        let layout = self.layout;
        if layout.json {
            let json = serde_json::to_string(&Entry::from(record))?;
            return writeln!(self.pending, "{}", safe_json(&json));
        }
        for (index, field) in layout.print.iter().enumerate() {
            if index > 0 {
                self.pending.extend(&layout.separator.0);
            }
            match field {
                Field::Topic => self.data(Some(record.topic().as_bytes())),
                Field::Partition => write!(self.pending, "{}", record.partition())?,
                Field::Offset => write!(self.pending, "{}", record.offset())?,
                Field::Timestamp => self.pending.extend(time_text(record.timestamp_ms()).bytes()),
                Field::Headers => self.headers(record),
                Field::Key => self.data(record.key()),
                Field::Value => self.data(record.value()),
            }
        }
        self.pending.extend(&layout.delimiter.0);
        Ok(())
    }

    fn headers(&mut self, record: &Record<'_>) {
        for (index, header) in record.headers().enumerate() {
            if index > 0 {
                self.pending.push(b',');
            }
            self.data(Some(header.name()));
            self.pending.push(b'=');
            self.data(header.value());
        }
    }

    fn data(&mut self, bytes: Option<&[u8]>) {
        match bytes {
            None => self.pending.extend(&self.layout.null_marker.0),
            Some(bytes) if !self.is_terminal => self.pending.extend(bytes),
            Some(bytes) => bytes.utf8_chunks().for_each(|chunk| {
                self.pending.extend(safe(chunk.valid()).bytes());
                self.pending.extend(chunk.invalid().escape_ascii());
            }),
        }
    }

    /// Writes out what was added. Another thread waits for a slow reader, so that heartbeats go on meanwhile.
    pub(super) async fn flush(&mut self) -> io::Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let bytes = std::mem::take(&mut self.pending);
        let write = if self.needs_confirmed_writes { pipe::write_confirmed } else { pipe::write };
        ringlog_runtime::unblock(move || write(&bytes)).await
    }
}
