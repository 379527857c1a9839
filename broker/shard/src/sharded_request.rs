//! Work on partitions of several shards: one message to each owner, and the results in the order
//! in which the items were given.

use std::rc::Rc;

use super::mailbox::{Reply, Sharded};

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

impl<T: Send + 'static> ShardedRequest<T> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { items: Vec::with_capacity(capacity), owners: Owners::One(0) }
    }

    pub fn push(&mut self, owner: usize, item: T) {
        match &mut self.owners {
            Owners::One(only) if self.items.is_empty() || *only == owner => *only = owner,
            Owners::One(only) => {
                let mut owners = vec![*only; self.items.len()];
                owners.push(owner);
                self.owners = Owners::Each(owners);
            }
            Owners::Each(owners) => owners.push(owner),
        }
        self.items.push(item);
    }

    /// Runs `work` on each owner with its items. It must reply with one result for each. All the
    /// messages are sent before the first wait.
    pub async fn invoke<S: Sharded, R: Send + 'static>(
        self,
        service: &Rc<S>,
        work: impl FnOnce(&Rc<S>, Vec<T>, Reply<Vec<R>>) + Clone + Send + 'static,
    ) -> Vec<R> {
        let ask = |owner, items| {
            let work = work.clone();
            service.ask(owner, move |service, reply| work(service, items, reply))
        };
        let owners = match self.owners {
            _ if self.items.is_empty() => return Vec::new(),
            Owners::One(owner) => return ask(owner, self.items).await,
            Owners::Each(owners) => owners,
        };
        let (own, count) = (service.mailboxes().own, service.mailboxes().count);
        let mut shares: Vec<Vec<T>> = (0..count).map(|_| Vec::new()).collect();
        for (&owner, item) in owners.iter().zip(self.items) {
            shares[owner].push(item);
        }
        // This shard goes last, so that the others work while it does.
        let mut answers = Vec::new();
        for owner in (1..=count).map(|step| (own + step) % count) {
            if !shares[owner].is_empty() {
                answers.push((owner, ask(owner, std::mem::take(&mut shares[owner]))));
            }
        }
        let mut results: Vec<_> = shares.iter().map(|_| Vec::new().into_iter()).collect();
        for (owner, answer) in answers {
            results[owner] = answer.await.into_iter();
        }
        owners
            .iter()
            .map(|&owner| results[owner].next().expect("one result for each item"))
            .collect()
    }
}
