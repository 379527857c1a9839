//! Requests with a time limit, to the brokers of a link's source and to those of this cluster.

use std::rc::Rc;
use std::time::Duration;

use ringlog_client::unstable::{Connection, ConnectionConfig, ConnectionPool};
use ringlog_protocol::{NodeId, Request};
use ringlog_runtime::sync::oneshot;
use ringlog_runtime::{spawn, timeout};
use ringlog_shard::{PeerPool, Shard};

/// This covers both connecting and the response. A forced promotion waits this long for each broker
/// that hangs.
const TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Debug, thiserror::Error)]
pub(super) enum RequestError {
    #[error(transparent)]
    Client(#[from] ringlog_client::Error),
    #[error("the broker at {0} has not answered in {TIMEOUT:?}")]
    TimedOut(String),
}

/// The brokers of a source, by address.
pub(super) struct SourceBrokers(pub(super) ConnectionPool);

impl SourceBrokers {
    pub(super) fn new(config: ConnectionConfig) -> Rc<Self> {
        Rc::new(Self(ConnectionPool::new(config)))
    }

    pub(super) async fn ask<R: Request<Response: Default>>(
        &self,
        address: &str,
        request: &R,
    ) -> Result<R::Response, RequestError> {
        self.with_connection(address, async |connection| connection.send(request).await).await
    }

    /// Sends all the requests before it waits for a response.
    pub(super) async fn ask_all<R: Request<Response: Default>>(
        &self,
        address: &str,
        requests: impl Iterator<Item = R>,
    ) -> Result<Vec<R::Response>, RequestError> {
        let exchange = async |connection: &Connection| {
            let replies: Vec<_> = requests.map(|request| connection.send(&request)).collect();
            let mut responses = Vec::with_capacity(replies.len());
            for reply in replies {
                responses.push(reply.await?);
            }
            Ok(responses)
        };
        self.with_connection(address, exchange).await
    }

    async fn with_connection<T>(
        &self,
        address: &str,
        exchange: impl AsyncFnOnce(&Connection) -> ringlog_client::Result<T>,
    ) -> Result<T, RequestError> {
        let attempt = async { Ok(exchange(&*self.0.get(address).await?).await?) };
        timeout(TIMEOUT, attempt).await.unwrap_or_else(|_| {
            self.0.remove(address);
            Err(RequestError::TimedOut(address.to_owned()))
        })
    }
}

/// The other brokers of this cluster, by node id.
pub(crate) struct Peers(PeerPool);

impl Peers {
    pub(super) fn new(shard: &Rc<Shard>) -> Rc<Self> {
        let client_id = format!("mirror-{}-{}", shard.config().node_id, shard.index());
        Rc::new(Self(PeerPool::new(shard, client_id)))
    }

    /// Returns `None` if the node could not be reached.
    pub(super) async fn ask<R: Request<Response: Default>>(
        &self,
        node_id: NodeId,
        request: &R,
    ) -> Option<R::Response> {
        let attempt = async { Some(self.0.get(node_id).await?.send(request).await) };
        let cause = match timeout(TIMEOUT, attempt).await {
            Ok(response) => match response? {
                Ok(response) => return Some(response),
                Err(error) => error.to_string(),
            },
            Err(_) => {
                self.0.remove(node_id);
                format!("it has not answered in {TIMEOUT:?}")
            }
        };
        tracing::debug!("cannot reach node {node_id}: {cause}");
        None
    }
}

/// Starts all the requests at once, so that brokers that hang are waited for only once. The results
/// keep their order.
pub(super) fn together<W: Future + 'static, I: Iterator<Item = W>>(
    requests: I,
) -> impl Future<Output = Vec<W::Output>> + use<W, I> {
    let start = |request: W| {
        let (sender, result) = oneshot::channel();
        spawn(async move { drop(sender.send(request.await)) });
        result
    };
    let results: Vec<_> = requests.map(start).collect();
    async move {
        let mut outputs = Vec::with_capacity(results.len());
        for result in results {
            outputs.extend(result.await);
        }
        outputs
    }
}
