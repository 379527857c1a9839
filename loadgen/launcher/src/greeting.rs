//! What the generator and its temporary broker tell each other: one line of JSON each way, over the
//! broker's standard input and output. Settings may hold secrets, so they are not arguments.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Far more than any broker's settings.
const MAX_LINE_BYTES: u64 = 4 << 20;

pub type Settings = BTreeMap<String, String>;
/// An error is the broker's own message.
pub type Answer = Result<Serving, String>;

#[derive(Serialize, Deserialize)]
pub struct Serving {
    pub address: SocketAddr,
    pub metrics_address: SocketAddr,
    pub directory: PathBuf,
}

pub fn send(mut pipe: impl Write, message: &impl Serialize) -> Result<()> {
    writeln!(pipe, "{}", serde_json::to_string(message)?)?;
    Ok(pipe.flush()?)
}

pub fn receive<T: DeserializeOwned>(pipe: impl Read) -> Result<T> {
    let mut line = String::new();
    BufReader::new(pipe.take(MAX_LINE_BYTES)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
