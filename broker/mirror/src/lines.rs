//! A planner's connections to the brokers of one cluster, opened when they are needed, and a way to ask several
//! brokers at once.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use ringlog_client::unstable::{Connection, ConnectionConfig};
use ringlog_protocol::Request;
use ringlog_runtime::sync::oneshot;
use ringlog_runtime::{spawn, timeout};

/// For connecting and answering together. A forced promotion waits this long for each broker that hangs.
const PATIENCE: Duration = Duration::from_secs(8);

#[derive(Debug, thiserror::Error)]
pub(super) enum LineError {
    #[error(transparent)]
    Client(#[from] ringlog_client::Error),
    #[error("the broker at {0} has not answered in {PATIENCE:?}")]
    Silent(String),
}

pub(super) struct Lines {
    config: ConnectionConfig,
    open: RefCell<HashMap<String, Rc<Connection>>>,
}

impl Lines {
    pub(super) fn new(config: ConnectionConfig) -> Rc<Self> {
        Rc::new(Self { config, open: RefCell::default() })
    }

    pub(super) fn keep_only(&self, addresses: &[String]) {
        self.open.borrow_mut().retain(|address, _| addresses.contains(address));
    }

    pub(super) async fn ask<R: Request<Response: Default>>(
        &self,
        address: &str,
        request: &R,
    ) -> Result<R::Response, LineError> {
        self.use_line(address, async |connection| connection.send(request).await).await
    }

    /// Sends all the requests before it waits for an answer.
    pub(super) async fn ask_all<R: Request<Response: Default>>(
        &self,
        address: &str,
        requests: impl Iterator<Item = R>,
    ) -> Result<Vec<R::Response>, LineError> {
        let exchange = async |connection: &Connection| {
            let replies: Vec<_> = requests.map(|request| connection.send(&request)).collect();
            let mut responses = Vec::with_capacity(replies.len());
            for reply in replies {
                responses.push(reply.await?);
            }
            Ok(responses)
        };
        self.use_line(address, exchange).await
    }

    async fn use_line<T>(
        &self,
        address: &str,
        exchange: impl AsyncFnOnce(&Connection) -> ringlog_client::Result<T>,
    ) -> Result<T, LineError> {
        let attempt = async {
            let known = self.open.borrow().get(address).filter(|it| !it.is_closed()).cloned();
            let connection = match known {
                Some(connection) => connection,
                None => Rc::new(Connection::open(address, &self.config).await?),
            };
            self.open.borrow_mut().insert(address.to_owned(), connection.clone());
            Ok(exchange(&connection).await?)
        };
        timeout(PATIENCE, attempt).await.unwrap_or_else(|_| {
            self.open.borrow_mut().remove(address);
            Err(LineError::Silent(address.to_owned()))
        })
    }
}

/// Starts all of `works` at once, so that brokers that hang are waited for only once. The results keep their order.
pub(super) fn together<W: Future + 'static, I: Iterator<Item = W>>(
    works: I,
) -> impl Future<Output = Vec<W::Output>> + use<W, I> {
    let start = |work: W| {
        let (sender, result) = oneshot::channel();
        spawn(async move { drop(sender.send(work.await)) });
        result
    };
    let results: Vec<_> = works.map(start).collect();
    async move {
        let mut outputs = Vec::with_capacity(results.len());
        for result in results {
            outputs.extend(result.await);
        }
        outputs
    }
}
