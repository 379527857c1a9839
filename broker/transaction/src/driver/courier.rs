//! Requests to other brokers. What a shard has for one node in one turn travels as one request, and
//! the next does not wait for its answer.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use ringlog_protocol::{NodeId, Request};
use ringlog_runtime::sync::oneshot;
use ringlog_runtime::{spawn, timeout, yield_now};
use ringlog_shard::{PeerPool, Shard};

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

/// A shard's lines for one kind of parcel, by node id. Each kind has its own connections, because a
/// question about a partition may wait for markers, and must not be in their way.
pub struct Courier<P: Parcel> {
    peers: Rc<PeerPool>,
    lines: RefCell<HashMap<NodeId, Rc<Line<P>>>>,
}

struct Line<P: Parcel> {
    queue: RefCell<Vec<(P, oneshot::Sender<P::Receipt>)>>,
    is_sending: Cell<bool>,
}

impl<P: Parcel> Courier<P> {
    pub fn new(shard: &Rc<Shard>) -> Self {
        let client_id = format!("transactions-{}-{}", shard.config().node_id, shard.index());
        Self { peers: Rc::new(PeerPool::new(shard, client_id)), lines: RefCell::default() }
    }

    /// Queues the parcel at once. There is no receipt if the node could not be reached or did not
    /// answer, and it may or may not have acted on it.
    pub fn send(
        &self,
        node_id: NodeId,
        parcel: P,
    ) -> impl Future<Output = Option<P::Receipt>> + use<P> {
        let new_line = || Rc::new(Line { queue: RefCell::default(), is_sending: Cell::new(false) });
        let line = self.lines.borrow_mut().entry(node_id).or_insert_with(new_line).clone();
        let (sender, receipt) = oneshot::channel();
        line.queue.borrow_mut().push((parcel, sender));
        if !line.is_sending.replace(true) {
            spawn(line.send_queue(self.peers.clone(), node_id));
        }
        async { timeout(RECEIPT_PATIENCE, receipt).await.ok()?.ok() }
    }
}

impl<P: Parcel> Line<P> {
    async fn send_queue(self: Rc<Self>, peers: Rc<PeerPool>, node_id: NodeId) {
        yield_now().await;
        let connection = peers.get(node_id).await;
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
    }
}
