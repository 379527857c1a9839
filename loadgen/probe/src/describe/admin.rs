//! A connection for questions about a cluster.

use ringlog_client::unstable::RawAdmin;
use ringlog_client::{AdminConfig, Result};

/// Short, so that a bootstrap server that hangs soon gives way to the next.
const PATIENCE_MS: &str = "5000";

pub async fn connect(config: &AdminConfig) -> Result<RawAdmin> {
    let mut config = config.clone();
    for limit in
        ["socket.connection.setup.timeout.ms", "request.timeout.ms", "default.api.timeout.ms"]
    {
        config.set(limit, PATIENCE_MS)?;
    }
    RawAdmin::connect(config, |_, _| {}).await
}
