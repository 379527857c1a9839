//! The loop that drives a fetch session: it has a connection of its own, and one fetch on it at a time.

use std::future::pending;
use std::ops::DerefMut;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::fetch::{FetchRequest, FetchResponse};

use super::session::{FetchKey, FetchSession};
use crate::error::Error;
use crate::net::Connection;

/// What the loop does after [`FetchHandler::prepare`].
pub enum NextStep {
    /// Sends the request at once.
    Fetch,
    /// Sends nothing, and prepares again.
    Skip,
    /// Starts again on a new connection.
    Reconnect,
}

/// What differs between the users of [`run_fetch_loop`].
#[expect(async_fn_in_trait, reason = "the futures stay on their executor, so none has to be Send")]
pub trait FetchHandler {
    /// How the session names partitions.
    type Key: FetchKey;
    /// A failure that ends the connection.
    type Error: From<Error>;

    /// The version of Fetch to use, in place of the newest that names topics by name.
    const VERSION: Option<i16> = None;

    /// The session. The loop does not hold it across a wait.
    fn session(&mut self) -> impl DerefMut<Target = FetchSession<Self::Key>>;

    /// Whether the loop is to end, which it asks before it connects or prepares.
    fn is_finished(&self) -> bool;

    /// Opens a connection that nothing else uses.
    async fn connect(&mut self) -> Result<Connection, Self::Error>;

    /// Brings the session's partitions up to date, and sets the request's limits.
    async fn prepare(
        &mut self,
        connection: &Rc<Connection>,
        request: &mut FetchRequest,
    ) -> Result<NextStep, Self::Error>;

    /// Ends when a new connection is better than waiting any longer for the response to `request`.
    async fn abandon(&self, _request: &FetchRequest) {
        pending().await
    }

    /// Takes in a response. One that says that the session was lost has an error code and no partitions.
    async fn process(
        &mut self,
        connection: &Rc<Connection>,
        response: FetchResponse,
    ) -> Result<(), Self::Error>;

    /// The failure for a fetch that the broker has rejected as a whole.
    fn rejected(code: ErrorCode) -> Self::Error;

    /// Deals with the last of so many `failures` in a row, and waits until it is time to connect again.
    async fn back_off(&mut self, failure: Self::Error, failures: u32);
}

/// Fetches from one broker until the handler is finished.
pub async fn run_fetch_loop(handler: &mut impl FetchHandler) {
    let mut failures = 0;
    while !handler.is_finished() {
        if let Err(failure) = fetch_on_new_connection(handler, &mut failures).await {
            failures = failures.saturating_add(1);
            handler.back_off(failure, failures).await;
        }
    }
}

async fn fetch_on_new_connection<H: FetchHandler>(
    handler: &mut H,
    failures: &mut u32,
) -> Result<(), H::Error> {
    let connection = Rc::new(handler.connect().await?);
    handler.session().reset();
    let mut request = FetchRequest::default();
    while !handler.is_finished() {
        match handler.prepare(&connection, &mut request).await? {
            NextStep::Fetch => handler.session().build(&mut request),
            NextStep::Skip => continue,
            NextStep::Reconnect => break,
        }
        let max_wait = Duration::from_millis(request.max_wait_ms as u64);
        let reply = match H::VERSION {
            Some(version) => connection.send_as(&request, version, max_wait),
            None => connection.send_held(&request, max_wait),
        };
        let abandoned = async {
            handler.abandon(&request).await;
            None
        };
        let Some(response) = async { Some(reply.await) }.or(abandoned).await else { break };
        let response = response?;
        handler.session().handle_response(&response).map_err(H::rejected)?;
        *failures = 0;
        handler.process(&connection, response).await?;
    }
    Ok(())
}
