//! Why a broker did not start. Each message names the cause and, where there is one, the cure.

use std::io::{self, ErrorKind};

use ringlog_config::Listener;

/// A broker could not start. The message is meant for the person who started it.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct StartError(#[from] Cause);

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error(transparent)]
    Runtime(#[from] ringlog_runtime::StartError),
    #[error("cannot listen on {address}: {error}. {cure}")]
    Listen { address: String, error: io::Error, cure: &'static str },
    #[error(transparent)]
    DataDirs(#[from] ringlog_datadir::DataDirError),
    #[error("cannot read the journals, which may have acknowledged records: {0}")]
    Journals(io::Error),
    #[error(transparent)]
    Quorum(#[from] ringlog_quorum::JoinError),
    #[error("cannot start: {0}. Check the limits `ulimit -n` and `ulimit -u`")]
    Resources(#[from] io::Error),
}

impl Cause {
    pub(super) fn listen(listener: &Listener, error: io::Error) -> Self {
        let cure = match error.kind() {
            ErrorKind::AddrInUse => {
                "Stop the program that has the port (`ss -ltnp` shows it), or choose another, as in \
                 `--override listeners=PLAINTEXT://localhost:9192`"
            }
            ErrorKind::PermissionDenied => "Choose a port from 1024 up in `listeners`",
            _ => "The host in `listeners` must be a name or address of this machine",
        };
        Self::Listen { address: format!("{}:{}", listener.host, listener.port), error, cure }
    }
}
