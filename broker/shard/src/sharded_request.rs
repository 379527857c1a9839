//! Work on partitions of several shards: one message to each owner, and the results in the order
//! in which the items were given.

use std::rc::Rc;

use super::mailbox::Sharded;
use super::reply::{Answer, Reply};

/// Items, each bound for the shard that owns its partition.
pub struct ShardedRequest<T> {
    items: Vec<T>,
    owners: Owners,
}

enum Owners {
    /// The usual case, which needs no bookkeeping.
    One(usize),
    Each(Vec<usize>),
}

/// What each owner replies with, and all their replies make together. The default is that for no items.
pub trait Gather: Default {
    /// For each item, `order` has the position of the share that holds its result.
    fn gather(shares: impl Iterator<Item = Self>, order: &[usize]) -> Self;
}

impl<R> Gather for Vec<R> {
    fn gather(shares: impl Iterator<Item = Self>, order: &[usize]) -> Self {
        in_order(shares, order)
    }
}

pub(super) fn in_order<R>(shares: impl Iterator<Item = Vec<R>>, order: &[usize]) -> Vec<R> {
    let mut results: Vec<_> = shares.map(Vec::into_iter).collect();
    order.iter().map(|&at| results[at].next().expect("one result for each item")).collect()
}

impl<T: Send + 'static> ShardedRequest<T> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { items: Vec::with_capacity(capacity), owners: Owners::One(0) }
    }

    pub fn push(&mut self, owner: usize, item: T) {
        match &mut self.owners {
            Owners::One(only) if self.items.is_empty() || *only == owner => *only = owner,
            Owners::One(only) => {
                let mut owners = Vec::with_capacity(self.items.capacity());
                owners.resize(self.items.len(), *only);
                owners.push(owner);
                self.owners = Owners::Each(owners);
            }
            Owners::Each(owners) => owners.push(owner),
        }
        self.items.push(item);
    }

    /// Runs `work` on each owner with its items. It must reply with one result for each. All the
    /// messages are sent before the first wait.
    pub fn invoke<S: Sharded, R: Send + 'static>(
        self,
        service: &Rc<S>,
        work: impl FnOnce(&Rc<S>, Vec<T>, Reply<Vec<R>>) + Clone + Send + 'static,
    ) -> impl Future<Output = Vec<R>> {
        self.gather(service, work)
    }

    /// [`invoke`](Self::invoke), for work that replies with more than its results.
    pub async fn gather<S: Sharded, G: Gather + Send + 'static>(
        self,
        service: &Rc<S>,
        work: impl FnOnce(&Rc<S>, Vec<T>, Reply<G>) + Clone + Send + 'static,
    ) -> G {
        let send = |owner, items, reply| {
            let work = work.clone();
            service.run_on(owner, move |service| work(service, items, reply));
        };
        let mut owners = match self.owners {
            _ if self.items.is_empty() => return G::default(),
            Owners::One(owner) => {
                let (reply, answer) = Reply::new();
                send(owner, self.items, reply);
                return answer.await;
            }
            Owners::Each(owners) => owners,
        };
        // From here on `owners` holds positions in `shares`, which has only the shards with work.
        let mut counts = vec![0; service.mailboxes().count];
        owners.iter().for_each(|&owner| counts[owner] += 1);
        let mut shares = Vec::with_capacity(counts.len().min(owners.len()));
        for (owner, count) in counts.iter_mut().enumerate().filter(|(_, count)| **count > 0) {
            shares.push((owner, Vec::with_capacity(std::mem::replace(count, shares.len()))));
        }
        for (owner, item) in owners.iter_mut().zip(self.items) {
            *owner = counts[*owner];
            shares[*owner].1.push(item);
        }
        let answer = Answer::of(shares.len());
        for (position, (owner, items)) in shares.into_iter().enumerate() {
            send(owner, items, answer.reply(position));
        }
        G::gather(answer.all().await, &owners)
    }
}
