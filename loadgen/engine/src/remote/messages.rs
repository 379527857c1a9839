//! What a coordinator and its workers tell each other, one line of JSON at a time.

use std::io::{BufRead, BufReader, Read, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use ringlog_format::units::GIB;
use ringlog_loadgen_model::result::{Machine, Run};
use ringlog_loadgen_model::workload::Workload;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The longest message is a result, of some megabytes.
const MAX_LINE_BYTES: u64 = GIB;
/// A worker reports at least this often.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// Both sides must be the same release.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The first message to a worker. The end of its input interrupts it.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub version: String,
    pub workload: Workload,
    pub address: String,
    pub security: Vec<(String, String)>,
    pub keeps_topics: bool,
    pub may_append: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Order {
    /// Begin now. The date is for the records' timestamps, which brokers hold against their own.
    Start { unix_ms: u64 },
    /// End the warm-up at this time.
    Measure { from_ns: u64 },
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// Nothing else is new.
    Alive,
    /// Its clients are connected.
    Ready,
    /// Its figures have settled.
    Settled,
    Done(Box<Run>, Machine),
    Failed(String),
}

/// It begins on a new line, whatever a login script has left on the one before.
pub fn send(mut output: impl Write, message: &impl Serialize) -> Result<()> {
    output.write_all(format!("\n{}\n", serde_json::to_string(message)?).as_bytes())?;
    Ok(output.flush()?)
}

/// The next message, or none at the end.
pub fn receive<T: DeserializeOwned>(input: &mut BufReader<impl Read>) -> Result<Option<T>> {
    let mut line = Vec::new();
    while input.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
        // A login script may print something before the worker starts.
        if line.starts_with(b"{\"") || line.starts_with(b"\"") {
            return serde_json::from_slice(&line).context("its message cannot be read");
        }
        line.clear();
    }
    Ok(None)
}
