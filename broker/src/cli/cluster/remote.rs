//! The way to a cluster, which outlasts the loss of the node that it began with.

use std::time::{Duration, Instant};

use ringlog_client::unstable::{Connection, ConnectionConfig};
use ringlog_protocol::{ErrorCode, Request};

use super::Failure;
use crate::config::items;

/// Longer than a failover, or the restart of a node.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Remote {
    addresses: Vec<String>,
    connection: Connection,
}

impl Remote {
    pub(super) async fn connect(bootstrap_servers: &str) -> Result<Self, Failure> {
        let addresses: Vec<_> = items(bootstrap_servers).map(str::to_owned).collect();
        Ok(Self { connection: open_any(&addresses).await?, addresses })
    }

    /// Remembers another node to turn to.
    pub(super) fn learn(&mut self, address: &str) {
        if !self.addresses.iter().any(|known| known == address) {
            self.addresses.push(address.to_owned());
        }
    }

    pub(super) async fn ask<R: Request<Response: Default>>(
        &mut self,
        request: &R,
    ) -> Result<R::Response, Failure> {
        self.order(request, |_| ErrorCode::NONE).await
    }

    /// Asks again while `code` shows that there is no controller, so `request` must be safe to repeat.
    pub(super) async fn order<R: Request<Response: Default>>(
        &mut self,
        request: &R,
        code: impl Fn(&R::Response) -> ErrorCode,
    ) -> Result<R::Response, Failure> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let failure: Failure = match self.connection.send(request).await {
                Ok(response) if code(&response) != ErrorCode::NOT_CONTROLLER => {
                    return Ok(response);
                }
                Ok(_) => "the cluster has no active controller; most of its voters must be running"
                    .into(),
                Err(error) if self.connection.is_closed() => error.into(),
                Err(error) => return Err(error.into()),
            };
            if Instant::now() >= deadline {
                return Err(failure);
            }
            ringlog_runtime::sleep(RETRY_PAUSE).await;
            if self.connection.is_closed()
                && let Ok(connection) = open_any(&self.addresses).await
            {
                self.connection = connection;
            }
        }
    }
}

pub(super) async fn open(address: &str) -> ringlog_client::Result<Connection> {
    Connection::open(address, &ConnectionConfig::default()).await
}

async fn open_any(addresses: &[String]) -> Result<Connection, Failure> {
    let mut failure = "--bootstrap-server names no server".into();
    for address in addresses {
        match open(address).await {
            Ok(connection) => return Ok(connection),
            Err(error) => failure = error.into(),
        }
    }
    Err(failure)
}

/// Turns an error of a response into a failure to do `what`.
pub(super) fn check(code: ErrorCode, message: Option<&str>, what: &str) -> Result<(), Failure> {
    match (code, message) {
        (ErrorCode::NONE, _) => Ok(()),
        (_, Some(message)) => {
            Err(format!("cannot {what}: {}", message.replace(char::is_control, "?")).into())
        }
        (_, None) => Err(format!("cannot {what}: {code}").into()),
    }
}
