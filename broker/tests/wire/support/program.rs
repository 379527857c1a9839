//! The `ringlog` program's other commands than `serve`.

use std::net::SocketAddr;
use std::process::{Command, Stdio};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_ringlog");

/// `arguments` are split at spaces.
pub fn ringlog(arguments: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(arguments.split_whitespace()).stdin(Stdio::null());
    command
}

pub fn ringlog_at(server: SocketAddr, arguments: &str) -> Command {
    ringlog(&format!("{arguments} --bootstrap-server={server}"))
}
