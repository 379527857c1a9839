//! Requests to other brokers. What a shard has for one node in one turn travels as one request, and
//! the next does not wait for its answer.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use ringlog_client::unstable::Connection;
use ringlog_protocol::{NodeId, Request};
use ringlog_runtime::sync::oneshot;
use ringlog_runtime::{spawn, timeout, yield_now};
use ringlog_shard::Shard;

/// Keeps a request small, and the wait for its slowest part short.
const PARCELS_PER_REQUEST: usize = 256;

/// A node that is silent for this long has probably lost its partitions to another.
const RECEIPT_PATIENCE: Duration = Duration::from_secs(3);

/// One item of a request that carries many.
pub trait Parcel: Sized + 'static {
    type Request: Request<Response: Default> + 'static;
    type Receipt;

    fn pack(parcels: Vec<Self>) -> Self::Request;

    /// One for each parcel, in order.
    fn unpack(response: <Self::Request as Request>::Response) -> Vec<Self::Receipt>;
}

/// A shard's lines for one kind of parcel, by node id.
pub struct Courier<P: Parcel>(RefCell<HashMap<NodeId, Rc<Line<P>>>>);

impl<P: Parcel> Default for Courier<P> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

struct Line<P: Parcel> {
    queue: RefCell<Vec<(P, oneshot::Sender<P::Receipt>)>>,
    is_sending: Cell<bool>,
    connection: Cell<Option<Connection>>,
}

/// Queues the parcel at once. There is no receipt if the node could not be reached or did not
/// answer, and it may or may not have acted on it.
pub fn send<P: Parcel>(
    shard: &Rc<Shard>,
    node_id: NodeId,
    parcel: P,
) -> impl Future<Output = Option<P::Receipt>> + use<P> {
    let courier = shard.service::<Courier<P>>();
    let new_line = || {
        let (queue, is_sending, connection) = Default::default();
        Rc::new(Line { queue, is_sending, connection })
    };
    let line = courier.0.borrow_mut().entry(node_id).or_insert_with(new_line).clone();
    let (sender, receipt) = oneshot::channel();
    line.queue.borrow_mut().push((parcel, sender));
    if !line.is_sending.replace(true) {
        spawn(line.send_queue(shard.clone(), node_id));
    }
    async { timeout(RECEIPT_PATIENCE, receipt).await.ok()?.ok() }
}

impl<P: Parcel> Line<P> {
    async fn send_queue(self: Rc<Self>, shard: Rc<Shard>, node_id: NodeId) {
        yield_now().await;
        let connection = match self.connection.take().filter(|open| !open.is_closed()) {
            Some(open) => Some(open),
            None => connect(&shard, node_id).await,
        };
        let mut queue = self.queue.take().into_iter();
        self.is_sending.set(false);
        let Some(connection) = connection else { return };
        while queue.len() > 0 {
            let (parcels, senders): (_, Vec<_>) = queue.by_ref().take(PARCELS_PER_REQUEST).unzip();
            let response = connection.send(&P::pack(parcels));
            spawn(async move {
                let receipts = response.await.map(P::unpack).unwrap_or_default();
                for (sender, receipt) in senders.into_iter().zip(receipts) {
                    let _ = sender.send(receipt);
                }
            });
        }
        self.connection.set(Some(connection));
    }
}

async fn connect(shard: &Shard, node_id: NodeId) -> Option<Connection> {
    let image = shard.image();
    let endpoint = image.broker(node_id)?.endpoint(&shard.config().inter_broker_listener)?;
    let address = format!("{}:{}", endpoint.host, endpoint.port);
    let client_id = format!("transactions-{}-{}", shard.config().node_id, shard.index());
    let opened = Connection::open(&address, &shard.config().peers.broker(client_id)).await;
    opened.inspect_err(|error| tracing::debug!("cannot reach node {node_id}: {error}")).ok()
}
