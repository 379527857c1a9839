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
const ITEMS_PER_REQUEST: usize = 256;

/// A node that is silent for this long has probably lost its partitions to another.
const RESULT_TIMEOUT: Duration = Duration::from_secs(3);

/// One item of a request that carries many.
pub trait RequestItem: Sized + 'static {
    type Request: Request<Response: Default> + 'static;
    type ItemResult;

    fn to_request(items: Vec<Self>) -> Self::Request;

    /// One for each item, in order.
    fn results(response: <Self::Request as Request>::Response) -> Vec<Self::ItemResult>;
}

/// A shard's queues for one kind of item, by node id. Each kind has its own connections, because a
/// question about a partition may wait for markers, and must not be in their way.
pub struct InterBrokerSender<P: RequestItem> {
    peers: Rc<PeerPool>,
    nodes: RefCell<HashMap<NodeId, Rc<NodeQueue<P>>>>,
}

struct NodeQueue<P: RequestItem> {
    queue: RefCell<Vec<(P, oneshot::Sender<P::ItemResult>)>>,
    is_sending: Cell<bool>,
}

impl<P: RequestItem> InterBrokerSender<P> {
    pub fn new(shard: &Rc<Shard>) -> Self {
        let client_id = format!("transactions-{}-{}", shard.config().node_id, shard.index());
        Self { peers: Rc::new(PeerPool::new(shard, client_id)), nodes: RefCell::default() }
    }

    /// Queues the item at once. There is no result if the node could not be reached or did not
    /// answer, and it may or may not have acted on it.
    pub fn send(
        &self,
        node_id: NodeId,
        item: P,
    ) -> impl Future<Output = Option<P::ItemResult>> + use<P> {
        let new_node =
            || Rc::new(NodeQueue { queue: RefCell::default(), is_sending: Cell::new(false) });
        let node = self.nodes.borrow_mut().entry(node_id).or_insert_with(new_node).clone();
        let (sender, outcome) = oneshot::channel();
        node.queue.borrow_mut().push((item, sender));
        if !node.is_sending.replace(true) {
            spawn(node.send_queue(self.peers.clone(), node_id));
        }
        async { timeout(RESULT_TIMEOUT, outcome).await.ok()?.ok() }
    }
}

impl<P: RequestItem> NodeQueue<P> {
    async fn send_queue(self: Rc<Self>, peers: Rc<PeerPool>, node_id: NodeId) {
        yield_now().await;
        let connection = peers.get(node_id).await;
        let mut queue = self.queue.take().into_iter();
        self.is_sending.set(false);
        let Some(connection) = connection else { return };
        while queue.len() > 0 {
            let (items, senders): (_, Vec<_>) = queue.by_ref().take(ITEMS_PER_REQUEST).unzip();
            let response = connection.send(&P::to_request(items));
            spawn(async move {
                let outcomes = response.await.map(P::results).unwrap_or_default();
                for (sender, outcome) in senders.into_iter().zip(outcomes) {
                    let _ = sender.send(outcome);
                }
            });
        }
    }
}
